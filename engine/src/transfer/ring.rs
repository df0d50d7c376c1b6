//! Keeps the bus and the threads busy at once.
//!
//! The bus wants few large copies, and the threads want small shares. So all threads work on the
//! same parcel, a block at a time, and whoever finishes its last block starts the copy. Parcel `k`
//! goes through lane `k % lanes`.
//!
//! Invariants: (1) each block is taken by one thread, and the blocks of a parcel do not overlap in
//! the lane. (2) A slot is open only while its lane has no copy under way. (3) It stays open, and
//! its lane untouched, until every block of the parcel is done or the transfer has returned.

use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;

use super::lanes::RING;
use crate::Engine;
use crate::backend::Lane;
use crate::error::{Error, Result};
use crate::layouts::stripes;
use crate::plan::{Block, LANE_BYTES, Layout, Parcel};
use crate::threads::{self, OnPanic, lock, spin};
use crate::walk::{Run, threads_for};

/// A thread is worth waking for this many bytes.
const BYTES_PER_THREAD: usize = 256 << 10;

/// With this many threads, one can be spared to wait for the next lane.
const SCOUT_FROM: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Up,
    Down,
}

/// One lane, and whose turn it is. Parcels are counted from 1 here, so that 0 means none.
#[derive(Default)]
#[repr(align(128))]
struct Slot {
    lane: Mutex<Option<Box<dyn Lane>>>,
    /// The parcel that may open the slot once the lane's copies have ended.
    due: AtomicUsize,
    open: AtomicUsize,
    buffer: AtomicPtr<u8>,
    unfinished: AtomicUsize,
}

/// One transfer.
pub(crate) struct Ring<'a> {
    engine: &'a Engine,
    threads: usize,
    direction: Direction,
    base: u64,
    layout: &'a Layout,
    parcels: Vec<Parcel>,
    lane_bytes: usize,
    slots: Vec<Slot>,
    stopped: AtomicBool,
    /// How the stripes of a block get into the lane.
    pub copy: fn(&mut [u8], &[u8]),
}

impl<'a> Ring<'a> {
    /// Prepares to move the allocation at `base`.
    pub fn new(engine: &'a Engine, direction: Direction, base: u64, layout: &'a Layout) -> Self {
        let parcels = layout.parcels();
        let lane_bytes = parcels.iter().map(Parcel::bytes).fold(1, usize::max);
        let lanes = (RING * LANE_BYTES / lane_bytes).clamp(1, RING);
        Self {
            engine,
            threads: engine.threads(),
            direction,
            base,
            layout,
            lane_bytes,
            slots: (0..lanes.min(parcels.len()))
                .map(|_| Slot::default())
                .collect(),
            parcels,
            stopped: AtomicBool::new(false),
            copy: <[u8]>::copy_from_slice,
        }
    }

    /// Keeps to the threads that may walk the value of `root`.
    pub fn walking(mut self, root: &impl Run) -> Self {
        self.threads = threads_for(root, self.threads);
        self
    }

    /// Ends the transfer early.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// Shows `work` the head and the tail of each block, to fill or to read, and waits for all
    /// copies. Blocks are begun in order, so `work` may wait for what an earlier block does.
    pub fn run(
        &self,
        work: impl Fn(&Block, &mut [u8], &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (next, begun) = (AtomicUsize::new(0), AtomicBool::new(false));
        let failure = OnceLock::<Error>::new();
        let threads = self.threads.min(self.layout.bytes / BYTES_PER_THREAD);
        let caller = (threads > 1).then(|| thread::current().id());
        let take_part = || {
            let helps = caller.is_some_and(|caller| caller != thread::current().id());
            if !begun.swap(true, Relaxed) {
                (0..self.slots.len()).try_for_each(|parcel| self.make_due(parcel))?;
            }
            let mut parcel = 0;
            loop {
                let block = next.fetch_add(1, Relaxed);
                if block >= self.layout.blocks.len() {
                    return Ok(());
                }
                parcel += self.parcels[parcel..].partition_point(|p| p.blocks.end <= block);
                let Some(buffer) = self.open(parcel)? else {
                    return Ok(());
                };
                let bytes = |range: Range<usize>| {
                    // SAFETY: the lane is as long as the longest parcel. These bytes are this
                    // thread's by (1), no copy uses them by (2), and they stay by (3).
                    unsafe { slice::from_raw_parts_mut(buffer.add(range.start), range.len()) }
                };
                let [head, tail] = self.parcels[parcel].locate(self.layout, block);
                let work = |head: &mut [u8]| work(&self.layout.blocks[block], head, bytes(tail));
                match self.parcels[parcel].stripes(self.layout, block) {
                    None => work(bytes(head))?,
                    Some(pieces) => self.restriped(head.len(), pieces.map(bytes), work)?,
                }
                if self.slot(parcel).unfinished.fetch_sub(1, AcqRel) == 1 {
                    self.close(parcel)?;
                }
                // Asking the driver takes a while, so one thread does it before all need the lane.
                if threads >= SCOUT_FROM && block == self.parcels[parcel].blocks.start {
                    self.try_open(parcel + 1)?;
                }
                if helps && threads::needed_elsewhere() {
                    return Ok(());
                }
            }
        };
        threads::share(threads, &|| {
            let _guard = OnPanic(|| self.stop());
            if let Err(error) = take_part() {
                self.stop();
                failure.get_or_init(|| error);
            }
        });
        let mut lanes = self.slots.iter().filter_map(|slot| lock(&slot.lane).take());
        let waited = lanes.try_for_each(|lane| self.engine.lanes.give(lane));
        failure.into_inner().map_or(waited, Err)
    }

    /// Shows `work` a head of `bytes` that lies in the lane in `pieces`.
    fn restriped<'l>(
        &self,
        bytes: usize,
        pieces: impl Iterator<Item = &'l mut [u8]>,
        work: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        stripes::with_room(bytes, |head| match self.direction {
            Direction::Up => work(head).map(|()| stripes::scatter(head, pieces, self.copy)),
            Direction::Down => {
                stripes::gather(head, pieces.map(|piece| &*piece));
                work(head)
            }
        })
    }

    fn slot(&self, parcel: usize) -> &Slot {
        &self.slots[parcel % self.slots.len()]
    }

    fn with_lane<T>(
        &self,
        parcel: usize,
        call: impl FnOnce(&mut dyn Lane) -> Result<T>,
    ) -> Result<T> {
        let mut held = lock(&self.slot(parcel).lane);
        let lane = match held.take() {
            Some(lane) => lane,
            None => self.engine.lanes.take(self.lane_bytes)?,
        };
        call(held.insert(lane).as_mut())
    }

    /// Gives `parcel` its slot, which the parcel before it has left.
    fn make_due(&self, parcel: usize) -> Result<()> {
        if self.direction == Direction::Down {
            self.with_lane(parcel, |lane| {
                lane.fetch(&self.parcels[parcel].spans(self.layout, self.base))
            })?;
        }
        self.slot(parcel).due.store(parcel + 1, Release);
        Ok(())
    }

    /// Waits for the lane and opens the slot for `parcel`, if that is due and nobody else does it.
    fn try_open(&self, parcel: usize) -> Result<()> {
        let (slot, number) = (self.slot(parcel), parcel + 1);
        let claim = || slot.due.compare_exchange(number, 0, Acquire, Relaxed);
        if slot.due.load(Relaxed) == number && claim().is_ok() {
            let buffer = self.with_lane(parcel, |lane| Ok(lane.buffer()?.as_mut_ptr()))?;
            slot.buffer.store(buffer, Relaxed);
            (slot.unfinished).store(self.parcels[parcel].blocks.len(), Relaxed);
            slot.open.store(number, Release);
        }
        Ok(())
    }

    /// The lane's buffer, once it is ready for `parcel`; `None` if the transfer has stopped.
    fn open(&self, parcel: usize) -> Result<Option<*mut u8>> {
        let slot = self.slot(parcel);
        spin(|| {
            if self.stopped() {
                return Some(Ok(None));
            }
            if let Err(error) = self.try_open(parcel) {
                return Some(Err(error));
            }
            (slot.open.load(Acquire) == parcel + 1).then(|| Ok(Some(slot.buffer.load(Relaxed))))
        })
    }

    fn close(&self, parcel: usize) -> Result<()> {
        if self.direction == Direction::Up {
            self.with_lane(parcel, |lane| {
                lane.send(&self.parcels[parcel].spans(self.layout, self.base))
            })?;
        }
        let successor = parcel + self.slots.len();
        if successor < self.parcels.len() {
            self.make_due(successor)?;
        }
        Ok(())
    }
}
