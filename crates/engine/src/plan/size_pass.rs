//! Measures a whole value in parallel, cutting its branch runs into blocks.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::estimate::SizeEstimate;
use crate::threads;
use crate::walk::{Measure, Source, threads_for};
use nestra_backend::error::Result;

/// The fewest blocks that are worth a job of their own.
const PIECE_CHUNKS: usize = 2;

/// The most pieces that a job is split into at once.
const MAX_PIECES: usize = 64;

/// How a value is measured.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Only a sample of each long run of similar values is measured.
    Estimate,
    /// Every value is measured.
    Exact,
    /// Every value is measured, and every child is placed separately.
    Separate,
}

/// A block that has no place yet. Runs are numbered as threads happened to find them.
pub(super) struct Cut {
    pub run: usize,
    pub values: Range<usize>,
    pub tail_bytes: usize,
    pub tail_align: usize,
    pub far: Range<usize>,
    pub estimated: bool,
}

/// The roots, the far runs and the blocks of a value.
pub(super) struct SizePass<S> {
    /// Indexed by run number. The roots come first.
    pub(super) runs: Vec<S>,
    pub(super) roots: usize,
    /// Sorted by run, then by position.
    pub(super) cuts: Vec<Cut>,
}

struct Job<S> {
    number: usize,
    run: S,
    values: Range<usize>,
    /// With more blocks than this left, the job hands its rest out in pieces.
    split_threshold: usize,
}

impl<S: Source> Job<S> {
    fn whole(number: usize, run: &S) -> Option<Self> {
        (run.element().has_children && run.count() > 0).then(|| Self {
            number,
            run: run.clone(),
            values: 0..run.count(),
            split_threshold: 4 * PIECE_CHUNKS,
        })
    }
}

/// What one thread has found.
struct Notes<S> {
    runs: Vec<(usize, S)>,
    cuts: Vec<Cut>,
}

impl<S> Default for Notes<S> {
    fn default() -> Self {
        let (runs, cuts) = Default::default();
        Self { runs, cuts }
    }
}

impl<S: Source> SizePass<S> {
    /// Measures everything that `roots` own.
    pub fn of(mut roots: Vec<S>, threads: usize, mode: Mode) -> Result<Self> {
        let threads = roots.first().map_or(1, |root| threads_for(root, threads));
        let numbers = AtomicUsize::new(roots.len());
        let whole = |(number, root)| Job::whole(number, root);
        let first = roots.iter().enumerate().filter_map(whole).collect();
        let mut notes = threads::run_jobs(threads, first, |notes: &mut Notes<S>, job, more| {
            notes.measure(job, mode, &numbers, more)
        })?;

        let mut all = notes.pop().unwrap_or_default();
        for other in notes {
            all.runs.extend(other.runs);
            all.cuts.extend(other.cuts);
        }
        all.runs.sort_by_key(|(number, _)| *number);
        all.cuts.sort_by_key(|cut| (cut.run, cut.values.start));
        let count = roots.len();
        roots.extend(all.runs.into_iter().map(|(_, run)| run));
        Ok(Self {
            roots: count,
            runs: roots,
            cuts: all.cuts,
        })
    }

    pub fn has_estimates(&self) -> bool {
        self.cuts.iter().any(|cut| cut.estimated)
    }

    /// The value's size without padding. Overflow saturates.
    pub fn bytes(&self) -> usize {
        let runs = self.runs.iter();
        runs.map(|run| run.element().place(0, run.count()).end)
            .chain(self.cuts.iter().map(|cut| cut.tail_bytes))
            .fold(0, usize::saturating_add)
    }
}

impl<S: Source> Notes<S> {
    fn measure(
        &mut self,
        job: Job<S>,
        mode: Mode,
        numbers: &AtomicUsize,
        more: &mut Vec<Job<S>>,
    ) -> Result<()> {
        let Range { mut start, end } = job.values;
        while start < end {
            let chunk = Measure::chunk(&job.run, start..end, mode == Mode::Separate)?;
            let far = match chunk.far.len() {
                0 => 0..0,
                count => {
                    let first = numbers.fetch_add(count, Relaxed);
                    first..first + count
                }
            };
            for (number, run) in far.clone().zip(chunk.far) {
                more.extend(Job::whole(number, &run));
                self.runs.push((number, run));
            }
            self.cuts.push(Cut {
                run: job.number,
                values: start..chunk.end,
                tail_bytes: chunk.tail_bytes,
                tail_align: chunk.tail_align,
                far,
                estimated: false,
            });

            // The last block is the best guess at how heavy the values after it are.
            let per_chunk = chunk.end - start;
            let was_first = std::mem::replace(&mut start, chunk.end) == 0;
            if mode == Mode::Estimate
                && was_first
                && let Some(estimate) = SizeEstimate::of(&job.run, start..end, per_chunk)?
            {
                self.cuts
                    .extend((start..end).step_by(estimate.per_chunk).map(|first| {
                        let values = first..end.min(first + estimate.per_chunk);
                        Cut {
                            run: job.number,
                            tail_bytes: (values.len() as f64 * estimate.weight) as usize
                                + estimate.tail_align,
                            values,
                            tail_align: estimate.tail_align,
                            far: 0..0,
                            estimated: true,
                        }
                    }));
                break;
            }
            let chunks_left = (end - start) / per_chunk;
            if chunks_left > job.split_threshold {
                let chunks = chunks_left.div_ceil(MAX_PIECES).max(PIECE_CHUNKS);
                let piece = per_chunk * chunks;
                more.extend((start..end).step_by(piece).map(|first| Job {
                    number: job.number,
                    run: job.run.clone(),
                    values: first..end.min(first + piece),
                    split_threshold: 4 * chunks,
                }));
                break;
            }
        }
        Ok(())
    }
}
