//! Keeps the bus and the threads busy at once.
//!
//! The bus wants few large copies, and the threads want small shares. So all threads work on the
//! same parcel, a block at a time, and whoever finishes its last block starts the copy. Parcel `k`
//! goes through lane `k % staging`.
//!
//! Invariants: (1) each block is taken by one thread, and the blocks of a parcel do not overlap in
//! the lane. (2) A slot is open only while its lane has no copy under way. (3) It stays open, and
//! its lane untouched, until every block of the parcel is done or the transfer has returned.

use std::borrow::Cow;
use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;

use super::Transfers;
use super::chain::Chain;
use super::staging::Lease;

use crate::plan::{Batch, Chunk, Plan};
use crate::threads::{self, OnPanic, spin};
use crate::walk::columns;
use crate::walk::{Run, threads_for};
use nestra_backend::error::{Error, Result};
use nestra_backend::lock;

/// A thread is worth waking for this many bytes.
const BYTES_PER_THREAD: usize = 128 << 10;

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
struct Slot<'a> {
    lane: Mutex<Option<Lease<'a>>>,
    /// The parcel that may open the slot once the lane's copies have ended.
    due: AtomicUsize,
    open: AtomicUsize,
    buffer: AtomicPtr<u8>,
    unfinished: AtomicUsize,
}

/// One transfer.
pub(crate) struct Ring<'a> {
    pub(super) transfers: &'a Transfers,
    threads: usize,
    direction: Direction,
    pub(super) base: u64,
    pub(super) plan: &'a Plan,
    /// Where the tails are, if the layout is a draft.
    chain: Option<&'a Chain<'a>>,
    batches: Vec<Batch>,
    /// The size of the shortest lane.
    lane_bytes: usize,
    slots: Vec<Slot<'a>>,
    stopped: AtomicBool,
    /// How the stripes of a block get into the lane.
    pub copy: fn(&mut [u8], &[u8]),
}

impl<'a> Ring<'a> {
    /// Prepares to move the allocation at `base`.
    pub fn new(
        transfers: &'a Transfers,
        direction: Direction,
        base: u64,
        plan: &'a Plan,
    ) -> Result<Self> {
        let batches = plan.batches(transfers.staging.batch_bytes());
        let longest = batches.iter().map(Batch::bytes).fold(1, usize::max);
        let (mut slots, mut lane_bytes) = (Vec::new(), usize::MAX);
        for lane in transfers.staging.ring(longest, batches.len()) {
            let lane = lane?;
            lane_bytes = lane_bytes.min(lane.bytes());
            slots.push(Slot {
                lane: Mutex::new(Some(lane)),
                ..Slot::default()
            });
        }
        Ok(Self {
            transfers,
            threads: transfers.threads(),
            direction,
            base,
            plan,
            chain: None,
            batches,
            lane_bytes,
            slots,
            stopped: AtomicBool::new(false),
            copy: <[u8]>::copy_from_slice,
        })
    }

    /// Takes the tails from `chain`, and stops if it has none or they overfill a lane.
    pub(super) fn chained(self, chain: &'a Chain<'a>) -> Self {
        let chain = Some(chain);
        Self { chain, ..self }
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
        work: impl Fn(&Chunk, &mut [u8], &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (next, begun) = (AtomicUsize::new(0), AtomicBool::new(false));
        let failure = OnceLock::<Error>::new();
        let threads = self.threads.min(self.plan.bytes / BYTES_PER_THREAD);
        let caller = (threads > 1).then(|| thread::current().id());
        let take_part = || {
            let helps = caller.is_some_and(|caller| caller != thread::current().id());
            if !begun.swap(true, Relaxed) {
                (0..self.slots.len()).try_for_each(|batch| self.make_due(batch))?;
            }
            let mut batch = 0;
            loop {
                let advance = |from: usize, chunk| {
                    from + self.batches[from..].partition_point(|p| p.chunks.end <= chunk)
                };
                let must_wait = || !self.is_open(advance(batch, next.load(Relaxed)));
                if helps && threads::needed_elsewhere(must_wait) {
                    return Ok(());
                }
                let chunk = next.fetch_add(1, Relaxed);
                if chunk >= self.plan.chunks.len() {
                    return Ok(());
                }
                batch = advance(batch, chunk);
                if !self.show(batch, chunk, &work)? {
                    self.stop();
                    return Ok(());
                }
                if self.slot(batch).unfinished.fetch_sub(1, AcqRel) == 1 {
                    self.close(batch)?;
                }
                // Asking the driver takes a while, so one thread does it before all need the lane.
                if threads >= SCOUT_FROM && chunk == self.batches[batch].chunks.start {
                    self.try_open(batch + 1)?;
                }
            }
        };
        threads::run_parallel(threads, &|| {
            let _guard = OnPanic(|| self.stop());
            if let Err(error) = take_part() {
                self.stop();
                failure.get_or_init(|| error);
            }
        });
        let mut staging = self.slots.iter().filter_map(|slot| lock(&slot.lane).take());
        let waited = staging.try_for_each(Lease::give_back);
        failure.into_inner().map_or(waited, Err)
    }

    /// Shows `work` the block `index`, which this thread has taken. False if the transfer must stop.
    fn show(
        &self,
        number: usize,
        index: usize,
        work: &impl Fn(&Chunk, &mut [u8], &mut [u8]) -> Result<()>,
    ) -> Result<bool> {
        let placed = match self.chain {
            Some(chain) => chain.place(index, || self.stopped()).map(Cow::Owned),
            None => Some(Cow::Borrowed(&self.plan.chunks[index])),
        };
        let Some(chunk) = placed else {
            return Ok(false);
        };
        let batch = self.batch(number, index + 1);
        let [head, tail] = batch.locate(&chunk);
        let fits = tail.end <= self.lane_bytes;
        let Some(buffer) = self.open(number)?.filter(|_| fits) else {
            return Ok(false);
        };
        let bytes = |range: Range<usize>| {
            // SAFETY: the tail comes last, and ends inside the lane. These bytes are this thread's
            // by (1), no copy uses them by (2), and they stay by (3).
            unsafe { slice::from_raw_parts_mut(buffer.add(range.start), range.len()) }
        };
        let work = |head: &mut [u8]| work(&chunk, head, bytes(tail));
        match batch.columns(self.plan, index) {
            None => work(bytes(head)),
            Some(pieces) => self.restriped(head.len(), pieces.map(bytes), work),
        }
        .map(|()| true)
    }

    /// A parcel, with its tails as far as the block `end`, to which they have been placed.
    fn batch(&self, number: usize, end: usize) -> Batch {
        let mut batch = self.batches[number].clone();
        if let Some(chain) = self.chain {
            batch.tails = chain.end_before(batch.chunks.start)..chain.end_before(end);
        }
        batch
    }

    /// Shows `work` a head of `bytes` that lies in the lane in `pieces`.
    fn restriped<'l>(
        &self,
        bytes: usize,
        pieces: impl Iterator<Item = &'l mut [u8]>,
        work: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        columns::with_room(bytes, |head| match self.direction {
            Direction::Up => work(head).map(|()| columns::scatter(head, pieces, self.copy)),
            Direction::Down => {
                columns::gather(head, pieces.map(|piece| &*piece));
                work(head)
            }
        })
    }

    fn slot(&self, batch: usize) -> &Slot<'a> {
        &self.slots[batch % self.slots.len()]
    }

    fn is_open(&self, batch: usize) -> bool {
        self.slot(batch).open.load(Acquire) == batch + 1
    }

    fn with_lane<T>(&self, batch: usize, call: impl FnOnce(&mut Lease<'a>) -> T) -> T {
        let mut lane = lock(&self.slot(batch).lane);
        call(lane.as_mut().expect("lanes go back only at the end"))
    }

    /// Gives `batch` its slot, which the parcel before it has left.
    fn make_due(&self, batch: usize) -> Result<()> {
        if self.direction == Direction::Down {
            self.with_lane(batch, |lane| {
                lane.fetch(&self.batches[batch].spans(self.plan, self.base))
            })?;
        }
        self.slot(batch).due.store(batch + 1, Release);
        Ok(())
    }

    /// Waits for the lane and opens the slot for `batch`, if that is due and nobody else does it.
    fn try_open(&self, batch: usize) -> Result<()> {
        let (slot, number) = (self.slot(batch), batch + 1);
        let claim = || slot.due.compare_exchange(number, 0, Acquire, Relaxed);
        if slot.due.load(Relaxed) == number && claim().is_ok() {
            let buffer = self.with_lane(batch, |lane| lane.buffer().map(<[u8]>::as_mut_ptr))?;
            slot.buffer.store(buffer, Relaxed);
            (slot.unfinished).store(self.batches[batch].chunks.len(), Relaxed);
            slot.open.store(number, Release);
        }
        Ok(())
    }

    /// The lane's buffer, once it is ready for `batch`; `None` if the transfer has stopped.
    fn open(&self, batch: usize) -> Result<Option<*mut u8>> {
        let slot = self.slot(batch);
        spin(|| {
            if self.stopped() {
                return Some(Ok(None));
            }
            if let Err(error) = self.try_open(batch) {
                return Some(Err(error));
            }
            self.is_open(batch)
                .then(|| Ok(Some(slot.buffer.load(Relaxed))))
        })
    }

    fn close(&self, batch: usize) -> Result<()> {
        if self.direction == Direction::Up {
            let whole = self.batch(batch, self.batches[batch].chunks.end);
            self.with_lane(batch, |lane| lane.send(&whole.spans(self.plan, self.base)))?;
        }
        let successor = batch + self.slots.len();
        if successor < self.batches.len() {
            self.make_due(successor)?;
        }
        Ok(())
    }
}
