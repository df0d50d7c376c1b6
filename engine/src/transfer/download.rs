//! The two routes of a download.
//!
//! [`stream`] bets that no pointer has moved since the upload, and reads each parcel as it
//! arrives. [`follow`] makes no bet: it walks a host copy of the whole value.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::Image;
use super::ring::{Direction, Ring};
use crate::Engine;
use crate::error::Result;
use crate::plan::{BLOCK_BYTES, Layout};
use crate::threads::{self, lock, spin};
use crate::walk::{Fault, Finisher, Route, Sink, Unpack};

/// Fills `root` from the allocation at `base`. Returns false, with `root` valid but half done,
/// if the bytes there are invalid or no longer follow `layout`.
///
/// # Safety
/// No part of `root` has been unpacked through this handle or a clone of it.
pub(crate) unsafe fn stream<K: Sink>(
    engine: &Engine,
    base: u64,
    layout: &Layout,
    root: K,
) -> Result<bool> {
    let mut sinks: Vec<_> = layout.extents.iter().map(|_| OnceLock::new()).collect();
    sinks[0] = OnceLock::from(root);
    let finishers = Mutex::new(Vec::new());
    let ring = Ring::new(engine, Direction::Down, base, layout);
    ring.run(|block, head, tail| {
        // The block that owns this run comes earlier, and gives the run its host memory.
        let sink = spin(|| match sinks[block.run].get() {
            None if !ring.stopped() => None,
            sink => Some(sink),
        });
        let Some(sink) = sink else { return Ok(()) };
        let route = Route::Planned {
            base,
            extents: &layout.extents,
            sinks: &sinks,
            far: block.far.clone(),
        };
        let mut cx = Unpack::new(tail, base + block.tail.start as u64, route, &finishers);
        // SAFETY: the blocks of a run do not overlap, and each is shown once.
        unsafe { sink.unpack(block.values.clone(), head, &mut cx) };
        if cx.end().is_err() {
            ring.stop();
        }
        Ok(())
    })?;
    let finishers = std::mem::take(&mut *lock(&finishers));
    Ok(!ring.stopped() && finish(engine.threads(), finishers).is_ok())
}

/// Fills `root` from `image`, wherever its pointers lead.
///
/// # Safety
/// As for [`stream`].
pub(crate) unsafe fn follow<K: Sink>(image: &Image, threads: usize, root: K) -> Result<(), Fault> {
    /// Some values of a run, and the offset in the image of the run's first value.
    type Job<K> = (K, Range<usize>, usize);

    fn split<K: Sink>((run, bytes): (K, Range<usize>), jobs: &mut Vec<Job<K>>) {
        let (count, element) = (run.count(), run.element());
        let by_size = (BLOCK_BYTES / element.size).max(1);
        let by_share = if element.branch { count / 64 } else { count };
        let step = by_size.min(by_share).max(1);
        let pieces = (0..count).step_by(step);
        jobs.extend(pieces.map(|at| (run.clone(), at..count.min(at + step), bytes.start)));
    }

    let claims = image.claims();
    let root_bytes = 0..root.count() * root.element().size;
    claims.take(root_bytes.clone());
    let mut jobs = Vec::new();
    split((root, root_bytes), &mut jobs);

    let finishers = Mutex::new(Vec::new());
    threads::spread(threads, jobs, |_: &mut (), (run, values, offset), more| {
        let size = run.element().size;
        let bytes = image.at(offset + values.start * size..offset + values.end * size);
        let mut deferred = Vec::new();
        let route = Route::Free {
            image,
            claims: &claims,
            walked: 0,
            jobs: &mut deferred,
        };
        let mut cx = Unpack::new(&[], 0, route, &finishers);
        // SAFETY: `split` gives each value of a run to one job, and each job runs once.
        unsafe { run.unpack(values, bytes, &mut cx) };
        cx.end()?;
        deferred.into_iter().for_each(|run| split(run, more));
        Ok(())
    })?;
    finish(threads, std::mem::take(&mut *lock(&finishers)))
}

fn finish(threads: usize, finishers: Vec<Finisher>) -> Result<(), Fault> {
    if !finishers.is_empty() {
        threads::spread(threads, finishers, |_: &mut (), finisher, _| finisher())?;
    }
    Ok(())
}
