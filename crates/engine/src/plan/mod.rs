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

use nestra_backend::Backend;
use nestra_backend::error::Result;

pub(crate) use self::batches::Batch;
pub(crate) use self::placement::Chunk;
pub use self::placement::Plan;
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

    /// Makes an estimated plan exact. If an estimate was wrong, it plans again without any.
    pub fn finalize<S: Source>(&self, mut plan: Plan, mut runs: Vec<S>) -> Result<(Plan, Vec<S>)> {
        if !plan.is_estimated {
            return Ok((plan, runs));
        }
        let jobs = plan.chunks.chunks_mut(MEASURED_AT_ONCE).collect();
        let threads = threads_for(&runs[0], self.threads);
        let measured = threads::run_jobs(threads, jobs, |_: &mut (), chunks: &mut [Chunk], _| {
            for chunk in chunks.iter_mut().filter(|chunk| chunk.estimated) {
                chunk.tail = 0..chunk.measure(&runs[chunk.run]).map_err(Some)?.ok_or(None)?;
            }
            Ok(())
        });
        match measured {
            Ok(_) => {
                plan.place_tails();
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
