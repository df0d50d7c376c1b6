//! Turns an image into a host value, in place, by following its pointers as they are now.
//!
//! A count may read what earlier calls have described, so a child is followed before `describe`
//! goes on. Only a child of the same shape as one of its owners waits, which bounds the recursion
//! by the types. A pointer that already leads into the image has been followed; that ends cycles.

use std::mem::take;
use std::ops::Range;
use std::{ptr, slice};

use nestra_backend::error::ErrorKind;
use nestra_engine::threads;
use nestra_engine::walk::memory::prefetch_child;

use crate::abi::{FieldKind, Shape};
use crate::download::Snapshot;
use crate::value::{Context, Field, Live, Outcome, Run};

const BAD: ErrorKind = ErrorKind::InvalidData;

/// The most values of one run, and the most waiting runs, in one job.
const JOB_VALUES: usize = 4096;
const JOB_RUNS: usize = 128;

/// The shapes of the runs that are being followed, innermost first.
struct Owners<'a>(&'static Shape, Option<&'a Owners<'a>>);

impl Owners<'_> {
    fn have(&self, shape: &Shape) -> bool {
        std::iter::successors(Some(self), |owners| owners.1).any(|o| ptr::eq(o.0, shape))
    }
}

struct Follow<'a> {
    snapshot: &'a Snapshot<'a>,
    threads: usize,
}

pub fn follow(cx: &Context, snapshot: &Snapshot<'_>, root: Run, threads: usize) -> Outcome {
    let follow = Follow { snapshot, threads };
    let work = |_: &mut (), mut waiting: Vec<Run>, more: &mut Vec<_>| {
        let mut next = Vec::new();
        while (1..=JOB_RUNS).contains(&waiting.len()) {
            for run in waiting.drain(..) {
                run.enter(cx, &mut |live| follow.run(live, None, &mut next))?;
            }
            std::mem::swap(&mut waiting, &mut next);
        }
        let mut waiting = take(&mut waiting).into_iter();
        while waiting.len() > 0 {
            more.push(waiting.by_ref().take(JOB_RUNS / 2).collect());
        }
        Ok(())
    };
    threads::run_jobs(threads, vec![vec![root]], work).map(drop)
}

impl Follow<'_> {
    fn run(&self, live: &Live<'_>, owners: Option<&Owners<'_>>, later: &mut Vec<Run>) -> Outcome {
        let (owners, count) = (Owners(live.values.shape, owners), live.values.count);
        let part = |later: &mut Vec<Run>, mut range: Range<usize>| {
            range.try_for_each(|index| live.walk(index, |field| self.field(field, &owners, later)))
        };
        if !live.values.has_fields() {
            return Ok(());
        } else if count <= JOB_VALUES {
            return part(later, 0..count);
        }
        let starts = (0..count).step_by(JOB_VALUES).collect();
        let notes = threads::run_jobs(self.threads, starts, |later, at: usize, _| {
            part(later, at..count.min(at + JOB_VALUES))
        })?;
        later.extend(notes.into_iter().flatten());
        Ok(())
    }

    fn field(&self, field: &Field<'_>, owners: &Owners<'_>, later: &mut Vec<Run>) -> Outcome {
        let kind = field.edge.kind;
        if matches!(kind, FieldKind::Keep | FieldKind::Skip | FieldKind::Opaque) {
            return Ok(());
        }
        let (address, of) = (field.word(0), field.shape().ty);
        let found = self.snapshot.resolve(address);
        let count = match kind {
            FieldKind::Array | FieldKind::Scratch => field.count(BAD)?,
            FieldKind::Vector => self.length(field, found.as_ref())?,
            _ => usize::from(address != 0),
        };
        let Some(rest) = found else {
            if count == 0 {
                set(field, 0, 0);
                return Ok(());
            }
            let words = match address {
                0 => format!("it is null, but its count is {count}"),
                _ => format!("its pointer {address:#x} leads outside the upload"),
            };
            return Err(field.fail(BAD, words));
        };
        let start = ptr::with_exposed_provenance_mut::<u8>(rest.start);
        let bytes = if kind == FieldKind::Alias {
            0
        } else {
            count * of.size
        };
        if bytes > rest.len() {
            let words = format!("its {count} elements at {address:#x} reach outside the upload");
            return Err(field.fail(BAD, words));
        } else if bytes > 0 && !rest.start.is_multiple_of(of.align) {
            let words = format!("its pointer {address:#x} is not aligned to {}", of.align);
            return Err(field.fail(BAD, words));
        }
        // SAFETY: the snapshot has these bytes.
        let text = || unsafe { slice::from_raw_parts(start, rest.len()) };
        if kind == FieldKind::String && !text().contains(&0) {
            return Err(field.fail(BAD, "its string has no end inside the upload".into()));
        }
        set(field, rest.start, bytes);
        if let Some(blocks) = self.snapshot.blocks.filter(|_| bytes > 0) {
            blocks.own(rest.start);
        }

        let child = field.child(start, count);
        if rest.start == address || bytes == 0 || !child.values.has_fields() {
            Ok(())
        } else if owners.have(child.values.shape) {
            prefetch_child(start, bytes);
            later.push(child.keep());
            Ok(())
        } else {
            self.run(&child, Some(owners), later)
        }
    }

    /// The length of a vector that starts at `found`. Another thread may have moved either end.
    fn length(&self, field: &Field<'_>, found: Option<&Range<usize>>) -> Outcome<usize> {
        let (start, end, size) = (field.word(0), field.word(1), field.shape().ty.size);
        let moved = found.zip(self.snapshot.resolve(end));
        let bytes = match moved {
            Some((start, end)) => end.start.checked_sub(start.start),
            None => end.checked_sub(start),
        };
        let whole = bytes.filter(|bytes| bytes.is_multiple_of(size));
        whole.map(|bytes| bytes / size).ok_or_else(|| {
            let words = format!("{start:#x} and {end:#x} are not the two ends of a vector");
            field.fail(BAD, words)
        })
    }
}

/// Makes a pointer, or a vector of `bytes`, lead to `start`.
fn set(field: &Field<'_>, start: usize, bytes: usize) {
    let words = [start, start + bytes, start + bytes];
    for (number, word) in words.into_iter().take(field.edge.bytes / 8).enumerate() {
        if field.word(number) != word {
            // SAFETY: the field is in the snapshot, and has this word. Threads that meet at a
            // shared object write the same aligned words, and accept either value of each.
            unsafe {
                field
                    .edge
                    .field
                    .cast::<usize>()
                    .add(number)
                    .write_unaligned(word)
            };
        }
    }
}
