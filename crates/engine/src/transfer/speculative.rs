//! Sends a draft, measuring each guessed block just before it is packed.
//!
//! The bus then starts at once, and the host reads each row's header once and not twice. The bet is
//! that every such block is as the guess took it to be, and that together they fit the draft's room.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::ring::{Direction, Ring};
use super::upload::fill;
use crate::plan::{Chunk, Layout};
use crate::threads::spin;
use crate::walk::Source;
use crate::{Buffer, Engine};
use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::lock;

const UNKNOWN: usize = usize::MAX;

/// Where the tails really are. Each block places its own behind that of the block before it.
pub(super) struct Chain<'a> {
    layout: &'a Layout,
    measure: &'a (dyn Fn(&Chunk) -> Option<usize> + Sync),
    /// For each block, and for one more, where the tails before it end.
    ends: Vec<AtomicUsize>,
}

impl Chain<'_> {
    /// The block `index` with its true tail; `None` if the bet is lost, or the ring has `stopped`.
    /// All earlier blocks have been begun.
    pub fn place(&self, index: usize, stopped: impl Fn() -> bool) -> Option<Chunk> {
        let mut chunk = self.layout.chunks[index].clone();
        let bytes = match chunk.estimated {
            true => (self.measure)(&chunk)?,
            false => chunk.tail.len(),
        };
        let start = spin(|| match self.end_before(index) {
            UNKNOWN => stopped().then_some(None),
            start => Some(Some(start)),
        })?;
        chunk.place_tail(start, bytes);
        (chunk.tail.end <= self.layout.bytes).then(|| {
            self.ends[index + 1].store(chunk.tail.end, Release);
            chunk
        })
    }

    /// Where the tails before the block `index` end, once those blocks have been placed.
    pub fn end_before(&self, index: usize) -> usize {
        self.ends[index].load(Acquire)
    }
}

/// Tries to upload the draft `layout` of `runs`, which `tasks` pack. If that succeeds, the layout
/// is exact. Otherwise it is unchanged.
pub(crate) fn bet<S: Source, T: Source>(
    engine: &Arc<Engine>,
    layout: &mut Layout,
    runs: &[S],
    tasks: &[T],
) -> Result<Option<Buffer>> {
    // Further roots are told their addresses once and for all.
    if !layout.is_estimated
        || layout.roots > 1
        || !lock(&engine.staging.autotuner).may_bet(layout.bytes)
    {
        return Ok(None);
    }
    let buffer = match engine.allocate(layout.bytes, layout.align) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
        allocated => allocated?,
    };
    let ends = [layout.heads_end].into_iter();
    let ends = ends.chain(layout.chunks.iter().map(|_| UNKNOWN));
    let chain = Chain {
        layout,
        // The exact plan meets an error again, and reports it.
        measure: &|chunk| chunk.measure(&runs[chunk.run]).ok().flatten(),
        ends: ends.map(AtomicUsize::new).collect(),
    };
    let ring = Ring::new(engine, Direction::Up, buffer.address(), layout)?.chained(&chain);
    if !fill(ring, tasks)? {
        lock(&engine.staging.autotuner).lost_bet(layout.bytes);
        return Ok(None);
    }
    let ends = chain.ends;
    for (chunk, ends) in layout.chunks.iter_mut().zip(ends.windows(2)) {
        chunk.place_tail(ends[0].load(Acquire), 0);
        chunk.tail.end = ends[1].load(Acquire);
    }
    layout.place_tails();
    layout.is_estimated = false;
    Ok(Some(buffer))
}
