//! Decides where every byte of a value goes, before any is written.
//!
//! An allocation has two regions. The first holds the root and every far run. The second holds
//! the *tails*: for each *block* (a stretch of one run), its near descendants in walk order. Both
//! are in block order, so any consecutive blocks, a *parcel*, travel in at most two copies.
//!
//! A plan depends on the value's shape alone, never on threads or timing, which is why an
//! `update` with the same shape keeps every address.
//!
//! A plan starts as a *draft*, in which long runs of similar values are cut by a guess. Either
//! [`settle`] measures those blocks, or a [bet](crate::transfer::bet) does while it sends them. Both
//! come to the same layout.

mod batches;
mod estimate;
mod placement;
mod size_pass;

pub(crate) use batches::Batch;
pub(crate) use placement::{Chunk, Extent, Layout};
use size_pass::SizePass;

use crate::Engine;
use crate::threads;
use crate::walk::{Source, threads_for};
use nestra_backend::error::Result;

/// The size at which a block's values, or its tail, end the block.
pub(crate) const CHUNK_BYTES: usize = 128 << 10;

/// The least alignment of a tail and of a far run.
pub(crate) const TAIL_ALIGN: usize = 16;

/// How many guessed blocks a thread measures in one job.
const SETTLED_AT_ONCE: usize = 4;

/// Measures and places `roots`, and returns their runs in the order of [`Layout::extents`].
pub(crate) fn plan<S: Source>(engine: &Engine, roots: Vec<S>) -> Result<(Layout, Vec<S>)> {
    let (layout, runs) = draft(engine, roots)?;
    settle(engine, layout, runs)
}

/// Like [`plan`], but the layout may be a draft.
pub(crate) fn draft<S: Source>(engine: &Engine, mut roots: Vec<S>) -> Result<(Layout, Vec<S>)> {
    roots.extend(roots.last().map(S::companions).unwrap_or_default());
    let mut size_pass = SizePass::of(roots, engine.threads(), true)?;
    // An error must give the true size.
    if size_pass.has_estimates() && engine.check_size(size_pass.bytes()).is_err() {
        size_pass.runs.truncate(size_pass.roots);
        size_pass = SizePass::of(size_pass.runs, engine.threads(), false)?;
    }
    engine.check_size(size_pass.bytes())?;
    Ok(Layout::of(&size_pass))
}

/// Makes a draft exact. If a guess was wrong, it plans again without any.
pub(crate) fn settle<S: Source>(
    engine: &Engine,
    mut layout: Layout,
    mut runs: Vec<S>,
) -> Result<(Layout, Vec<S>)> {
    if !layout.is_estimated {
        return Ok((layout, runs));
    }
    let jobs = layout.chunks.chunks_mut(SETTLED_AT_ONCE).collect();
    let threads = threads_for(&runs[0], engine.threads());
    let measured = threads::run_jobs(threads, jobs, |_: &mut (), chunks: &mut [Chunk], _| {
        for chunk in chunks.iter_mut().filter(|chunk| chunk.estimated) {
            chunk.tail = 0..chunk.measure(&runs[chunk.run]).map_err(Some)?.ok_or(None)?;
        }
        Ok(())
    });
    match measured {
        Ok(_) => {
            layout.place_tails();
            layout.is_estimated = false;
            engine.check_size(layout.bytes)?;
            Ok((layout, runs))
        }
        Err(Some(error)) => Err(error),
        Err(None) => {
            runs.truncate(layout.roots);
            let size_pass = SizePass::of(runs, engine.threads(), false)?;
            engine.check_size(size_pass.bytes())?;
            Ok(Layout::of(&size_pass))
        }
    }
}
