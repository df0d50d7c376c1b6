//! The parallel walk over a host value, beside each value's offset in the upload.
//!
//! How the walk is cut into jobs depends on the value's shape alone, and each job has a key that
//! stands for its place. So what one pass has noted for a job, the next can look up.

use std::ops::Range;

use nestra_engine::threads;
use nestra_engine::walk::MAX_DEPTH;

use crate::abi::{FieldKind, Shape};
use crate::manifest::mix;
use crate::value::{ActiveRun, COUNTED, Context, CountBuffer, Outcome, Row, Rows, Run, UNIFORM};
use crate::value::{VECTORS, Values};

/// The most values that a job starts with.
const JOB_VALUES: usize = 8192;

/// A longer child is left to other jobs, as is every child once a job has walked [`BUDGET`] of
/// them.
const INLINE_VALUES: usize = 1024;
const BUDGET: usize = 64 * INLINE_VALUES;

/// A longer plain array is shared among threads, in pieces of this size.
const PLAIN_JOB_BYTES: usize = 1 << 20;

/// A row, and what leads to it.
#[derive(Clone, Copy)]
pub struct RowField {
    pub row: Row,
    pub element: &'static Shape,
    pub kind: FieldKind,
    pub is_writable: bool,
    /// The host address of the pointer, or of the vector, and its offsets in the upload.
    pub pointer: usize,
    pub slot: usize,
    pub slot_bytes: usize,
}

#[allow(unused_variables)]
pub trait Pass: Sync + Sized {
    /// What each job keeps.
    type Notes;
    /// Whether [`plain`](Self::plain) does anything.
    const SEES_PLAIN: bool = false;

    fn begin_job(&self, key: u64) -> Self::Notes;

    fn end_job(&self, key: u64, notes: Self::Notes) {}

    /// Sees a value that has fields or is a shared object, and is at `offset` in the upload. It
    /// passes each child to [`Job::child`].
    fn value(
        &self,
        job: &mut Job<'_, Self>,
        run: &ActiveRun<'_>,
        index: usize,
        offset: usize,
    ) -> Outcome;

    /// Sees a row. With false, the row's field is shown to [`value`](Self::value) instead.
    fn row(&self, notes: &mut Self::Notes, field: RowField) -> bool;

    /// Sees some of `values`, which have no fields, and whose first is at `offset` in the upload.
    fn plain(&self, values: &Values, indices: Range<usize>, offset: usize) {}
}

/// Where the values of a run are in the upload.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    /// Side by side, from this offset on.
    From(usize),
    /// Each has its own.
    Each(&'a [usize]),
}

struct Task<'a> {
    run: Run,
    offsets: Offsets<'a>,
    indices: Range<usize>,
    key: u64,
}

/// Walks all that `roots` lead to, on up to `threads` threads.
pub fn walk<'a, P: Pass>(
    cx: &Context,
    pass: &P,
    roots: impl IntoIterator<Item = (Run, Offsets<'a>)>,
    threads: usize,
) -> Outcome {
    let mut tasks = Vec::new();
    for (number, (run, offsets)) in (0..).zip(roots) {
        tasks.extend(split(run, offsets, mix(0, number), JOB_VALUES));
    }
    let work = |_: &mut (), task: Task<'a>, more: &mut Vec<Task<'a>>| {
        let mut job = Job {
            pass,
            notes: pass.begin_job(task.key),
            key: task.key,
            deferred: Vec::new(),
            deferred_runs: 0,
            depth: 0,
            budget: BUDGET,
        };
        (task.run).enter(cx, &mut |run| {
            job.run(run, task.indices.clone(), task.offsets)
        })?;
        let mut deferred: Vec<Task<'a>> = job.deferred;
        more.append(&mut deferred);
        pass.end_job(task.key, job.notes);
        Ok(())
    };
    threads::run_jobs(threads, tasks, work).map(drop)
}

fn split(run: Run, offsets: Offsets<'_>, key: u64, step: usize) -> impl Iterator<Item = Task<'_>> {
    let count = run.values.count();
    (0..count).step_by(step).map(move |first| Task {
        run: run.clone(),
        offsets,
        indices: first..count.min(first + step),
        key: mix(key, first as u64),
    })
}

/// The part of a walk that one thread does in one go.
pub struct Job<'a, P: Pass> {
    pass: &'a P,
    pub notes: P::Notes,
    key: u64,
    deferred: Vec<Task<'static>>,
    /// How many runs with fields have been left to other jobs.
    deferred_runs: u64,
    depth: usize,
    budget: usize,
}

impl<P: Pass> Job<'_, P> {
    /// Walks a child that is at `offset` in the upload, now or in other jobs.
    pub fn child(&mut self, child: &ActiveRun<'_>, offset: usize) -> Outcome {
        let (values, offsets) = (&child.values, Offsets::From(offset));
        let count = values.count();
        if count == 0 || (!values.has_fields() && !P::SEES_PLAIN) {
            return Ok(());
        }
        if !values.has_fields() {
            let step = PLAIN_JOB_BYTES.div_ceil(values.shape().ty.size);
            match count <= step {
                true => self.pass.plain(values, 0..count, offset),
                false => self.deferred.extend(split(child.keep(), offsets, 0, step)),
            }
            return Ok(());
        }
        if self.depth == MAX_DEPTH || count > self.budget.min(INLINE_VALUES) {
            self.deferred_runs += 1;
            let key = mix(self.key, self.deferred_runs);
            (self.deferred).extend(split(child.keep(), offsets, key, JOB_VALUES));
            return Ok(());
        }
        self.budget -= count;
        self.depth += 1;
        let outcome = self.run(child, 0..count, offsets);
        self.depth -= 1;
        outcome
    }

    fn run(
        &mut self,
        run: &ActiveRun<'_>,
        mut indices: Range<usize>,
        offsets: Offsets<'_>,
    ) -> Outcome {
        let (pass, size) = (self.pass, run.values.shape().ty.size);
        let start = match offsets {
            Offsets::From(start) => start,
            Offsets::Each(all) => {
                return indices.try_for_each(|index| {
                    run.values.prefetch_after(index);
                    pass.value(self, run, index, all[index])
                });
            }
        };
        match run.rows() {
            Some(UNIFORM) => self.rows::<UNIFORM>(run, indices, start),
            Some(COUNTED) => self.rows::<COUNTED>(run, indices, start),
            Some(_) => self.rows::<VECTORS>(run, indices, start),
            None if !run.values.has_fields() && !run.values.is_pool() => {
                pass.plain(&run.values, indices, start);
                Ok(())
            }
            None => {
                indices.try_for_each(|index| pass.value(self, run, index, start + index * size))
            }
        }
    }

    #[inline(never)]
    fn rows<const KIND: u8>(
        &mut self,
        run: &ActiveRun<'_>,
        mut indices: Range<usize>,
        start: usize,
    ) -> Outcome {
        let (pass, mut counts, (element, is_writable)) =
            (self.pass, CountBuffer::new(), run.row_element());
        while !indices.is_empty() {
            let rows = Rows::<KIND>::new(run, indices.clone(), &mut counts)?;
            for index in rows.indices() {
                let slot = start + index * Rows::<KIND>::HEADER_BYTES;
                let field = |row| RowField {
                    row,
                    element,
                    kind: Rows::<KIND>::FIELD_KIND,
                    is_writable,
                    pointer: run.values.address() + index * Rows::<KIND>::HEADER_BYTES,
                    slot,
                    slot_bytes: Rows::<KIND>::HEADER_BYTES,
                };
                if !(rows.get(index)).is_some_and(|row| pass.row(&mut self.notes, field(row))) {
                    pass.value(self, run, index, slot)?;
                }
            }
            indices.start = rows.indices().end;
        }
        Ok(())
    }
}
