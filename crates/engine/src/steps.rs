//! The steps of a transfer one by one, for a front that must act between them.

use std::mem::take;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use crate::plan::{CHUNK_BYTES, Chunk, Layout, draft, plan, settle};
use crate::transfer::{Direction, Ring};
use crate::walk::{Element, Measure, Pack, Run, Sink, Source, Unpack};
use crate::{Buffer, Engine, threads, transfer};
use nestra_backend::error::Result;

/// Copying a gap of this size costs about as much as starting another copy.
const BRIDGE_BYTES: usize = 1 << 20;

/// Where every byte of some roots, and of all that they own, goes in one allocation.
pub struct Plan(Layout);

impl Plan {
    /// Measures `roots`. The runs that come back, the roots first, are what the later steps take.
    pub fn of<S: Source>(engine: &Engine, roots: Vec<S>) -> Result<(Self, Vec<S>)> {
        let (layout, runs) = plan(engine, roots)?;
        Ok((Self(layout), runs))
    }

    /// Like [`of`](Self::of), but it may be a draft, which only [`bet`](Self::bet) and
    /// [`settle`](Self::settle) can use.
    pub fn draft<S: Source>(engine: &Engine, roots: Vec<S>) -> Result<(Self, Vec<S>)> {
        draft(engine, roots).map(|(layout, runs)| (Self(layout), runs))
    }

    /// Whether it is one.
    pub fn is_estimated(&self) -> bool {
        self.0.is_estimated
    }

    /// Tries to allocate and send a draft of `runs` in one pass, with `tasks` to pack them.
    pub fn bet<S: Source, T: Source>(
        &mut self,
        engine: &Arc<Engine>,
        runs: &[S],
        tasks: &[T],
    ) -> Result<Option<Buffer>> {
        transfer::bet(engine, &mut self.0, runs, tasks)
    }

    /// Makes a draft exact.
    pub fn settle<S: Source>(self, engine: &Engine, runs: Vec<S>) -> Result<(Self, Vec<S>)> {
        settle(engine, self.0, runs).map(|(layout, runs)| (Self(layout), runs))
    }

    /// The size of the allocation.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// The alignment of the allocation.
    pub fn align(&self) -> usize {
        self.0.align
    }

    /// Where a root is in the allocation.
    pub fn root(&self, index: usize) -> Range<usize> {
        let extent = &self.0.extents[index];
        extent.offset..extent.offset + extent.bytes()
    }

    /// Whether `buffer` can be used again for this plan.
    pub fn suits(&self, buffer: &Buffer) -> bool {
        buffer.suits(self.0.bytes, self.0.align)
    }

    /// Packs `runs` into the device memory at `base`, and waits until they are there.
    pub fn send<S: Source>(&self, engine: &Engine, base: u64, runs: &[S]) -> Result<()> {
        transfer::send(engine, base, &self.0, runs)
    }

    /// Walks `runs` as [`send`](Self::send) would, but hands them their bytes as those arrive from
    /// the device memory at `base`.
    pub fn receive<S: Source>(&self, engine: &Engine, base: u64, runs: &[S]) -> Result<()> {
        Ring::new(engine, Direction::Down, base, &self.0)?
            .run(|chunk, head, tail| self.pack_chunk(chunk, base, runs, head, tail))
    }

    /// A few ranges of the allocation that hold all branch values. `shallow` tells of a branch run,
    /// by its index, whether all its children are leaves.
    pub fn branches(&self, shallow: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
        let Layout {
            chunks, extents, ..
        } = &self.0;
        let has_children = chunks
            .iter()
            .filter(|b| extents[b.run].element.has_children);
        let tails = has_children
            .clone()
            .filter(|b| !shallow(b.run))
            .map(|b| &b.tail);
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for range in has_children.map(|b| &b.head).chain(tails) {
            match ranges.last_mut() {
                _ if range.is_empty() => {}
                Some(last) if range.start - last.end <= BRIDGE_BYTES => last.end = range.end,
                _ => ranges.push(range.clone()),
            }
        }
        ranges
    }

    /// Walks `runs` as [`send`](Self::send) would, but hands them their bytes of `image`.
    pub fn pack<S: Source>(
        &self,
        engine: &Engine,
        base: u64,
        runs: &[S],
        image: &mut [u8],
    ) -> Result<()> {
        /// Cuts `range` from `rest`, which ends at `end`.
        fn cut<'a>(rest: &mut &'a mut [u8], end: usize, range: &Range<usize>) -> &'a mut [u8] {
            let at = end - rest.len();
            let (taken, after) = take(rest).split_at_mut(range.end - at);
            *rest = after;
            &mut taken[range.start - at..]
        }

        let Layout {
            heads_end, bytes, ..
        } = self.0;
        let (mut heads, mut tails) = image[..bytes].split_at_mut(heads_end);
        let jobs = self.0.chunks.iter().map(|chunk| {
            let head = cut(&mut heads, heads_end, &chunk.head);
            (chunk, head, cut(&mut tails, bytes, &chunk.tail))
        });
        let work = |_: &mut (), (chunk, head, tail), _: &mut _| {
            self.pack_chunk(chunk, base, runs, head, tail)
        };
        threads::run_jobs(self.threads(engine), jobs.collect(), work).map(drop)
    }

    /// Walks the branch `runs` as [`send`](Self::send) would, and throws their bytes away.
    pub fn rehearse<S: Source>(&self, engine: &Engine, base: u64, runs: &[S]) -> Result<()> {
        let chunks = self.0.chunks.iter();
        let jobs = chunks.filter(|chunk| runs[chunk.run].element().has_children);
        let work = |scratch: &mut Vec<u8>, chunk: &Chunk, _: &mut _| {
            let bytes = chunk.head.len() + chunk.tail.len();
            scratch.resize(bytes.max(scratch.len()), 0);
            let (head, tail) = scratch[..bytes].split_at_mut(chunk.head.len());
            self.pack_chunk(chunk, base, runs, head, tail)
        };
        threads::run_jobs(self.threads(engine), jobs.collect(), work).map(drop)
    }

    fn threads(&self, engine: &Engine) -> usize {
        engine.threads().min(self.0.bytes / (4 * CHUNK_BYTES))
    }

    fn pack_chunk<S: Source>(
        &self,
        chunk: &Chunk,
        base: u64,
        runs: &[S],
        head: &mut [u8],
        tail: &mut [u8],
    ) -> Result<()> {
        let far = &self.0.extents[chunk.far.clone()];
        let cx = Pack::new(tail, base, chunk.tail.start, far);
        cx.chunk(&runs[chunk.run], chunk.values.clone(), head)
    }
}

/// Allocates `bytes` of device memory at a multiple of `align`.
pub fn allocate(engine: &Arc<Engine>, bytes: usize, align: usize) -> Result<Buffer> {
    engine.allocate(bytes, align)
}

/// Copies `bytes` to the device, and waits until they are there.
pub fn write(engine: &Engine, address: u64, bytes: &[u8]) -> Result<()> {
    let layout = Layout::bare(BYTE, bytes.len());
    transfer::send(engine, address, &layout, &[Outgoing(bytes)])
}

/// Fills `bytes` from the device. It does not wait for launches.
pub fn read(engine: &Engine, address: u64, bytes: &mut [u8]) -> Result<()> {
    let layout = Layout::bare(BYTE, bytes.len());
    // SAFETY: the handle is fresh, and `bytes` stay borrowed until the transfer has ended.
    unsafe { transfer::stream(engine, address, &layout, Incoming(bytes)) }.map(drop)
}

const BYTE: Element = Element::leaf(1, 1);

#[derive(Clone)]
struct Outgoing<'a>(&'a [u8]);

impl Run for Outgoing<'_> {
    fn element(&self) -> Element {
        BYTE
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

impl Source for Outgoing<'_> {
    fn measure(&self, range: Range<usize>, _: &mut Measure<Self>) -> usize {
        range.end
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], _: &mut Pack<'_, Self>) {
        out.copy_from_slice(&self.0[range]);
    }
}

#[derive(Clone)]
struct Incoming(*mut [u8]);

// SAFETY: they are plain bytes, and each is written by one thread.
unsafe impl Send for Incoming {}
// SAFETY: as above.
unsafe impl Sync for Incoming {}

impl Run for Incoming {
    fn element(&self) -> Element {
        BYTE
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

impl Sink for Incoming {
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], _: &mut Unpack<'a, Self>) {
        let start = self.0.cast::<u8>().wrapping_add(range.start);
        // SAFETY: `read` has borrowed the bytes, and the caller has `range` to itself.
        unsafe { slice::from_raw_parts_mut(start, range.len()) }.copy_from_slice(bytes);
    }
}
