//! The size pass over a host value, which also checks its description.

use std::ops::Range;

use nestra_engine::walk;

use super::passes::Pass;
use super::task::{RowType, Task, Walk};
use crate::shape::Reflected;
use crate::value::{ActiveRun, Failed, Field, Link, Outcome, Run};
use crate::value::{COUNTED, Counts, Row, Rows, UNIFORM, VECTORS};
use crate::walks::checks::{self, Mentions};

type Measure<'a, P> = walk::Measure<Task<'a, P>>;

/// Calls `measure` for the values of a `CHUNK` until that is full, or else for all those of a child.
/// The result is the index after the last value that was taken.
#[inline(always)]
fn each<'a, P: Pass, const CHUNK: bool>(
    range: Range<usize>,
    to: &mut Measure<'a, P>,
    mut measure: impl FnMut(usize, &mut Measure<'a, P>) -> Outcome,
) -> Outcome<usize> {
    if !CHUNK {
        for index in range.clone() {
            if to.will_retry() {
                break;
            }
            measure(index, to)?;
        }
        return Ok(range.end);
    }
    let mut outcome = Ok(());
    let end = to.values(range, |index, to| {
        if let Err(failed) = measure(index, to) {
            outcome = Err(failed);
        }
    });
    outcome.map(|()| end)
}

impl<'a, P: Pass> Walk<'a, P> {
    pub(super) fn measure_run<const CHUNK: bool>(
        &'a self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        match run.rows() {
            _ if !run.values.has_fields() => Ok(range.end),
            Some(UNIFORM) => self.measure_rows::<CHUNK, UNIFORM>(run, range, to),
            Some(COUNTED) => self.measure_rows::<CHUNK, COUNTED>(run, range, to),
            Some(_) => self.measure_rows::<CHUNK, VECTORS>(run, range, to),
            None => {
                checks::note_description(self.cx, run.values.shape());
                let (found, mut has_failed) = (run.values.shape().ty.reflected(), false);
                each::<P, CHUNK>(range, to, |index, to| {
                    run.values.prefetch_after(index);
                    // A chunk cannot be left early, and each further failure would cost an exception.
                    has_failed = has_failed || self.measure_value(run, index, &found, to).is_err();
                    (!has_failed).then_some(()).ok_or(Failed)
                })
            }
        }
    }

    #[inline(never)]
    fn measure_rows<const CHUNK: bool, const KIND: u8>(
        &'a self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        let (mut counts, (element, is_writable)) = (Counts::new(), run.row_element());
        let (cx, nothing) = (self.cx, &Reflected::default());
        let ty = &RowType {
            walk: self,
            element,
            is_writable,
        };
        let heap = cx.address_space.heap;
        let has_hidden_fields = !element.ty.reflected().hidden.is_empty();
        loop {
            let rows = Rows::<KIND>::new(run, range.clone(), &mut counts)?;
            if has_hidden_fields {
                // All rows have one type, so one of them shows what its hidden fields are.
                let mut usual = rows.indices().filter_map(|at| Some((at, rows.get(at)?)));
                let first = usual.find(|(_, row)| row.bytes() > 0);
                if let Some((index, _)) = first.filter(|it| !checks::accepts_row(cx, element, it.1))
                {
                    self.measure_value(run, index, nothing, to)?;
                }
            }
            // One index more, which adds nothing, shows whether a chunk ends with the batch. Otherwise
            // chunks would be cut elsewhere than for the same rows on the general path.
            let (start, end) = (range.start, rows.indices().end);
            let reached = each::<P, CHUNK>(start..range.end.min(end + 1), to, move |index, to| {
                let is_on_host = |row: &Row| {
                    KIND == VECTORS
                        || heap.contains(row.address())
                        || row.bytes() == 0
                        || cx.address_space.may_be_host_array(row.address())
                };
                if index >= end {
                    return Ok(());
                }
                let Some(row) = rows.get(index).filter(is_on_host) else {
                    return self.measure_value(run, index, nothing, to);
                };
                to.child(row.bytes(), Row::BYTE, move || ty.task(row), |_| {});
                Ok(())
            })?;
            if reached <= end {
                return Ok(reached);
            }
            range.start = end;
        }
    }

    #[inline(never)]
    fn measure_value(
        &'a self,
        run: &ActiveRun<'_>,
        index: usize,
        found: &Reflected,
        to: &mut Measure<'a, P>,
    ) -> Outcome {
        let mut mentions = Mentions::new(found);
        run.walk(index, |field| {
            mentions.add(field)?;
            let is_fine = |row: &Row| checks::accepts_row(self.cx, field.shape(), *row);
            let Some(row) = field.row().filter(is_fine) else {
                return self.measure_field(field, to);
            };
            let keep = || self.task(Run::by_type(row.values(field.shape(), field.is_writable())));
            to.child(row.bytes(), Row::BYTE, keep, |_| {});
            Ok(())
        })?;
        mentions.check(run, index)
    }

    #[inline(never)]
    fn measure_field(&'a self, field: &Field<'_>, to: &mut Measure<'a, P>) -> Outcome {
        match field.link()? {
            Link::Child(child) => {
                checks::check_target(field, &child.values)?;
                let (count, mut outcome) = (child.values.count(), Ok(0));
                let measure =
                    |to: &mut _| outcome = self.measure_run::<false>(&child, 0..count, to);
                to.child(
                    count,
                    child.values.element(),
                    || self.task(child.keep()),
                    measure,
                );
                outcome.map(drop)
            }
            Link::Object(object) => {
                self.cx.has_objects.raise();
                self.objects.ok_or(Failed)?;
                checks::check_target(field, &object.values)
            }
            Link::Alias(_) => {
                self.cx.has_aliases.raise();
                Err(Failed)
            }
            Link::Null | Link::Nothing => Ok(()),
        }
    }
}
