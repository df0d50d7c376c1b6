//! Decides where every byte of a value goes, before any is written.
//!
//! An allocation has two regions. The first holds the *elements* of the roots and of every
//! separately placed run. The second holds the *out-of-line data* of each chunk, which is the
//! chunk's in-chunk descendants in walk order. Both regions are in chunk order, so any consecutive
//! chunks, called a *batch*, travel in at most two copies.
//!
//! A plan depends on the value's shape alone, never on threads or timing. That is why an `update`
//! with the same shape keeps every address.
//!
//! A plan may start out *estimated*: long runs of similar values are cut into chunks by the sizes
//! of a sample. Either [`Planner::finalize`] then measures those chunks, or a speculative upload
//! measures each just before sending it. Both arrive at the same exact plan.
//!
//! This folder may use `walk`, `format`, `threads` and `capacity`.

mod batches;
mod estimate;
mod gaps;
mod placement;
mod row_ends;
mod size_pass;

use nestra_backend::Backend;
use nestra_backend::error::Result;

pub(crate) use self::batches::Batch;
pub(crate) use self::placement::Chunk;
pub use self::placement::Plan;
pub(crate) use self::row_ends::RowEnds;
use self::size_pass::{Mode, SizePass};
use crate::capacity::check_size;
use crate::threads;
use crate::walk::{Source, threads_for};

/// How many estimated chunks a thread measures in one job.
const MEASURED_AT_ONCE: usize = 4;

/// Makes plans for one device. Each plan comes with its runs, in the order of its extents.
pub(crate) struct Planner<'a> {
    pub backend: &'a dyn Backend,
    pub threads: usize,
    /// Whether every run is placed separately, so that each can have an allocation of its own.
    pub separate: bool,
}

impl Planner<'_> {
    /// Measures and places `roots`.
    pub fn plan<S: Source>(&self, roots: Vec<S>) -> Result<(Plan, Vec<S>)> {
        let (plan, runs) = self.estimate(roots)?;
        self.finalize(plan, runs)
    }

    /// Like [`plan`](Self::plan), but the plan may be an estimated one.
    pub fn estimate<S: Source>(&self, roots: Vec<S>) -> Result<(Plan, Vec<S>)> {
        self.backend.check_process()?;
        if self.separate {
            return self.place(&SizePass::of(roots, self.threads, Mode::Separate)?);
        }
        let mut sizes = SizePass::of(roots, self.threads, Mode::Estimate)?;
        // The error for a value that is too large must give its true size.
        if sizes.has_estimates() && check_size(self.backend, sizes.bytes()).is_err() {
            sizes.runs.truncate(sizes.roots);
            sizes = SizePass::of(sizes.runs, self.threads, Mode::Exact)?;
        }
        self.place(&sizes)
    }

    /// Makes an estimated plan exact. If an estimate turns out wrong, the value is planned again
    /// without estimates.
    pub fn finalize<S: Source>(&self, mut plan: Plan, mut runs: Vec<S>) -> Result<(Plan, Vec<S>)> {
        if !plan.is_estimated {
            return Ok((plan, runs));
        }
        let jobs = plan.chunks.chunks_mut(MEASURED_AT_ONCE).collect();
        let threads = threads_for(&runs[0], self.threads);
        let measured = threads::run_jobs(threads, jobs, |_: &mut (), chunks: &mut [Chunk], _| {
            for chunk in chunks.iter_mut().filter(|chunk| chunk.estimated) {
                chunk.out_of_line =
                    0..chunk.measure(&runs[chunk.run]).map_err(Some)?.ok_or(None)?;
            }
            Ok(())
        });
        match measured {
            Ok(_) => {
                plan.place_all_out_of_line();
                plan.is_estimated = false;
                check_size(self.backend, plan.bytes)?;
                Ok((plan, runs))
            }
            Err(Some(error)) => Err(error),
            Err(None) => {
                runs.truncate(plan.roots);
                self.place(&SizePass::of(runs, self.threads, Mode::Exact)?)
            }
        }
    }

    fn place<S: Source>(&self, sizes: &SizePass<S>) -> Result<(Plan, Vec<S>)> {
        check_size(self.backend, sizes.bytes())?;
        Ok(Plan::of(sizes))
    }
}
