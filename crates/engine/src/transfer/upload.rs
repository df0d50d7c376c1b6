//! Packs a planned value into the lanes.

use std::cell::Cell;
use std::time::Instant;

use super::autotuner::StoreMode;
use super::ring::{Direction, Ring};
use crate::Engine;
use crate::plan::{CHUNK_BYTES, Chunk, Layout};
use crate::walk::{Pack, Source, copy_nontemporal};
use nestra_backend::Span;
use nestra_backend::error::Result;
use nestra_backend::lock;

/// An upload up to this size gains nothing by going past the cache.
const CACHED_BYTES: usize = 3 << 18;

/// Any block but that of one huge value is smaller.
const BENCH_BYTES: usize = 4 * CHUNK_BYTES;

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
    match &layout.chunks[..] {
        [chunk] if layout.extents.len() == 1 && layout.extents[0].columns.is_empty() => {
            send_alone(engine, base, chunk, &runs[0])
        }
        _ => fill(Ring::new(engine, Direction::Up, base, layout)?, runs).map(drop),
    }
}

/// Sends a value that is all in one `chunk`. A ring would add a twentieth to such an upload.
fn send_alone<S: Source>(engine: &Engine, address: u64, chunk: &Chunk, run: &S) -> Result<()> {
    run.placed(&mut [address].into_iter());
    let (mut lease, staging) = (engine.staging.lend(chunk.tail.end)?, 0..chunk.tail.end);
    let (head, tail) = lease.buffer()?[staging.clone()].split_at_mut(chunk.tail.start);
    let pack = Pack::new(tail, address, chunk.tail.start, &[]);
    let sent = (pack.chunk(run, chunk.values.clone(), &mut head[chunk.head.clone()]))
        .and_then(|()| lease.send(&[Span { address, staging }]));
    sent.and(lease.give_back())
}

/// Packs `runs` into `ring`. False if that stopped early.
pub(super) fn fill<S: Source>(ring: Ring<'_>, runs: &[S]) -> Result<bool> {
    let (autotuner, base, layout) = (&ring.engine.staging.autotuner, ring.base, ring.layout);
    let roots = layout.extents[..layout.roots].iter();
    runs[0].placed(&mut roots.map(|root| base + root.offset as u64));
    if layout.bytes <= CACHED_BYTES {
        return pack_all(ring, runs, StoreMode::Cached);
    }
    let mode = lock(autotuner).choose(layout.bytes, ring.engine.threads());
    let start = Instant::now();
    let complete = pack_all(ring, runs, mode)?;
    if complete {
        lock(autotuner).record(layout.bytes, mode, start.elapsed());
    }
    Ok(complete)
}

fn pack_all<S: Source>(ring: Ring<'_>, runs: &[S], mode: StoreMode) -> Result<bool> {
    let (base, layout, mut ring) = (ring.base, ring.layout, ring.walking(&runs[0]));
    if mode != StoreMode::Cached {
        ring.copy = copy_nontemporal;
    }
    ring.run(|chunk, head, tail| {
        let (run, far) = (&runs[chunk.run], &layout.extents[chunk.far.clone()]);
        let (bytes, values) = (head.len() + tail.len(), chunk.values.clone());
        let pack = Pack::new(tail, base, chunk.tail.start, far);
        let striped = !layout.extents[chunk.run].columns.is_empty();
        if mode == StoreMode::Cached || striped || bytes > BENCH_BYTES {
            return pack.chunk(run, values, head);
        }
        let mut bench = BENCH.try_with(Cell::take).unwrap_or_default();
        bench.resize(bytes.max(bench.len()), 0);
        let (packed_head, room) = bench.split_at_mut(head.len());
        pack.relayed(room).chunk(run, values, packed_head)?;
        copy_nontemporal(head, packed_head);
        // It fails only in a thread that is ending.
        let _ = BENCH.try_with(|kept| kept.set(bench));
        Ok(())
    })?;
    Ok(!ring.stopped())
}
