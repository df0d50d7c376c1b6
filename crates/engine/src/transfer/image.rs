//! A host copy of an allocation, and of as much of the heap as its pointers lead to.
//!
//! Offsets count from the start of the allocation, and its annexes and the heap follow it.

mod claims;
mod mirror;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub use claims::Claims;
use memmap2::MmapRaw;

use self::mirror::{Mirror, WINDOW_BYTES};
use crate::heap::Census;
use crate::walk::{Element, Problem};
use crate::{Engine, steps};
use nestra_backend::error::{Error, Result};

/// The bytes of a value on the device. No kernel may change them while it is in use.
pub struct HostMirror {
    engine: Arc<Engine>,
    base: u64,
    len: usize,
    /// The addresses of each, and its offset.
    annexes: Vec<(Range<u64>, usize)>,
    heap: Range<u64>,
    /// The offset of the heap.
    heap_start: usize,
    mirror: Mirror,
    /// Taken when the first pointer leads into the heap.
    census: OnceLock<Option<Census>>,
    failure: OnceLock<Error>,
}

impl HostMirror {
    /// An image of the `len` bytes at the device address `base`, which fetches what is read of it.
    pub fn lazy(engine: &Arc<Engine>, base: u64, len: usize) -> Result<Self> {
        Self::spanning(engine, base, len, Vec::new())
    }

    /// The same, for a value that also has the addresses `annexes`.
    pub(crate) fn spanning(
        engine: &Arc<Engine>,
        base: u64,
        len: usize,
        annexes: Vec<Range<u64>>,
    ) -> Result<Self> {
        let mut bytes = len;
        let mut place = |addresses: &Range<u64>| {
            let start = bytes.next_multiple_of(WINDOW_BYTES);
            if !addresses.is_empty() {
                bytes = start + (addresses.end - addresses.start) as usize;
            }
            start
        };
        let annexes = annexes
            .into_iter()
            .map(|annex| (annex.clone(), place(&annex)))
            .collect();
        let heap = engine.heap().addresses();
        let heap_start = place(&heap);
        Ok(Self {
            engine: engine.clone(),
            base,
            len,
            annexes,
            heap,
            heap_start,
            mirror: Mirror::new(bytes)?,
            census: OnceLock::new(),
            failure: OnceLock::new(),
        })
    }

    /// Fails if a copy from the device has failed. Its bytes then read as zeros, so whatever was
    /// concluded from the image is void.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn noting<T: Default>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.failure.get_or_init(|| error);
            T::default()
        })
    }

    /// Some bytes of the allocation, or of what [`HostMirror::claim`] has given.
    #[inline]
    pub fn at(&self, offsets: Range<usize>) -> &[u8] {
        (self.mirror).get(offsets, |offset, bytes| self.read(offset, bytes))
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        let annex = self.annexes.iter().rfind(|annex| annex.1 <= offset);
        let (addresses, start) = match annex {
            _ if offset >= self.heap_start => (self.heap.clone(), self.heap_start),
            Some(annex) => annex.clone(),
            None => (self.base..self.base + self.len as u64, 0),
        };
        let address = addresses.start + (offset - start) as u64;
        let len = bytes
            .len()
            .min(addresses.end.saturating_sub(address) as usize);
        self.noting(steps::read(&self.engine, address, &mut bytes[..len]));
    }

    /// The offset of the byte at the host address `at`.
    pub fn offset_of(&self, at: usize) -> usize {
        at.wrapping_sub(self.mirror.host_address())
    }

    /// A record in which no byte has an owner yet.
    pub fn claims(&self) -> Claims {
        Claims::new(self.mirror.len())
    }

    /// Whether the device address is in the heap, live or not.
    pub fn is_in_heap(&self, address: u64) -> bool {
        self.heap.contains(&address)
    }

    /// Whether the device address is in the allocation itself.
    pub fn is_in_allocation(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.len as u64
    }

    /// The device addresses of the live heap block that `address` leads into.
    pub fn block_at(&self, address: u64) -> Option<Range<u64>> {
        if !self.is_in_heap(address) {
            return None;
        }
        let census = (self.census).get_or_init(|| self.noting(self.engine.heap().census()));
        let offset = (address - self.heap.start) as usize;
        let block = self.noting(census.as_ref()?.block_at(&self.engine, offset))?;
        let block = self.heap.start + block.start as u64..self.heap.start + block.end as u64;
        (block.end <= self.heap.end).then_some(block)
    }

    /// The offsets of `bytes` at the device address `address`, if they are all in the allocation or
    /// all in one live block; and whether an owning pointer may lead there.
    #[inline]
    fn locate(&self, address: u64, bytes: usize) -> Option<(Range<usize>, bool)> {
        let start = address.wrapping_sub(self.base) as usize;
        if start.saturating_add(bytes) <= self.len {
            return Some((start..start + bytes, true));
        }
        if let Some((annex, offset)) = self.annexes.iter().find(|annex| annex.0.contains(&address))
        {
            let start = offset + (address - annex.start) as usize;
            return (bytes as u64 <= annex.end - address).then(|| (start..start + bytes, true));
        }
        let block = self.block_at(address)?;
        let start = self.heap_start + (address - self.heap.start) as usize;
        (bytes as u64 <= block.end - address)
            .then(|| (start..start + bytes, address == block.start))
    }

    /// The host addresses of the copy of a live block, from the device address `address` to its
    /// end. A front that makes no other use of the image's bytes may write there.
    pub fn lend(&self, address: u64) -> Option<Range<usize>> {
        let block = self.block_at(address)?;
        let offset = |at: u64| self.heap_start + (at - self.heap.start) as usize;
        let (offsets, host) = (
            offset(address)..offset(block.end),
            self.mirror.host_address(),
        );
        (self.mirror).require(&offsets, |offset, bytes| self.read(offset, bytes));
        Some(host + offsets.start..host + offsets.end)
    }

    /// The device address that a host address from [`HostMirror::lend`] stands for.
    pub fn device_address(&self, host: usize) -> Option<u64> {
        let offset = self.offset_of(host).checked_sub(self.heap_start)? as u64;
        (offset <= self.heap.end - self.heap.start).then(|| self.heap.start + offset)
    }

    /// The memory that [`HostMirror::lend`] has lent.
    pub fn into_memory(self) -> MmapRaw {
        self.mirror.into_memory()
    }

    /// The offset of the `bytes` at the device address `address`, if they are all in the allocation,
    /// in one annex or in one live block. It neither fetches them nor gives them an owner.
    pub fn offset(&self, address: u64, bytes: usize) -> Option<usize> {
        self.locate(address, bytes)
            .map(|(offsets, _)| offsets.start)
    }

    /// Checks that `len` elements at the device address `address` are in the allocation or at the
    /// start of a live block, and have no owner yet, and gives them one.
    pub fn claim(
        &self,
        claims: &Claims,
        address: u64,
        len: usize,
        element: Element,
    ) -> Result<&[u8], Problem> {
        let Some((offsets, ownable)) = self.locate(address, len.saturating_mul(element.size))
        else {
            return Err(Problem::Outside { address, len });
        };
        let align = element.align;
        if address as usize & (align - 1) != 0 {
            Err(Problem::Misaligned { address, align })
        } else if !ownable {
            let words = format!("its pointer {address:#x} leads into the middle of a heap block");
            Err(Problem::Value(words))
        } else if claims.take(offsets.clone()) {
            Ok(self.at(offsets))
        } else {
            Err(Problem::Shared { address })
        }
    }
}
