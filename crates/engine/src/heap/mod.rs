//! The host's half of the device heap. The allocator itself is in `include/nestra/heap/`.
//!
//! The host supplies memory, reads the allocator's metadata, and rewrites it only while no kernel
//! runs. Whatever needs the allocator's own rules is done by the built-in bulk-free kernel. Nothing
//! here waits for launches: methods that need an idle device say so, and `device` calls them.
//!
//! This folder may use `builtins`, `fault`, `transfer` and `lazy_table`.

mod grower;
mod layout;
mod snapshot;
mod space;
mod supply;
mod uploads;
mod usage;

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use nestra_backend::error::Result;
use nestra_backend::process::ProcessBound;
use nestra_backend::{error, lock};

use self::grower::Grower;
use self::layout::{CLASSES, MAX_SHARDS, REGION_BYTES, REGION_SLABS, SLAB_BYTES, control};
pub(crate) use self::snapshot::LiveBlocks;
use self::snapshot::Totals;
use self::supply::Supply;
use self::uploads::Uploads;
pub use self::usage::HeapUse;
use crate::builtins::{Builtin, bulk_free, gather};
use crate::fault::Link;
use crate::transfer::Transfers;

/// What a device's heap holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapStats {
    /// The blocks that have not been freed, each rounded up to its size class.
    pub live_bytes: usize,
    /// The most that has been in use at once, in whole slabs of 64 KiB. A limit counts the same.
    pub peak_bytes: usize,
    /// The device memory that the heap has taken, metadata included.
    pub reserved_bytes: usize,
}

/// The heap of one device. It takes no memory and no thread until a module needs it.
pub(crate) struct Heap {
    transfers: Arc<Transfers>,
    /// The limit that the user has set. Its lock is also held while the heap starts.
    limit_bytes: Mutex<Option<usize>>,
    /// A forked child has no growth thread to stop, and may find that thread's locks held.
    started: OnceLock<ProcessBound<Started>>,
    /// Whether code has been loaded that can keep a block outside any container.
    has_raw_blocks: AtomicBool,
    /// The number of values that may own blocks.
    owners: AtomicUsize,
    uploads: OnceLock<Result<Option<Uploads>>>,
}

struct Started {
    grower: Grower,
    bulk_free: Builtin,
    gather: Builtin,
    supply: Arc<Supply>,
    /// The heap's part of each [`Link`].
    link: [u64; 7],
}

impl Heap {
    pub fn new(transfers: Arc<Transfers>) -> Self {
        Self {
            transfers,
            limit_bytes: Mutex::default(),
            started: OnceLock::new(),
            has_raw_blocks: AtomicBool::new(false),
            owners: AtomicUsize::new(0),
            uploads: OnceLock::new(),
        }
    }

    /// Returns the running heap, or `None` if it has not started or belongs to a parent process.
    #[inline]
    fn started(&self) -> Option<&Started> {
        self.started.get()?.get().ok()
    }

    /// Adds the heap to the `link` of a module. The first call starts the heap.
    pub fn link(&self, mut link: Link, usage: HeapUse) -> Result<Link> {
        self.transfers.backend.check_process()?;
        let limit_bytes = lock(&self.limit_bytes);
        let started = match self.started() {
            Some(started) => started,
            None => {
                let started = self.start(*limit_bytes, link)?;
                // The kernel is loaded only on demand for external kernels, whose program may never
                // have the host free a block.
                if usage != HeapUse::External {
                    started.bulk_free.load(&self.transfers)?;
                    // On a GPU, a download must not wait for the driver to compile its kernels.
                    if self.transfers.backend.info().ordinal.is_some() {
                        started.gather.load(&self.transfers)?;
                    }
                }
                self.started
                    .get_or_init(|| ProcessBound::new(started))
                    .get()?
            }
        };
        (self.has_raw_blocks).fetch_or(usage != HeapUse::Containers, Relaxed);
        if usage == HeapUse::External {
            started.grower.set_external(true);
        }
        link.heap = started.link;
        Ok(link)
    }

    fn start(&self, limit_bytes: Option<usize>, mut link: Link) -> Result<Started> {
        let supply = Arc::new(Supply::new(self.transfers.backend.clone(), limit_bytes)?);
        self.write_control(&supply, vec![0; control::WORDS])?;
        let at = supply.addresses;
        link.heap = [
            supply.request_address(),
            at.control,
            at.regions,
            at.bitmaps,
            at.blocks,
            (at.slabs * SLAB_BYTES) as u64,
            self.uploads()?.map_or(0, Uploads::address),
        ];
        Ok(Started {
            bulk_free: Builtin::new(&bulk_free::PROGRAM, Some(link.for_builtins())),
            gather: Builtin::new(&gather::PROGRAM, Some(link.for_builtins())),
            grower: Grower::start(supply.clone())?,
            supply,
            link: link.heap,
        })
    }

    /// Writes `words` to the start of the control block, with the present settings.
    fn write_control(&self, supply: &Supply, mut words: Vec<u32>) -> Result<()> {
        let limit = supply.limit();
        let within_reach = supply.slabs() + self.transfers.backend.free_bytes()? / SLAB_BYTES;
        // Each shard may keep a slab open for each size class, so a small heap has few shards.
        let shards = (limit.min(within_reach) / 128).clamp(1, MAX_SHARDS);
        words[control::SHARD_MASK] = (1 << shards.ilog2()) - 1;
        words[control::LIMIT] = limit as u32;
        self.write(supply.addresses.control, &words)
    }

    fn write<T: bytemuck::Pod>(&self, address: u64, words: &[T]) -> Result<()> {
        self.transfers.write(address, bytemuck::cast_slice(words))
    }

    /// The addresses of the slabs that have memory now.
    pub fn addresses(&self) -> Range<u64> {
        self.started().map_or(0..0, |started| {
            let start = started.supply.addresses.blocks;
            start..start + (started.supply.slabs() * SLAB_BYTES) as u64
        })
    }

    /// The number of slabs that have memory now.
    pub fn slabs(&self) -> usize {
        self.started().map_or(0, |started| started.supply.slabs())
    }

    /// The kernels that walk a value on the device, once the heap has started.
    pub fn gather_kernels(&self) -> Option<&Builtin> {
        self.started().map(|started| &started.gather)
    }

    /// Notes that a kernel which may ask for memory is about to be launched.
    #[inline]
    pub fn wake(&self) {
        if let Some(started) = self.started() {
            started.grower.wake();
        }
    }

    /// Notes that all kernels that the engine knows of have ended.
    pub fn rest(&self) {
        if let Some(started) = self.started() {
            started.supply.rest();
            started.grower.rest();
        }
        if let Some(Ok(Some(uploads))) = self.uploads.get()
            && self.transfers.backend.check_process().is_ok()
        {
            uploads.reclaim();
        }
    }

    /// Whether kernels that the engine does not launch can use the heap.
    pub fn is_external(&self) -> bool {
        self.started()
            .is_some_and(|started| started.grower.is_external())
    }

    /// Whether the heap has started, and the engine can tell when trimming it is safe.
    pub fn may_trim(&self) -> bool {
        self.started().is_some() && !self.is_external()
    }

    /// Ends [`HeapUse::External`], once those kernels no longer have a link.
    pub fn unlink(&self) {
        if let Some(started) = self.started() {
            started.grower.set_external(false);
        }
        self.rest();
    }

    /// Returns a sentence that says why an allocation failed.
    pub fn shortage(&self) -> String {
        self.started()
            .map_or_else(String::new, |started| started.supply.shortage())
    }

    /// Counts one more value that may own blocks.
    pub fn add_owner(&self) {
        self.owners.fetch_add(1, SeqCst);
    }

    pub fn remove_owner(&self) {
        self.owners.fetch_sub(1, SeqCst);
    }

    /// Whether every block is known to belong to one of exactly this many values.
    pub fn is_owned_by(&self, owners: usize) -> bool {
        self.owners.load(SeqCst) == owners && !self.has_raw_blocks.load(Relaxed)
    }

    fn uploads(&self) -> Result<Option<&Uploads>> {
        self.transfers.backend.check_process()?;
        let uploads = self.uploads.get_or_init(|| {
            let set = std::env::var_os("NESTRA_HEAP_CHECK");
            let checked = set.is_some_and(|value| !value.is_empty() && value != "0");
            (checked.then(|| Uploads::new(&*self.transfers.backend))).transpose()
        });
        uploads.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// Lets kernels in the checked mode free pointers into an upload. The result is what
    /// [`Heap::remove_upload`] takes.
    pub fn add_upload(&self, start: u64, bytes: usize) -> Result<Option<usize>> {
        Ok(self.uploads()?.and_then(|list| list.add(start, bytes)))
    }

    pub fn remove_upload(&self, entry: usize) {
        if let Ok(Some(uploads)) = self.uploads() {
            uploads.retire(entry);
            if self.started().is_none() {
                uploads.reclaim();
            }
        }
    }
}

/// These methods need an idle device: no kernel runs, and none is launched until they return.
impl Heap {
    /// Queues the closing of all cursors, after which the metadata counts no reserved block as live.
    pub fn close_cursors(&self) -> Result<()> {
        self.started().map_or(Ok(()), |started| {
            let (kernel, threads) = (bulk_free::CLOSE_CURSORS, MAX_SHARDS * CLASSES);
            (started.bulk_free).launch(&self.transfers, None, kernel, threads, &[])
        })
    }

    /// Frees the live blocks that `count` pointers lead into, and ignores the other pointers. They lie
    /// `stride` words apart from the device address `list` on. The cursors have been closed.
    pub fn free(&self, list: u64, count: usize, stride: usize) -> Result<()> {
        let Some(started) = self.started() else {
            return Ok(());
        };
        let words = [list, count as u64, stride as u64, self.slabs() as u64];
        let arguments = words.each_ref().map(std::slice::from_ref);
        (started.bulk_free).launch(&self.transfers, None, bulk_free::FREE, count, &arguments)?;
        // External kernels are not ordered behind the engine's stream.
        match self.is_external() {
            true => self.transfers.backend.wait(),
            false => Ok(()),
        }
    }

    /// Returns the heap's supply and a snapshot of its live blocks, or `None` if the heap has not
    /// started.
    fn snapshot(&self) -> Result<Option<(&Supply, LiveBlocks)>> {
        let Some(Started {
            supply, bulk_free, ..
        }) = self.started()
        else {
            return Ok(None);
        };
        // A heap that has never been used has no open cursor.
        if bulk_free.is_loaded() || self.read_control(supply)?[control::TOTAL] > 0 {
            self.close_cursors()?;
            self.transfers.backend.wait()?;
        }
        Ok(Some((supply, LiveBlocks::read(&self.transfers, supply)?)))
    }

    fn read_control(&self, supply: &Supply) -> Result<Vec<u32>> {
        (self.transfers).read_vec(supply.addresses.control, control::CURSORS)
    }

    pub fn live_blocks(&self) -> Result<Option<LiveBlocks>> {
        Ok(self.snapshot()?.map(|(_, live)| live))
    }

    /// Returns true if any block is live. Unlike [`Heap::stats`], this takes constant time.
    pub fn has_live_blocks(&self) -> Result<bool> {
        Ok(self.live_blocks()?.is_some_and(|live| !live.is_empty()))
    }

    pub fn stats(&self) -> Result<HeapStats> {
        let Some((supply, live)) = self.snapshot()? else {
            return Ok(HeapStats::default());
        };
        Ok(HeapStats {
            live_bytes: live.totals(&self.transfers)?.live_bytes,
            peak_bytes: live.peak_bytes(),
            reserved_bytes: supply.reserved_bytes(),
        })
    }

    /// Limits the slabs that later kernels may have in use.
    pub fn set_limit(&self, bytes: usize) -> Result<()> {
        let mut limit_bytes = lock(&self.limit_bytes);
        if let Some((supply, mut live)) = self.snapshot()? {
            let Totals { live_bytes, top } = live.totals(&self.transfers)?;
            if bytes < live_bytes {
                return Err(error!(
                    InvalidArgument,
                    "cannot limit the heap to {bytes} bytes while {live_bytes} are live"
                ));
            }
            supply.set_limit(Some(bytes));
            if supply.slabs() > supply.limit() {
                self.truncate(supply, &mut live.control, top.max(supply.limit()))?;
            }
            live.control[control::SEARCH..].fill(0);
            self.write_control(supply, live.control)?;
        }
        *limit_bytes = Some(bytes);
        Ok(())
    }

    /// Hands the memory beyond the last live block back to the driver.
    pub fn trim(&self) -> Result<()> {
        let Some((supply, mut live)) = self.snapshot()? else {
            return Ok(());
        };
        let top = live.totals(&self.transfers)?.top;
        self.truncate(supply, &mut live.control, top)?;
        live.control[control::SEARCH..].fill(0);
        self.write_control(supply, live.control)
    }

    /// Ends the heap after `keep` slabs, beyond which all are empty. The caller then writes `words`
    /// to the control block.
    fn truncate(&self, supply: &Supply, words: &mut [u32], keep: usize) -> Result<()> {
        let total = keep.min(words[control::TOTAL] as usize);
        if !total.is_multiple_of(REGION_SLABS) {
            let last = supply.addresses.regions + (total / REGION_SLABS * REGION_BYTES) as u64;
            let empty = self.transfers.read_vec::<u64>(last, 1)?[0];
            self.write(last, &[empty & ((1 << (total % REGION_SLABS)) - 1)])?;
        }
        words[control::TOTAL] = total as u32;
        supply.shrink(keep);
        Ok(())
    }

    /// Frees every block. The memory stays with the heap.
    pub fn reset(&self) -> Result<()> {
        let Some(Started { supply, .. }) = self.started() else {
            return Ok(());
        };
        let old = self.read_control(supply)?;
        if old[control::TOTAL] == 0 {
            return Ok(());
        }
        let mut words = vec![0; control::WORDS];
        for kept in [control::SHARD_MASK, control::LIMIT, control::PEAK] {
            words[kept] = old[kept];
        }
        self.write(supply.addresses.control, &words)
    }

    /// Frees every block if none can have an owner. That includes the blocks in the local variables of
    /// threads that ended in a fault.
    pub fn reset_if_unowned(&self) -> Result<()> {
        match self.is_owned_by(0) {
            true => self.reset(),
            false => Ok(()),
        }
    }

    /// Hands all memory back to the driver without touching the device, whose context has been reset.
    pub fn unmap(&self) {
        if let Some(started) = self.started() {
            started.supply.unmap();
        }
    }

    /// Like [`Heap::reset`], but also hands the memory back and forgets the peak.
    pub fn restart(&self) -> Result<()> {
        let Some(Started { supply, .. }) = self.started() else {
            return Ok(());
        };
        supply.shrink(0);
        self.write_control(supply, vec![0; control::WORDS])
    }
}
