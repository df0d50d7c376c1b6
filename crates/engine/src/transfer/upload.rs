//! Packs a planned value into the lanes.

use std::cell::Cell;
use std::time::Instant;

use super::Transfers;
use super::autotuner::StoreMode;
use super::ring::{Direction, Ring};
use crate::plan::{Chunk, Plan};
use crate::walk::{CHUNK_BYTES, Pack, Source, copy_nontemporal};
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

/// Writes `runs`, which `plan` was made from, to the allocation at `base`.
pub(crate) fn send<S: Source>(
    transfers: &Transfers,
    base: u64,
    plan: &Plan,
    runs: &[S],
) -> Result<()> {
    match &plan.chunks[..] {
        [chunk] if plan.extents.len() == 1 && plan.extents[0].columns.is_empty() => {
            send_alone(transfers, base, chunk, &runs[0])
        }
        _ => fill(Ring::new(transfers, Direction::Up, base, plan)?, runs).map(drop),
    }
}

/// Sends a value that is all in one `chunk`. A ring would add a twentieth to such an upload.
fn send_alone<S: Source>(
    transfers: &Transfers,
    address: u64,
    chunk: &Chunk,
    run: &S,
) -> Result<()> {
    let (mut lease, staging) = (transfers.staging.lend(chunk.tail.end)?, 0..chunk.tail.end);
    let (head, tail) = lease.buffer()?[staging.clone()].split_at_mut(chunk.tail.start);
    let pack = Pack::new(tail, address, chunk.tail.start, &[]);
    let sent = (pack.chunk(run, chunk.values.clone(), &mut head[chunk.head.clone()]))
        .and_then(|()| lease.send(&[Span { address, staging }]));
    sent.and(lease.give_back())
}

/// Packs `runs` into `ring`. False if that stopped early.
pub(super) fn fill<S: Source>(ring: Ring<'_>, runs: &[S]) -> Result<bool> {
    let (autotuner, plan) = (&ring.transfers.autotuner, ring.plan);
    if plan.bytes <= CACHED_BYTES {
        return pack_all(ring, runs, StoreMode::Cached);
    }
    let mode = lock(autotuner).choose(plan.bytes, ring.transfers.threads());
    let start = Instant::now();
    let complete = pack_all(ring, runs, mode)?;
    if complete {
        lock(autotuner).record(plan.bytes, mode, start.elapsed());
    }
    Ok(complete)
}

fn pack_all<S: Source>(ring: Ring<'_>, runs: &[S], mode: StoreMode) -> Result<bool> {
    let (base, plan, mut ring) = (ring.base, ring.plan, ring.walking(&runs[0]));
    if mode != StoreMode::Cached {
        ring.copy = copy_nontemporal;
    }
    ring.run(|chunk, head, tail| {
        let (run, far) = (&runs[chunk.run], &plan.extents[chunk.far.clone()]);
        let (bytes, values) = (head.len() + tail.len(), chunk.values.clone());
        let pack = Pack::new(tail, base, chunk.tail.start, far);
        let striped = !plan.extents[chunk.run].columns.is_empty();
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
