//! Places the chunks of a speculative upload one after the other, as their true sizes become known.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::plan::{Chunk, Plan};
use crate::threads::spin;

const UNKNOWN: usize = usize::MAX;

/// Where the tails really are. Each block places its own behind that of the block before it.
pub(super) struct Chain<'a> {
    plan: &'a Plan,
    measure: &'a (dyn Fn(&Chunk) -> Option<usize> + Sync),
    /// For each block, and for one more, where the tails before it end.
    ends: Vec<AtomicUsize>,
}

impl<'a> Chain<'a> {
    /// Prepares to place the chunks of the estimated `plan`. `measure` gives a chunk's true size.
    pub fn new(plan: &'a Plan, measure: &'a (dyn Fn(&Chunk) -> Option<usize> + Sync)) -> Self {
        let ends = [plan.heads_end].into_iter();
        let ends = ends.chain(plan.chunks.iter().map(|_| UNKNOWN));
        Self {
            plan,
            measure,
            ends: ends.map(AtomicUsize::new).collect(),
        }
    }

    /// Where the out-of-line data before each chunk, and before one more, has turned out to end.
    pub fn into_ends(self) -> Vec<usize> {
        self.ends.into_iter().map(AtomicUsize::into_inner).collect()
    }

    /// The block `index` with its true tail; `None` if the bet is lost, or the ring has `stopped`.
    /// All earlier blocks have been begun.
    pub fn place(&self, index: usize, stopped: impl Fn() -> bool) -> Option<Chunk> {
        let mut chunk = self.plan.chunks[index].clone();
        let bytes = match chunk.estimated {
            true => (self.measure)(&chunk)?,
            false => chunk.tail.len(),
        };
        let start = spin(|| match self.end_before(index) {
            UNKNOWN => stopped().then_some(None),
            start => Some(Some(start)),
        })?;
        chunk.place_tail(start, bytes);
        (chunk.tail.end <= self.plan.bytes).then(|| {
            self.ends[index + 1].store(chunk.tail.end, Release);
            chunk
        })
    }

    /// Where the tails before the block `index` end, once those blocks have been placed.
    pub fn end_before(&self, index: usize) -> usize {
        self.ends[index].load(Acquire)
    }
}
