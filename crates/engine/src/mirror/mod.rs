//! A host copy of a value's device memory, which fetches each page when it is first read.
//!
//! A mirror is one range of offsets. The upload comes first, at the offsets of its plan. The
//! overflow arenas and the heap follow. The mirror turns device addresses into offsets, and that is
//! where every pointer from the device is checked. This folder may use `lazy_table`, and reaches
//! the device only through the trait `DeviceMemory`.

mod byte_set;
mod forwarding;
mod pages;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use memmap2::MmapRaw;
use nestra_backend::error::{Error, Result};
use nestra_schema::{Element, Reason, ValidationError};

pub use self::byte_set::ByteSet;
pub use self::forwarding::Forwarding;
use self::pages::{PIECE_BYTES, Pages, WINDOW_BYTES};

/// Once a walk has fetched this share of the heap's used slabs, and at least one piece, all of those are
/// copied in bulk. So a small value never pays for a large heap.
const BULK_SHARE: usize = 16;

/// What a mirror needs of the device.
pub(crate) trait DeviceMemory: Send + Sync {
    /// Fills `bytes` from the device.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    /// The offsets in the heap of the live block that holds the byte at `offset`.
    fn block_at(&self, offset: usize) -> Result<Option<Range<usize>>>;
    /// The size of the heap's slabs that are in use.
    fn used_heap_bytes(&self) -> Result<usize>;
    /// Some offsets in the heap that cover those slabs.
    fn used_heap(&self) -> Result<Vec<Range<usize>>>;
}

/// Some device memory, and where it lies in a mirror.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub addresses: Range<u64>,
    pub offset: usize,
}

impl Region {
    pub fn new(address: u64, offsets: Range<usize>) -> Self {
        Self {
            addresses: address..address + offsets.len() as u64,
            offset: offsets.start,
        }
    }

    #[inline]
    pub fn offsets(&self) -> Range<usize> {
        self.offset..self.offset_of(self.addresses.end)
    }

    #[inline]
    fn offset_of(&self, address: u64) -> usize {
        self.offset + (address - self.addresses.start) as usize
    }

    /// The offsets from `address` to the end of the region, if the address is inside.
    #[inline]
    fn rest(&self, address: u64) -> Option<Range<usize>> {
        (self.addresses.contains(&address)).then(|| self.offset_of(address)..self.offsets().end)
    }
}

/// The bytes of a value on the device. No kernel may change them while the mirror is in use.
pub struct HostMirror {
    device: Arc<dyn DeviceMemory>,
    /// The upload's regions, then the arenas, then the heap.
    regions: Vec<Region>,
    /// The regions but the heap, sorted by device address.
    by_address: Vec<Region>,
    upload_bytes: usize,
    pages: Pages,
    fetched_heap_bytes: AtomicUsize,
    /// The offsets of the pieces of the bulk copy once it has begun, and how many have been taken.
    bulk: OnceLock<(Vec<Range<usize>>, AtomicUsize)>,
    failure: OnceLock<Error>,
    forwarding: Forwarding,
    has_forwarded: AtomicBool,
}

impl HostMirror {
    /// A mirror of an `upload`, whose regions are sorted by offset, of its `arenas` and of the `heap`.
    pub(crate) fn new(
        device: Arc<dyn DeviceMemory>,
        upload: Vec<Region>,
        arenas: Vec<Range<u64>>,
        heap: Range<u64>,
    ) -> Result<Self> {
        let upload_bytes = upload.last().map_or(0, |last| last.offsets().end);
        let (mut regions, mut bytes) = (upload, upload_bytes);
        let arenas = arenas.into_iter().map(|arena| (arena, WINDOW_BYTES));
        for (addresses, align) in arenas.chain([(heap, PIECE_BYTES)]) {
            // Without a gap, a pointer just past one region would pass for the start of the next.
            let offset = (bytes + 1).next_multiple_of(align);
            let region = Region { addresses, offset };
            if !region.addresses.is_empty() {
                bytes = region.offsets().end;
            }
            regions.push(region);
        }
        let mut by_address = regions[..regions.len() - 1].to_vec();
        by_address.sort_unstable_by_key(|region| region.addresses.start);
        Ok(Self {
            device,
            regions,
            by_address,
            upload_bytes,
            pages: Pages::new(bytes)?,
            fetched_heap_bytes: AtomicUsize::new(0),
            bulk: OnceLock::new(),
            failure: OnceLock::new(),
            forwarding: Forwarding::default(),
            has_forwarded: AtomicBool::new(false),
        })
    }

    /// Makes [`forward`](Self::forward) lead addresses in a proxy to its original.
    pub fn forwarding(self, forwarding: Forwarding) -> Self {
        Self { forwarding, ..self }
    }

    /// The device address that a pointer stands for. It is the pointer's own, unless that leads into
    /// the proxy.
    #[inline]
    pub fn forward(&self, address: u64) -> u64 {
        let original = self.forwarding.to_original(address);
        if original != address {
            self.has_forwarded.store(true, Relaxed);
        }
        original
    }

    /// Whether [`forward`](Self::forward) has changed any address.
    pub fn has_forwarded(&self) -> bool {
        self.has_forwarded.load(Relaxed)
    }

    #[inline]
    fn heap(&self) -> &Region {
        &self.regions[self.regions.len() - 1]
    }

    /// The device addresses of the upload and its arenas.
    pub(crate) fn allocations(&self) -> Vec<Range<u64>> {
        self.by_address
            .iter()
            .map(|it| it.addresses.clone())
            .collect()
    }

    /// The offset at which the mirror ends.
    pub fn bytes(&self) -> usize {
        self.pages.len()
    }

    /// The offset at which the upload ends.
    pub fn upload_bytes(&self) -> usize {
        self.upload_bytes
    }

    /// Fails if a copy from the device has failed. The bytes of that copy then read as zeros, so
    /// whatever was concluded from the mirror is void.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn keep_failure<T: Default>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.failure.get_or_init(|| error);
            T::default()
        })
    }

    /// The bytes at some offsets, which are fetched if need be.
    #[inline]
    pub fn at(&self, offsets: Range<usize>) -> &[u8] {
        self.pages.get(offsets, |offsets| self.fill(offsets))
    }

    /// Like [`at`](Self::at), as a pointer. A front end may write through it, as long as nothing holds
    /// a reference from `at` to those bytes.
    #[inline]
    pub fn pointer(&self, offsets: Range<usize>) -> *mut u8 {
        if !self.pages.has(&offsets) {
            self.fill(&offsets);
        }
        self.pages.pointer(offsets.start)
    }

    /// The host memory, with all that has been fetched or written.
    pub fn into_memory(self) -> MmapRaw {
        self.pages.into_memory()
    }

    /// Fetches the missing bytes among `offsets`. During the bulk copy, each thread that misses a page
    /// helps to finish that copy first.
    #[cold]
    fn fill(&self, offsets: &Range<usize>) {
        let fill = |offsets: &_| {
            self.pages
                .fill(offsets, &|offset, bytes| self.fetch(offset, bytes))
        };
        let fetched = self.fetched_heap_bytes.load(Relaxed);
        let used = || self.keep_failure(self.device.used_heap_bytes());
        if fetched >= PIECE_BYTES && fetched >= used() / BULK_SHARE {
            let (pieces, taken) = self.bulk.get_or_init(|| (self.heap_pieces(), 0.into()));
            while let Some(piece) = pieces.get(taken.fetch_add(1, Relaxed)) {
                fill(piece);
            }
        }
        fill(offsets);
    }

    fn heap_pieces(&self) -> Vec<Range<usize>> {
        let heap = self.heap().offsets();
        let used = self.keep_failure(self.device.used_heap()).into_iter();
        let pieces = used.flat_map(|used| {
            let end = heap.end.min(heap.start + used.end);
            let starts = (heap.start + used.start..end).step_by(PIECE_BYTES);
            starts.map(move |start| start..end.min(start + PIECE_BYTES))
        });
        pieces.collect()
    }

    /// Fills `bytes` with the device's from the offset `start` on, and keeps no copy. Those that lie between two
    /// allocations stay as they are. A failure shows in [`check`](Self::check).
    pub fn fetch(&self, start: usize, bytes: &mut [u8]) {
        let end = start + bytes.len();
        if start >= self.heap().offset {
            self.fetched_heap_bytes.fetch_add(bytes.len(), Relaxed);
        }
        let first = (self.regions).partition_point(|region| region.offsets().end <= start);
        for region in self.regions[first..]
            .iter()
            .take_while(|it| it.offset < end)
        {
            let (from, to) = (region.offset.max(start), region.offsets().end.min(end));
            let address = region.addresses.start + (from - region.offset) as u64;
            self.keep_failure(
                self.device
                    .read(address, &mut bytes[from - start..to - start]),
            );
        }
    }

    /// An empty set of this mirror's offsets.
    pub fn byte_set(&self) -> ByteSet {
        ByteSet::new(self.pages.len())
    }

    /// The offset of the mirror's byte at a host address.
    #[inline]
    pub fn offset_of(&self, host: usize) -> usize {
        host.wrapping_sub(self.pages.pointer(0).addr())
    }

    /// The device address that a host address stands for, if that is in the mirror or at the end of one
    /// of its regions.
    #[inline]
    pub fn device_address(&self, host: usize) -> Option<u64> {
        let offset = Some(self.offset_of(host)).filter(|&at| at <= self.pages.len())?;
        let starts_before = |it: &&Region| it.offset <= offset && !it.addresses.is_empty();
        let after = self.regions.partition_point(|it| it.offset <= offset);
        let region = self.regions[..after].iter().rfind(starts_before)?;
        let address = region.addresses.start + (offset - region.offset) as u64;
        (address <= region.addresses.end).then_some(address)
    }

    /// Whether a device address is in the heap, be it in a live block or not.
    #[inline]
    pub fn is_in_heap(&self, address: u64) -> bool {
        self.heap().addresses.contains(&address)
    }

    /// Whether a device address is in the upload itself, and not in an arena or in the heap.
    #[inline]
    pub fn is_in_upload(&self, address: u64) -> bool {
        (self.rest_of_region(address)).is_some_and(|rest| rest.start < self.upload_bytes)
    }

    /// The device addresses of the live heap block that `address` leads into.
    pub fn block_at(&self, address: u64) -> Option<Range<u64>> {
        let heap = &self.heap().addresses;
        let offset = heap.contains(&address).then(|| address - heap.start)?;
        let block = self.keep_failure(self.device.block_at(offset as usize))?;
        let block = heap.start + block.start as u64..heap.start + block.end as u64;
        (block.end <= heap.end).then_some(block)
    }

    #[inline]
    fn rest_of_region(&self, address: u64) -> Option<Range<usize>> {
        self.regions[0].rest(address).or_else(|| {
            let after = (self.by_address).partition_point(|it| it.addresses.start <= address);
            self.by_address[after.checked_sub(1)?].rest(address)
        })
    }

    /// The offsets from a device address to the end of its allocation or live block, and whether an
    /// owning pointer may lead there. It may not lead into the middle of a block.
    #[inline]
    fn find(&self, address: u64) -> Option<(Range<usize>, bool)> {
        if let Some(rest) = self.rest_of_region(address) {
            return Some((rest, true));
        }
        let (block, heap) = (self.block_at(address)?, self.heap());
        let rest = heap.offset_of(address)..heap.offset_of(block.end);
        Some((rest, address == block.start))
    }

    /// The offsets from a device address to the end of its allocation or live block. They are empty
    /// for an address just behind one. Nothing is fetched.
    #[inline]
    pub fn rest(&self, address: u64) -> Option<Range<usize>> {
        match self.find(address) {
            Some((rest, _)) => Some(rest),
            None => (self.find(address.checked_sub(1)?)).map(|(rest, _)| rest.end..rest.end),
        }
    }

    /// The offset of the `bytes` at a device address, if they all lie in one allocation or live block.
    pub fn offset(&self, address: u64, bytes: usize) -> Option<usize> {
        let rest = self.rest(address)?;
        (bytes <= rest.len()).then_some(rest.start)
    }

    /// Checks that `len` elements at a device address are in bounds and aligned, and gives their
    /// offsets. An `owning` pointer must also lead to the start of a heap block. `len` is not zero.
    #[inline]
    pub fn resolve(
        &self,
        address: u64,
        len: usize,
        Element { size, align, .. }: Element,
        owning: bool,
    ) -> Result<Range<usize>, ValidationError> {
        let bytes = len.saturating_mul(size);
        match self.find(address).filter(|(rest, _)| bytes <= rest.len()) {
            None => Err(Reason::OutOfBounds { address, len }.into()),
            _ if address as usize & (align - 1) != 0 => {
                Err(Reason::Misaligned { address, align }.into())
            }
            Some((_, false)) if owning => Err(ValidationError::other(format!(
                "its pointer {address:#x} leads into the middle of a heap block"
            ))),
            Some((rest, _)) => Ok(rest.start..rest.start + bytes),
        }
    }

    /// [Resolves](Self::resolve) an owning pointer, and adds its target to the bytes that are `owned`.
    /// It fails if any of those has an owner already.
    #[inline]
    pub fn mark_owned(
        &self,
        owned: &ByteSet,
        address: u64,
        len: usize,
        element: Element,
    ) -> Result<Range<usize>, ValidationError> {
        let offsets = self.resolve(address, len, element, true)?;
        match owned.insert(offsets.clone()) {
            true => Ok(offsets),
            false => Err(Reason::Aliased { address }.into()),
        }
    }
}
