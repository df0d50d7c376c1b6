//! The ring of staging buffers, which keeps PCIe and the threads busy at the same time.
//!
//! PCIe is fastest with few large copies, whereas threads balance best with small pieces of work.
//! So all threads work on the same batch, one chunk at a time, and the thread that finishes a
//! batch's last chunk starts its copy. The batches take the ring's slots in turn.
//!
//! Invariants:
//!
//! 1. Each chunk is taken by one thread, and the chunks of a batch do not overlap in the staging
//!    buffer.
//! 2. A slot is open only while its staging buffer has no copy in flight.
//! 3. A slot stays open, and its buffer stays in place, until every chunk of its batch is done or
//!    the transfer has returned.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread;

use nestra_backend::error::{Error, Result};
use nestra_backend::lock;

use super::Transfers;
use super::chained_offsets::ChainedOffsets;
use super::staging::Lease;
use crate::plan::{Batch, Chunk, Plan, RowEnds};
use crate::threads::{self, OnPanic, spin};
use crate::walk::columns;
use crate::walk::{Run, threads_for};

/// A thread is worth waking for this many bytes, or this many chunks.
const BYTES_PER_THREAD: usize = 128 << 10;
const CHUNKS_PER_THREAD: usize = 128;

/// With this many threads or more, one of them opens the next slot ahead of need.
const OPEN_AHEAD_THREADS: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Direction<'a> {
    /// An upload, which may encode some headers.
    Up(Option<&'a RowEnds>),
    Down,
}

/// One staging buffer, and the batch whose turn it is. Batches are counted from 1 here, so that 0
/// means none.
#[derive(Default)]
#[repr(align(128))]
struct Slot<'a> {
    staging: Mutex<Option<Lease<'a>>>,
    /// The batch that may open the slot once the buffer's copies have ended.
    due: AtomicUsize,
    /// The batch whose chunks may use the buffer now.
    open: AtomicUsize,
    buffer: AtomicPtr<u8>,
    /// The number of that batch's chunks that are not done yet.
    unfinished: AtomicUsize,
}

/// One transfer.
pub(crate) struct Ring<'a> {
    pub(super) transfers: &'a Transfers,
    threads: usize,
    /// How many chunks the front end walks, which for a compact plan may be more than that has.
    walked_chunks: usize,
    direction: Direction<'a>,
    pub(super) base: u64,
    pub(super) plan: &'a Plan,
    /// The true offsets of the out-of-line data, if the plan is an estimated one.
    chain: Option<&'a ChainedOffsets<'a>>,
    batches: Vec<Batch>,
    /// The size of the smallest staging buffer.
    staging_bytes: usize,
    slots: Vec<Slot<'a>>,
    stopped: AtomicBool,
    /// Copies the columns or the row ends of a chunk into the staging buffer.
    pub copy: fn(&mut [u8], &[u8]),
}

impl<'a> Ring<'a> {
    /// Prepares to move the allocation at `base`.
    pub fn new(
        transfers: &'a Transfers,
        direction: Direction<'a>,
        base: u64,
        plan: &'a Plan,
    ) -> Result<Self> {
        let ends = match direction {
            Direction::Up(ends) => ends,
            Direction::Down => None,
        };
        let batches = plan.batches(transfers.staging.batch_bytes(), ends);
        let longest = batches.iter().map(Batch::bytes).fold(1, usize::max);
        let (mut slots, mut staging_bytes) = (Vec::new(), usize::MAX);
        for staging in transfers.staging.ring(longest, batches.len()) {
            let staging = staging?;
            staging_bytes = staging_bytes.min(staging.bytes());
            slots.push(Slot {
                staging: Mutex::new(Some(staging)),
                ..Slot::default()
            });
        }
        Ok(Self {
            transfers,
            threads: transfers.threads(),
            walked_chunks: plan.chunks.len(),
            direction,
            base,
            plan,
            chain: None,
            batches,
            staging_bytes,
            slots,
            stopped: AtomicBool::new(false),
            copy: <[u8]>::copy_from_slice,
        })
    }

    /// Takes the offsets of the out-of-line data from `chain`. The transfer stops if the chain
    /// fails, or if a batch turns out too large for its staging buffer.
    pub(super) fn chained(self, chain: &'a ChainedOffsets<'a>) -> Self {
        let chain = Some(chain);
        Self { chain, ..self }
    }

    /// Limits the transfer to the threads that may walk the value of `root`.
    pub fn walking(mut self, root: &impl Run) -> Self {
        self.threads = threads_for(root, self.threads);
        self
    }

    /// Notes that the plan is a compact one, whose chunks stand for `count` of the full plan.
    pub(super) fn standing_for(mut self, count: usize) -> Self {
        self.walked_chunks = count;
        self
    }

    /// Whether `work` gets a scratch buffer for the elements of `chunk`, and not the staging
    /// buffer.
    pub(super) fn is_indirect(&self, chunk: &Chunk) -> bool {
        matches!(self.direction, Direction::Up(Some(ends)) if ends.encodes(chunk))
    }

    /// Ends the transfer early.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// Calls `work` with the elements and the out-of-line data of each chunk, to fill or to read,
    /// and waits for all copies. Chunks are begun in order, so `work` may wait for the result of an
    /// earlier chunk.
    pub fn run(
        &self,
        work: impl Fn(&Chunk, &mut [u8], &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (next, begun) = (AtomicUsize::new(0), AtomicBool::new(false));
        let failure = OnceLock::<Error>::new();
        // A chunk is as much work when most of its bytes are left out.
        let by_chunks = self.walked_chunks / CHUNKS_PER_THREAD;
        let threads = self
            .threads
            .min(by_chunks.max(self.plan.bytes / BYTES_PER_THREAD));
        let caller = (threads > 1).then(|| thread::current().id());
        let process_chunks = || {
            let is_worker = caller.is_some_and(|caller| caller != thread::current().id());
            if !begun.swap(true, Relaxed) {
                (0..self.slots.len()).try_for_each(|batch| self.make_due(batch))?;
            }
            let mut batch = 0;
            loop {
                let advance = |from: usize, chunk| {
                    from + self.batches[from..].partition_point(|p| p.chunks.end <= chunk)
                };
                let must_wait = || !self.is_open(advance(batch, next.load(Relaxed)));
                if is_worker && threads::needed_elsewhere(must_wait) {
                    return Ok(());
                }
                let chunk = next.fetch_add(1, Relaxed);
                if chunk >= self.plan.chunks.len() {
                    return Ok(());
                }
                batch = advance(batch, chunk);
                if !self.process_chunk(batch, chunk, &work)? {
                    self.stop();
                    return Ok(());
                }
                if self.slot(batch).unfinished.fetch_sub(1, AcqRel) == 1 {
                    self.close(batch)?;
                }
                // Waiting on the driver takes a while, so one thread does it before all of them
                // need the next buffer.
                if threads >= OPEN_AHEAD_THREADS && chunk == self.batches[batch].chunks.start {
                    self.try_open(batch + 1)?;
                }
            }
        };
        threads::run_parallel(threads, &|| {
            let _guard = OnPanic(|| self.stop());
            if let Err(error) = process_chunks() {
                self.stop();
                failure.get_or_init(|| error);
            }
        });
        let mut staging = self
            .slots
            .iter()
            .filter_map(|slot| lock(&slot.staging).take());
        let waited = staging.try_for_each(Lease::give_back);
        failure.into_inner().map_or(waited, Err)
    }

    /// Calls `work` on the chunk `index` of the batch `number`. This thread has taken that chunk.
    /// Returns false if the transfer must stop.
    fn process_chunk(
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
        let [elements, out_of_line] = batch.locate(&chunk);
        let fits = out_of_line.end <= self.staging_bytes;
        let Some(buffer) = self.open(number)?.filter(|_| fits) else {
            return Ok(false);
        };
        let bytes = |range: Range<usize>| {
            // SAFETY: the out-of-line data comes last, and `fits` has checked that it ends inside
            // the buffer. These bytes belong to this thread by (1), no copy uses them by (2), and
            // they stay allocated by (3).
            unsafe { slice::from_raw_parts_mut(buffer.add(range.start), range.len()) }
        };
        let work = |elements: &mut [u8]| work(&chunk, elements, bytes(out_of_line));
        match batch.columns(self.plan, index) {
            None if batch.row_ends.is_some() => {
                self.encoding(chunk.elements.len(), bytes(elements), work)
            }
            None => work(bytes(elements)),
            Some(pieces) => self.through_scratch(elements.len(), pieces.map(bytes), work),
        }
        .map(|()| true)
    }

    /// Returns the batch `number`, with the out-of-line data of its chunks before `end`. Those
    /// chunks must have been placed.
    fn batch(&self, number: usize, end: usize) -> Batch {
        let mut batch = self.batches[number].clone();
        if let Some(chain) = self.chain {
            batch.out_of_line = chain.end_before(batch.chunks.start)..chain.end_before(end);
        }
        batch
    }

    /// Has `work` write `bytes` of row headers, and encodes those into `ends`.
    fn encoding(
        &self,
        bytes: usize,
        ends: &mut [u8],
        work: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        columns::with_scratch(bytes + ends.len(), |scratch| {
            let (headers, encoded) = scratch.split_at_mut(bytes);
            work(headers)?;
            RowEnds::encode(headers, encoded);
            (self.copy)(ends, encoded);
            Ok(())
        })
    }

    /// Calls `work` on `bytes` of contiguous elements, whose columns lie in the staging buffer as
    /// `pieces`.
    fn through_scratch<'l>(
        &self,
        bytes: usize,
        pieces: impl Iterator<Item = &'l mut [u8]>,
        work: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        columns::with_scratch(bytes, |elements| match self.direction {
            Direction::Up(_) => {
                work(elements).map(|()| columns::scatter(elements, pieces, self.copy))
            }
            Direction::Down => {
                columns::gather(elements, pieces.map(|piece| &*piece));
                work(elements)
            }
        })
    }

    fn slot(&self, batch: usize) -> &Slot<'a> {
        &self.slots[batch % self.slots.len()]
    }

    fn is_open(&self, batch: usize) -> bool {
        self.slot(batch).open.load(Acquire) == batch + 1
    }

    fn with_staging<T>(&self, batch: usize, call: impl FnOnce(&mut Lease<'a>) -> T) -> T {
        let mut staging = lock(&self.slot(batch).staging);
        call(
            staging
                .as_mut()
                .expect("buffers are given back only at the end"),
        )
    }

    /// Gives `batch` the slot that an earlier batch has left. In a download, this starts the
    /// batch's copy.
    fn make_due(&self, batch: usize) -> Result<()> {
        if let Direction::Down = self.direction {
            self.with_staging(batch, |staging| {
                staging.fetch(&self.batches[batch].spans(self.plan, self.base))
            })?;
        }
        self.slot(batch).due.store(batch + 1, Release);
        Ok(())
    }

    /// Waits for the buffer's copies and opens the slot for `batch`, if that batch is due and no
    /// other thread is opening the slot.
    fn try_open(&self, batch: usize) -> Result<()> {
        let (slot, number) = (self.slot(batch), batch + 1);
        let take_turn = || slot.due.compare_exchange(number, 0, Acquire, Relaxed);
        if slot.due.load(Relaxed) == number && take_turn().is_ok() {
            let buffer =
                self.with_staging(batch, |staging| staging.buffer().map(<[u8]>::as_mut_ptr))?;
            slot.buffer.store(buffer, Relaxed);
            (slot.unfinished).store(self.batches[batch].chunks.len(), Relaxed);
            slot.open.store(number, Release);
        }
        Ok(())
    }

    /// Returns the staging buffer once it is open for `batch`, or `None` if the transfer has
    /// stopped.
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

    /// Ends a batch whose chunks are all done. In an upload, this starts the batch's copy.
    fn close(&self, batch: usize) -> Result<()> {
        if let Direction::Up(_) = self.direction {
            let whole = self.batch(batch, self.batches[batch].chunks.end);
            self.with_staging(batch, |staging| {
                staging.send(&whole.spans(self.plan, self.base))
            })?;
        }
        let successor = batch + self.slots.len();
        if successor < self.batches.len() {
            self.make_due(successor)?;
        }
        Ok(())
    }
}
