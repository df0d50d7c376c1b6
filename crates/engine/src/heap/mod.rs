//! The host's half of the heap. The allocator itself is in `include/nestra/heap/`.
//!
//! The host supplies memory, reads the bookkeeping, and rewrites it only while no kernel runs.
//! Whatever needs the allocator's rules is done by a kernel of the front's, the [`Janitor`].

mod census;
mod grower;
mod layout;
mod owners;
mod space;
mod supply;
mod uploads;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use census::Census;
pub use owners::{Tracer, Uses};

use self::grower::Grower;
use self::layout::{MAX_SHARDS, REGION_BYTES, REGION_SLABS, SLAB_BYTES, control};
use self::supply::Supply;
use self::uploads::Uploads;
use crate::fault::Link;
use crate::{Engine, steps};
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;

/// Runs `nestra::detail::heap::tidy(blocks, count)`, with these two arguments and any grid. It has
/// either waited for the kernel or queued it on the backend.
pub type Janitor = Box<dyn Fn(u64, usize) -> Result<()> + Send + Sync>;

/// What a device's heap holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapStats {
    /// The blocks that have not been freed, each rounded up to its size class.
    pub live_bytes: usize,
    /// The most that has been in use at once, in whole slabs of 64 KiB. A limit counts the same.
    pub peak_bytes: usize,
    /// The device memory that the heap has taken, bookkeeping included.
    pub reserved_bytes: usize,
}

/// What an engine keeps for its heap. Until a module needs the heap, it costs nothing.
#[derive(Default)]
pub(crate) struct State {
    /// Held while the heap starts.
    limit_bytes: Mutex<Option<usize>>,
    started: OnceLock<Started>,
    /// Whether code has been loaded that can keep a block outside a container.
    raw: AtomicBool,
    /// The buffers whose values may own blocks.
    owners: AtomicUsize,
    uploads: OnceLock<Result<Option<Uploads>>>,
}

struct Started {
    grower: Grower,
    janitor: Janitor,
    supply: Arc<Supply>,
    /// The heap's part of each [`Link`].
    link: [u64; 7],
}

/// The heap of one engine.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    engine: &'a Engine,
    state: &'a State,
}

impl Engine {
    /// The heap, which may not have started yet.
    #[inline]
    pub fn heap(&self) -> Heap<'_> {
        let state = &self.heap;
        Heap {
            engine: self,
            state,
        }
    }
}

impl Heap<'_> {
    /// Adds the heap to the `link` of a module that `uses` it. The first call starts the heap, and
    /// has `hire` make the janitor from a link of its own.
    pub fn link(
        self,
        mut link: Link,
        uses: Uses,
        hire: impl FnOnce(Link) -> Result<Janitor>,
    ) -> Result<Link> {
        let limit_bytes = lock(&self.state.limit_bytes);
        let started = match self.state.started.get() {
            Some(started) => started,
            None => {
                let started = self.start(*limit_bytes, hire)?;
                self.state.started.get_or_init(|| started)
            }
        };
        self.state.raw.fetch_or(uses != Uses::Containers, Relaxed);
        if uses == Uses::Unannounced {
            started.grower.set_unannounced(true);
        }
        link.heap = started.link;
        Ok(link)
    }

    pub(crate) fn is_started(self) -> bool {
        self.state.started.get().is_some()
    }

    fn start(
        self,
        limit_bytes: Option<usize>,
        hire: impl FnOnce(Link) -> Result<Janitor>,
    ) -> Result<Started> {
        let supply = Arc::new(Supply::new(self.engine.shared_backend(), limit_bytes)?);
        self.write_control(&supply, vec![0; control::WORDS])?;
        let (at, mut link) = (supply.addresses, self.engine.link(1)?);
        link.heap = [
            supply.mailbox_address(),
            at.control,
            at.regions,
            at.bitmaps,
            at.blocks,
            (at.slabs * SLAB_BYTES) as u64,
            self.uploads()?.map_or(0, Uploads::address),
        ];
        Ok(Started {
            janitor: hire(link)?,
            grower: Grower::start(supply.clone())?,
            supply,
            link: link.heap,
        })
    }

    /// Writes `words` to the start of the control block, with the settings that are due.
    fn write_control(self, supply: &Supply, mut words: Vec<u32>) -> Result<()> {
        let limit = supply.limit();
        let within_reach = supply.slabs() + self.engine.backend().free_bytes()? / SLAB_BYTES;
        // Each shard may keep a slab open for each class, so a small heap has few shards.
        let shards = (limit.min(within_reach) / 128).clamp(1, MAX_SHARDS);
        words[control::SHARD_MASK] = (1 << shards.ilog2()) - 1;
        words[control::LIMIT] = limit as u32;
        self.write(supply.addresses.control, &words)
    }

    fn write<T: bytemuck::Pod>(self, address: u64, words: &[T]) -> Result<()> {
        steps::write(self.engine, address, bytemuck::cast_slice(words))
    }

    /// Runs `work` on a fresh census while no kernel runs; `None` if the heap has not started.
    fn audit<T>(self, work: impl FnOnce(&Supply, Census) -> Result<T>) -> Result<Option<T>> {
        self.engine.while_idle(|| {
            let audited = self.state.started.get().map(|started| {
                (started.janitor)(0, 0)?;
                self.engine.backend().wait()?;
                work(&started.supply, Census::read(self.engine, &started.supply)?)
            });
            audited.transpose()
        })
    }

    pub(crate) fn census(self) -> Result<Option<Census>> {
        self.audit(|_, census| Ok(census))
    }

    /// The addresses of the slabs that have memory now.
    pub(crate) fn addresses(self) -> Range<u64> {
        self.state.started.get().map_or(0..0, |started| {
            let start = started.supply.addresses.blocks;
            start..start + (started.supply.slabs() * SLAB_BYTES) as u64
        })
    }

    /// Waits for queued launches, and counts.
    pub fn stats(self) -> Result<HeapStats> {
        let stats = self.audit(|supply, census| {
            Ok(HeapStats {
                live_bytes: census.live_bytes,
                peak_bytes: census.peak_bytes(),
                reserved_bytes: supply.reserved_bytes(),
            })
        });
        stats.map(Option::unwrap_or_default)
    }

    /// Waits for queued launches, and limits the slabs that later ones may have in use.
    pub fn set_limit(self, bytes: Option<usize>) -> Result<()> {
        let mut limit_bytes = lock(&self.state.limit_bytes);
        self.audit(|supply, mut census| {
            if let Some(bytes) = bytes.filter(|bytes| *bytes < census.live_bytes) {
                return Err(error!(
                    InvalidArgument,
                    "cannot limit the heap to {bytes} bytes while {} are live", census.live_bytes
                ));
            }
            supply.set_limit(bytes);
            if supply.slabs() > supply.limit() {
                let keep = census.top.max(supply.limit());
                self.cut(supply, &mut census.control, keep)?;
            }
            census.control[control::SEARCH..].fill(0);
            self.write_control(supply, census.control)
        })?;
        *limit_bytes = bytes;
        Ok(())
    }

    /// Waits for queued launches, and hands back the memory beyond the last live block.
    pub fn trim(self) -> Result<()> {
        let trimmed = self.audit(|supply, mut census| {
            self.cut(supply, &mut census.control, census.top)?;
            census.control[control::SEARCH..].fill(0);
            self.write_control(supply, census.control)
        });
        trimmed.map(drop)
    }

    /// Ends the heap after `keep` slabs, beyond which all are empty. `words` must be written next.
    fn cut(self, supply: &Supply, words: &mut [u32], keep: usize) -> Result<()> {
        let total = keep.min(words[control::TOTAL] as usize);
        if !total.is_multiple_of(REGION_SLABS) {
            let last = supply.addresses.regions + (total / REGION_SLABS * REGION_BYTES) as u64;
            let empty = census::read::<u64>(self.engine, last, 1)?[0];
            self.write(last, &[empty & ((1 << (total % REGION_SLABS)) - 1)])?;
        }
        words[control::TOTAL] = total as u32;
        supply.shrink(keep);
        Ok(())
    }

    /// Waits for queued launches, and frees every block. The memory stays with the heap.
    pub fn reset(self) -> Result<()> {
        self.engine.while_idle(|| self.wipe())
    }

    /// Like [`Heap::reset`], but also hands the memory back and forgets the peak.
    pub fn restart(self) -> Result<()> {
        self.engine.while_idle(|| {
            let Some(Started { supply, .. }) = self.state.started.get() else {
                return Ok(());
            };
            supply.shrink(0);
            self.write_control(supply, vec![0; control::WORDS])
        })
    }

    /// Frees every block. No kernel is running.
    fn wipe(self) -> Result<()> {
        let Some(Started { supply, .. }) = self.state.started.get() else {
            return Ok(());
        };
        let old = census::read::<u32>(self.engine, supply.addresses.control, control::CURSORS)?;
        if old[control::TOTAL] == 0 {
            return Ok(());
        }
        let mut words = vec![0; control::WORDS];
        for kept in [control::SHARD_MASK, control::LIMIT, control::PEAK] {
            words[kept] = old[kept];
        }
        self.write(supply.addresses.control, &words)
    }

    /// A kernel that may ask for memory is about to be launched.
    #[inline]
    pub(crate) fn wake(self) {
        if let Some(started) = self.state.started.get() {
            started.grower.wake();
        }
    }

    /// All kernels that the engine knows of have ended.
    pub(crate) fn rest(self) {
        if let Some(started) = self.state.started.get() {
            started.supply.rest();
            started.grower.rest();
        }
        if let Some(Ok(Some(uploads))) = self.state.uploads.get() {
            uploads.rest();
        }
    }

    /// Whether it has memory to trim, and the engine can tell when that is safe.
    pub(crate) fn may_trim(self) -> bool {
        (self.state.started.get()).is_some_and(|started| !started.grower.is_unannounced())
    }

    /// Ends [`Uses::Unannounced`]: the front's kernels no longer have a link.
    pub fn unlink(self) {
        if let Some(started) = self.state.started.get() {
            started.grower.set_unannounced(false);
        }
        self.rest();
    }

    /// A sentence on why an allocation failed.
    pub(crate) fn shortage(self) -> String {
        let started = self.state.started.get();
        started.map_or_else(String::new, |started| started.supply.shortage())
    }
}
