//! Packs a planned value into the lanes.

use std::cell::Cell;
use std::time::Instant;

use super::ring::{Direction, Ring};
use super::trials::Way;
use crate::Engine;
use crate::backend::Span;
use crate::error::Result;
use crate::plan::{BLOCK_BYTES, Block, Layout};
use crate::threads::lock;
use crate::walk::{Pack, Source, copy_uncached};

/// An upload up to this size gains nothing by going past the cache.
const CACHED_BYTES: usize = 3 << 18;

/// Any block but that of one huge value is smaller.
const BENCH_BYTES: usize = 4 * BLOCK_BYTES;

thread_local! {
    /// Where a block is packed before it is copied past the cache.
    static BENCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Writes `runs`, which `layout` was made from, to the allocation at `base`.
pub(crate) fn send<S: Source>(
    engine: &Engine,
    base: u64,
    layout: &Layout,
    runs: &[S],
) -> Result<()> {
    match &layout.blocks[..] {
        [block] if layout.extents.len() == 1 && layout.extents[0].stripes.is_empty() => {
            send_alone(engine, base, block, &runs[0])
        }
        _ => fill(Ring::new(engine, Direction::Up, base, layout)?, runs).map(drop),
    }
}

/// Sends a value that is all in one `block`. A ring would add a twentieth to such an upload.
fn send_alone<S: Source>(engine: &Engine, address: u64, block: &Block, run: &S) -> Result<()> {
    run.placed(&mut [address].into_iter());
    let (mut loan, lane) = (engine.lanes.lend(block.tail.end)?, 0..block.tail.end);
    let (head, tail) = loan.buffer()?[lane.clone()].split_at_mut(block.tail.start);
    let pack = Pack::new(tail, address, block.tail.start, &[]);
    let sent = (pack.block(run, block.values.clone(), &mut head[block.head.clone()]))
        .and_then(|()| loan.send(&[Span { address, lane }]));
    sent.and(loan.give_back())
}

/// Packs `runs` into `ring`. False if that stopped early.
pub(super) fn fill<S: Source>(ring: Ring<'_>, runs: &[S]) -> Result<bool> {
    let (trials, base, layout) = (&ring.engine.lanes.trials, ring.base, ring.layout);
    let roots = layout.extents[..layout.roots].iter();
    runs[0].placed(&mut roots.map(|root| base + root.offset as u64));
    if layout.bytes <= CACHED_BYTES {
        return pack_all(ring, runs, Way::Cached);
    }
    let way = lock(trials).choose(layout.bytes, ring.engine.threads());
    let start = Instant::now();
    let complete = pack_all(ring, runs, way)?;
    if complete {
        lock(trials).record(layout.bytes, way, start.elapsed());
    }
    Ok(complete)
}

fn pack_all<S: Source>(ring: Ring<'_>, runs: &[S], way: Way) -> Result<bool> {
    let (base, layout, mut ring) = (ring.base, ring.layout, ring.walking(&runs[0]));
    if way != Way::Cached {
        ring.copy = copy_uncached;
    }
    ring.run(|block, head, tail| {
        let (run, far) = (&runs[block.run], &layout.extents[block.far.clone()]);
        let (bytes, values) = (head.len() + tail.len(), block.values.clone());
        let pack = Pack::new(tail, base, block.tail.start, far);
        let striped = !layout.extents[block.run].stripes.is_empty();
        if way == Way::Cached || striped || bytes > BENCH_BYTES {
            return pack.block(run, values, head);
        }
        let mut bench = BENCH.try_with(Cell::take).unwrap_or_default();
        bench.resize(bytes.max(bench.len()), 0);
        let (packed_head, room) = bench.split_at_mut(head.len());
        pack.relayed(room).block(run, values, packed_head)?;
        copy_uncached(head, packed_head);
        // It fails only in a thread that is ending.
        let _ = BENCH.try_with(|kept| kept.set(bench));
        Ok(())
    })?;
    Ok(!ring.stopped())
}
