//! Checks that no struct has moved, on all threads and without a list of the structs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nestra_engine::format;
use nestra_engine::resident::OriginTags;
use nestra_engine::threads::run_jobs;

use crate::Result;
use crate::shape::walk::{Listing, Progressions};

/// One job compares this many tags in the mirror. A longer run is compared as it arrives from the device.
const JOB_TAGS: usize = 4096;

/// Whether `device` has the `expected` tags in the places of the structs of `listing`, and no others.
pub(super) fn has_tags(
    device: &OriginTags<'_>,
    listing: &Listing,
    expected: &Progressions<1>,
) -> Result<bool> {
    if listing.is_irregular {
        return Ok(false);
    }
    let (offsets, differs) = (listing.offsets(), AtomicBool::new(false));
    // The indices of the tags that are read from the mirror, in ranges that make one job each.
    let mut jobs: Vec<std::ops::Range<usize>> = Vec::new();
    for run in offsets.runs() {
        let ([offset], [stride]) = (
            run.first.map(|it| it as usize),
            run.step.map(|it| it as usize),
        );
        let compare = |first: usize, bytes: &[u8]| {
            let mut found = bytes.chunks_exact(stride);
            let wanted = expected.iter_from(run.index + first);
            if !wanted
                .take(found.len())
                .all(|[tag]| found.next().is_some_and(|it| format::word(it, 0) == tag))
            {
                differs.store(true, Relaxed);
            }
        };
        // A whole stride after the last tag may reach beyond the allocation.
        let is_streamed =
            run.count > JOB_TAGS && device.stream(offset, stride, run.count - 1, &compare)?;
        if differs.load(Relaxed) {
            return Ok(false);
        }
        let end = run.index + run.count;
        for start in (if is_streamed { end - 1 } else { run.index }..end).step_by(JOB_TAGS) {
            let end = end.min(start + JOB_TAGS);
            match jobs.last_mut() {
                Some(last) if last.end == start && last.len() < JOB_TAGS => last.end = end,
                _ => jobs.push(start..end),
            }
        }
    }
    let mirror = &device.mirror;
    let outcome = run_jobs(device.threads(), jobs, |(): &mut (), job, _| {
        let pairs = offsets
            .iter_from(job.start)
            .zip(expected.iter_from(job.start));
        let tag_at = |offset: usize| format::word(mirror.at(offset..offset + 8), 0);
        let is_same = pairs
            .take(job.len())
            .all(|([offset], [tag])| tag != 0 && tag_at(offset as usize) == tag);
        is_same.then_some(()).ok_or(())
    });
    mirror.check().map(|()| outcome.is_ok())
}
