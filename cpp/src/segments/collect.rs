//! The first pass of an upload: finds the arrays of a host value, and checks its description.

use std::sync::Mutex;

use nestra_backend::error::Result;
use nestra_backend::lock;

use super::walk::{Job, Offsets, Pass, RowField, walk};
use crate::manifest::{Flags, Manifest, PageWriter, Recorder};
use crate::value::{ActiveRun, Context, Failed, Link, Outcome, Values};
use crate::walks::checks::{self, Mentions};
use crate::walks::discover::HostGraph;

/// The device memory for the scratch arrays of one job, which lie one behind the other.
#[derive(Clone, Copy, Default)]
pub struct ScratchArea {
    pub bytes: usize,
    pub align: usize,
    /// Whether one of the arrays holds pointers to others.
    pub has_pointers: bool,
}

impl ScratchArea {
    /// Adds `values` behind the earlier arrays, and gives their offset in the area.
    pub fn add(&mut self, values: &Values) -> usize {
        let element = values.element();
        let offsets = element.place(self.bytes, values.count());
        // A size that no device has must not overflow on its way to the error.
        self.bytes = offsets.end.min(isize::MAX as usize);
        self.align = self.align.max(element.align);
        self.has_pointers |= values.has_fields();
        offsets.start
    }
}

/// The arrays of the value, and the scratch area of each job that has one, sorted by the job's key.
pub fn collect(graph: &HostGraph<'_>) -> Result<(Manifest, Vec<(u64, ScratchArea)>)> {
    graph.attempt(|| {
        let pass = Collect {
            cx: graph.cx,
            knows_objects: graph.objects().is_some(),
            recorder: Recorder::default(),
            scratch: Mutex::default(),
        };
        let roots = graph.roots().into_iter().map(|run| (run, Offsets::From(0)));
        walk(graph.cx, &pass, roots, graph.cx.threads)?;
        let mut scratch = std::mem::take(&mut *lock(&pass.scratch));
        scratch.sort_unstable_by_key(|(key, _)| *key);
        Ok((pass.recorder.finish(), scratch))
    })
}

struct Collect<'a> {
    cx: &'a Context,
    knows_objects: bool,
    recorder: Recorder<'a>,
    scratch: Mutex<Vec<(u64, ScratchArea)>>,
}

impl Pass for Collect<'_> {
    type Notes = (PageWriter, ScratchArea);

    fn begin_job(&self, _: u64) -> Self::Notes {
        Self::Notes::default()
    }

    fn end_job(&self, key: u64, (page, scratch): Self::Notes) {
        self.recorder.add(key, page);
        if scratch.bytes > 0 {
            lock(&self.scratch).push((key, scratch));
        }
    }

    fn value(
        &self,
        job: &mut Job<'_, Self>,
        run: &ActiveRun<'_>,
        index: usize,
        _: usize,
    ) -> Outcome {
        if run.values.is_pool() {
            job.notes.0.add_object(&run.values, index);
        }
        if !run.values.has_fields() {
            return Ok(());
        }
        checks::note_description(self.cx, run.values.shape());
        let found = run.values.shape().ty.reflected();
        let mut mentions = Mentions::new(&found);
        run.walk(index, |field| {
            mentions.add(field)?;
            match field.link()? {
                Link::Child(child) => {
                    checks::check_target(field, &child.values)?;
                    job.notes.0.add_values(field.kind, &child.values);
                    job.notes.0.add_pointer(field, &child.values);
                    if child.values.is_scratch() && child.values.count() > 0 {
                        job.notes.1.add(&child.values);
                    }
                    job.child(&child, 0)
                }
                Link::Object(object) => {
                    self.cx.has_objects.raise();
                    self.knows_objects.then_some(()).ok_or(Failed)?;
                    checks::check_target(field, &object.values)
                }
                Link::Alias(address) => {
                    // An alias may point one past the end of its array.
                    self.cx.note_pointer(address);
                    self.cx.note_pointer(address - 1);
                    self.cx.has_aliases.raise();
                    Ok(())
                }
                Link::Null | Link::Nothing => Ok(()),
            }
        })?;
        mentions.check(run, index)
    }

    #[inline(always)]
    fn row(&self, (page, _): &mut Self::Notes, field: RowField) -> bool {
        let is_fine = checks::accepts_row(self.cx, field.element, field.row);
        if is_fine && field.row.bytes() > 0 {
            let flags = Flags::of_row(field.kind, field.is_writable);
            page.add(field.row.address(), field.row.bytes(), flags);
            page.pointers.add(field.pointer);
        }
        is_fine
    }
}
