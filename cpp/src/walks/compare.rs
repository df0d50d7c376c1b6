//! Checks that a copy from the device is described exactly as the host value is.
//!
//! A count is any expression, so only `describe` can tell whether a kernel has changed one. Each of
//! its calls on the copy is checked before the next is evaluated, which may rely on it.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use nestra_backend::error::ErrorKind;
use nestra_engine::threads;
use nestra_engine::walk::MAX_DEPTH;
use smallvec::SmallVec;

use super::reordering::{Reordering, Skipped, are_mostly_unique};
use crate::abi::{FieldKind, Form, Shape};
use crate::manifest::{SAMPLES, mix};
use crate::value::{ActiveRun, BATCH_ROWS, Context, CountBuffer, Failed, Field, Link, Outcome};
use crate::value::{BatchBuffer, Pattern, Row, Run, ValuePointer};

/// What is said of a pointer that `download_into` finds to differ from the upload's.
pub const POINTER_CHANGED: &str = "its pointer on the device is not the one that this host value would \
    get. If the host value has changed its shape since the upload, as by a vector of another size, other keys, another class, or a \
    string with another length or, if it is short, another capacity, `update` first. If a kernel has changed the pointer, `download()` follows it";

/// The most values in one job.
const JOB_VALUES: usize = 4096;

/// The host's run, the copy's, and some of their values.
type Job = (Run, Run, Range<usize>);

/// Compares each root of the host value with the same root of the copy.
///
/// # Safety
/// Wherever the host value has a pointer to some values, the copy has a pointer to as many.
pub unsafe fn compare(cx: &Context, roots: impl Iterator<Item = (Run, Run)>) -> Outcome {
    let mut jobs = Vec::new();
    for (host, copy) in roots.filter(|(host, _)| has_counts(host.values.shape())) {
        split(&host, &copy, &mut jobs);
    }
    let work = |skipped: &mut Reordering, (host, copy, indices): Job, more: &mut Vec<Job>| {
        host.enter(cx, &mut |host| {
            copy.enter(cx, &mut |copy| {
                runs(host, copy, indices.clone(), 0, (more, skipped))
            })
        })
    };
    Reordering::check(threads::run_jobs(cx.threads, jobs, work)?, cx)
}

/// The lengths of vectors are pointers, and have been verified as such.
fn has_counts(shape: &Shape) -> bool {
    !matches!(shape.form, Form::Plain | Form::PlainVector)
}

fn split(host: &Run, copy: &Run, jobs: &mut Vec<Job>) {
    let count = host.values.count();
    let starts = (0..count).step_by(JOB_VALUES);
    jobs.extend(starts.map(|at| (host.clone(), copy.clone(), at..count.min(at + JOB_VALUES))));
}

fn runs(
    host: &ActiveRun<'_>,
    copy: &ActiveRun<'_>,
    mut indices: Range<usize>,
    depth: usize,
    (more, skipped): (&mut Vec<Job>, &mut Reordering),
) -> Outcome {
    let (mut on_host, mut in_copy) = (CountBuffer::new(), CountBuffer::new());
    let pattern =
        Pattern::of(host, &indices)?.filter(|it| !may_hide_reordering(it, host, &indices));
    while !indices.is_empty() {
        let (mut batch, mut is_same) = (indices.clone(), false);
        if let Some(pattern) = &pattern {
            let alike = count_alike(pattern, host, copy, indices.clone());
            (batch.end, is_same) = (batch.start + alike.max(1), alike > 0);
        }
        if host.values.shape().form == Form::PlainRow {
            let n = batch.len().min(BATCH_ROWS);
            let counts = host.row_counts(batch.start, n, &mut on_host)?;
            is_same = counts == copy.row_counts(batch.start, n, &mut in_copy)?;
            batch.end = batch.start + counts.len();
        }
        indices.start = batch.end;
        if !is_same {
            batch.try_for_each(|index| values(host, copy, index, depth, (more, skipped)))?;
        }
    }
    Ok(())
}

/// Whether the structs have skipped members and mostly share their rows, as the first of them show.
/// A batch compares only the rows, which then do not show that the structs have moved.
#[inline(never)]
fn may_hide_reordering(pattern: &Pattern, host: &ActiveRun<'_>, indices: &Range<usize>) -> bool {
    if pattern.others.iter().all(|it| it.0 != FieldKind::Skip) {
        return false;
    }
    let (first, buffer) = (
        indices.start..indices.end.min(indices.start + SAMPLES),
        &mut BatchBuffer::new(),
    );
    let structs = pattern
        .batch(host, first, buffer)
        .chunks(pattern.rows.len());
    let key = |rows: &[Row]| {
        rows.iter()
            .fold(0, |key, row| mix(key, row.address() as u64))
    };
    !are_mostly_unique(structs.map(key).collect())
}

/// How many values from the start of `indices` are known to have the same rows in both runs.
#[inline(never)]
fn count_alike(
    pattern: &Pattern,
    host: &ActiveRun<'_>,
    copy: &ActiveRun<'_>,
    indices: Range<usize>,
) -> usize {
    let (first, buffer) = (indices.start, &mut BatchBuffer::new());
    pattern.count_alike(copy, first, pattern.batch(host, indices, buffer))
}

/// One call of `describe` on the host value.
struct Expected {
    call: (FieldKind, usize, Option<*const Shape>),
    count: usize,
    child: Option<Run>,
}

fn call_of(field: &Field<'_>) -> (FieldKind, usize, Option<*const Shape>) {
    (field.kind, field.offset, field.target.map(ptr::from_ref))
}

fn values(
    host: &ActiveRun<'_>,
    copy: &ActiveRun<'_>,
    index: usize,
    depth: usize,
    (more, skipped): (&mut Vec<Job>, &mut Reordering),
) -> Outcome {
    let mut calls = SmallVec::<[Expected; 4]>::new();
    let (mut holes, mut members) = (SmallVec::<[Range<usize>; 8]>::new(), Skipped::default());
    host.walk(index, |field| {
        holes.extend(field.stays_on_host().then(|| field.offsets()));
        members.add(field);
        let (mut count, mut child) = (0, None);
        if field.object().is_none()
            && let Link::Child(run) = field.link()?
        {
            count = run.values.count();
            if count > 0 {
                members.add_array(run.values.address());
            }
            let is_deeper = count > 0 && run.values.has_fields() && has_counts(field.shape());
            child = is_deeper.then(|| run.keep());
        }
        let call = call_of(field);
        calls.push(Expected { call, count, child });
        Ok(())
    })?;

    if members.any()
        && let (Some(on_host), Some(in_copy)) = (host.values.get(index), copy.values.get(index))
    {
        skipped.add(host.values.shape(), [on_host, in_copy], &holes, members);
    }

    // Failures take their path from the host value, in which the way to an object can be found.
    let fail = |ordinal: usize, reason: String| {
        let reason = format!("{reason}. `download()` follows such changes");
        let _ = host.walk(index, |field| match field.ordinal == ordinal {
            true => Err(field.fail(ErrorKind::InvalidData, reason.clone())),
            false => Ok(()),
        });
        host.fail(index, ErrorKind::InvalidData, reason)
    };
    let other_calls = |ordinal| -> Failed {
        let reason = "its `describe` makes other calls for the value on the device";
        fail(ordinal, reason.into())
    };
    let mut expected = calls.iter();
    copy.walk(index, |field| {
        let same = expected.next().filter(|it| it.call == call_of(field));
        let Expected { count, child, .. } = same.ok_or_else(|| other_calls(field.ordinal))?;
        // SAFETY: the host value makes the same call, so `compare`'s caller vouches for the
        // pointer.
        let target = || field.child(unsafe { ValuePointer::new(field.start()) }, *count);
        match field.kind {
            kind if kind.is_counted() && field.count != *count as i64 => {
                let now = field.count;
                let reason = format!("its count is {count} on the host, but {now} on the device");
                return Err(fail(field.ordinal, reason));
            }
            FieldKind::String if *count > 0 => {
                let text = target().values.slice(0..*count);
                if text.and_then(|text| text.find_nul()) != Some(count - 1) {
                    let reason = format!("its length is no longer {} on the device", count - 1);
                    return Err(fail(field.ordinal, reason));
                }
            }
            _ => {}
        }
        let Some(on_host) = child else { return Ok(()) };
        let in_copy = target();
        if depth < MAX_DEPTH && *count <= JOB_VALUES {
            return on_host.enter(host.cx, &mut |on_host| {
                runs(on_host, &in_copy, 0..*count, depth + 1, (more, skipped))
            });
        }
        split(on_host, &in_copy.keep(), more);
        Ok(())
    })?;
    match expected.len() {
        0 => Ok(()),
        left => Err(other_calls(calls.len() - left)),
    }
}
