//! Packs a planned value into the lanes.

use std::cell::Cell;

use super::ring::{Direction, Ring};
use crate::Engine;
use crate::error::Result;
use crate::plan::{BLOCK_BYTES, Layout};
use crate::walk::memory::copy_uncached;
use crate::walk::{Pack, Source};

/// The lanes of a larger upload are not in the cache, so each short write would first fetch its
/// line. Its blocks are put together on a bench that is, and go to the lane in whole lines.
const CACHED_BYTES: usize = 2 << 20;

/// Room for any block but that of one huge value.
const BENCH_BYTES: usize = 4 * BLOCK_BYTES;

thread_local!(static BENCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// Writes `runs`, which `layout` was made from, to the allocation at `base`.
pub(crate) fn send<S: Source>(
    engine: &Engine,
    base: u64,
    layout: &Layout,
    runs: &[S],
) -> Result<()> {
    Ring::new(engine, Direction::Up, base, layout).run(|block, head, tail| {
        let (run, far) = (&runs[block.run], &layout.extents[block.far.clone()]);
        let pack = |head: &mut [u8], tail: &mut [u8]| {
            Pack::new(tail, base, block.tail.start, far).block(run, block.values.clone(), head)
        };
        let bytes = head.len() + tail.len();
        if layout.bytes <= CACHED_BYTES || bytes > BENCH_BYTES {
            return pack(head, tail);
        }
        let mut bench = BENCH.try_with(Cell::take).unwrap_or_default();
        bench.resize(BENCH_BYTES, 0);
        let (packed_head, packed_tail) = bench[..bytes].split_at_mut(head.len());
        pack(packed_head, packed_tail)?;
        copy_uncached(head, packed_head);
        copy_uncached(tail, packed_tail);
        // It fails only in a thread that is ending.
        let _ = BENCH.try_with(|kept| kept.set(bench));
        Ok(())
    })
}
