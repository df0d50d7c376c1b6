//! Checks that a verified image is described exactly as the host value is.
//!
//! A count is any expression, so only `describe` can tell whether a kernel has changed one. Each
//! of its calls on the image is checked before the next is evaluated, which may rely on it.

use std::ops::Range;
use std::{ptr, slice};

use nestra_backend::error::ErrorKind;
use nestra_engine::threads;
use nestra_engine::walk::MAX_DEPTH;
use smallvec::SmallVec;

use crate::abi::{FieldKind, Form, Shape};
use crate::value::{COUNTED, Context, Counts, Failed, Field, Link, Live, Outcome, Rows, Run};

/// The most values in one job.
const JOB_VALUES: usize = 4096;

/// The host's run, the image's, and some of their values.
type Job = (Run, Run, Range<usize>);

/// `pairs` are the roots of the plan, on the host and in the image.
pub fn compare(cx: &Context, pairs: Vec<(Run, Run)>, threads: usize) -> Outcome {
    let mut jobs = Vec::new();
    for (host, image) in pairs
        .iter()
        .filter(|(host, _)| has_counts(host.values.shape))
    {
        split(host, image, &mut jobs);
    }
    let work = |_: &mut (), (host, image, range): Job, more: &mut Vec<Job>| {
        host.enter(cx, &mut |host| {
            image.enter(cx, &mut |image| run(host, image, range.clone(), 0, more))
        })
    };
    threads::run_jobs(threads, jobs, work).map(drop)
}

/// The lengths of vectors are pointers, and have been verified.
fn has_counts(shape: &Shape) -> bool {
    !matches!(shape.form, Form::Pod | Form::PodVector)
}

fn split(host: &Run, image: &Run, jobs: &mut Vec<Job>) {
    let count = host.values.count;
    let ranges = (0..count).step_by(JOB_VALUES);
    jobs.extend(ranges.map(|at| (host.clone(), image.clone(), at..count.min(at + JOB_VALUES))));
}

fn run(
    host: &Live<'_>,
    image: &Live<'_>,
    mut range: Range<usize>,
    depth: usize,
    more: &mut Vec<Job>,
) -> Outcome {
    let (mut ours, mut theirs) = (Counts::uninit(), Counts::uninit());
    while !range.is_empty() {
        let mut batch = range.clone();
        let mut same = false;
        if host.values.shape.form == Form::PodRow {
            let ours = Rows::<COUNTED>::new(host, range.clone(), &mut ours)?;
            let theirs = Rows::<COUNTED>::new(image, range.clone(), &mut theirs)?;
            (same, batch.end) = (ours.counts() == theirs.counts(), ours.end);
        }
        range.start = batch.end;
        if !same {
            batch.try_for_each(|index| value(host, image, index, depth, more))?;
        }
    }
    Ok(())
}

/// One call of `describe` on the host.
struct Expected {
    call: (FieldKind, usize, Option<*const Shape>),
    count: usize,
    child: Option<Run>,
}

fn call_of(field: &Field<'_>) -> (FieldKind, usize, Option<*const Shape>) {
    let shape = field.edge.shape.map(ptr::from_ref);
    (field.edge.kind, field.offset, shape)
}

fn value(
    host: &Live<'_>,
    image: &Live<'_>,
    index: usize,
    depth: usize,
    more: &mut Vec<Job>,
) -> Outcome {
    let mut calls = SmallVec::<[Expected; 4]>::new();
    host.walk(index, |field| {
        let (mut count, mut child) = (0, None);
        if let Link::Child(live) = field.link()? {
            count = live.values.count;
            let deeper = count > 0 && live.values.has_fields() && has_counts(live.values.shape);
            child = deeper.then(|| live.keep());
        }
        let call = call_of(field);
        calls.push(Expected { call, count, child });
        Ok(())
    })?;

    // Faults take their path from the host, where objects can be traced.
    let fail = |ordinal: usize, words: String| {
        let words = format!("{words}. `download()` follows such changes");
        let _ = host.walk(index, |field| match field.ordinal == ordinal {
            true => Err(field.fail(ErrorKind::InvalidData, words.clone())),
            false => Ok(()),
        });
        host.fail(index, ErrorKind::InvalidData, words)
    };
    let other_calls = |ordinal| -> Failed {
        let words = "its `describe` makes other calls for the value on the device";
        fail(ordinal, words.into())
    };
    let mut expected = calls.iter();
    image.walk(index, |field| {
        let same = expected.next().filter(|e| e.call == call_of(field));
        let Expected { count, child, .. } = same.ok_or_else(|| other_calls(field.ordinal))?;
        let start = || ptr::with_exposed_provenance_mut::<u8>(field.word(0));
        match field.edge.kind {
            FieldKind::Array | FieldKind::Scratch if field.edge.count != *count as i64 => {
                let now = field.edge.count;
                let words = format!("its count is {count} on the host, but {now} on the device");
                return Err(fail(field.ordinal, words));
            }
            FieldKind::String if *count > 0 => {
                // SAFETY: the verified pointer leads to as many bytes as the host's string has.
                let text = unsafe { slice::from_raw_parts(start(), *count) };
                if text.iter().position(|&byte| byte == 0) != Some(count - 1) {
                    let words = format!("its length is no longer {} on the device", count - 1);
                    return Err(fail(field.ordinal, words));
                }
            }
            _ => {}
        }
        let Some(ours) = child else { return Ok(()) };
        let theirs = field.child(start(), *count);
        if depth < MAX_DEPTH && *count <= JOB_VALUES {
            return ours.enter(host.cx, &mut |ours| {
                run(ours, &theirs, 0..*count, depth + 1, more)
            });
        }
        split(ours, &theirs.keep(), more);
        Ok(())
    })?;
    match expected.len() {
        0 => Ok(()),
        left => Err(other_calls(calls.len() - left)),
    }
}
