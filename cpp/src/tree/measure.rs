//! The size pass over a host value, which also checks its description.

use std::ops::Range;

use nestra_engine::walk;

use super::passes::Pass;
use super::routes::{Children, may_hold_counts};
use super::task::{RowType, Task, Walk};
use crate::shape::Reflected;
use crate::value::{ActiveRun, Failed, Field, Link, Outcome, Run};
use crate::value::{
    BATCH_ROWS, BatchBuffer, COUNTED, CountBuffer, GROUP, Pattern, Row, Rows, UNIFORM, VECTORS,
};
use crate::walks::checks::{self, Mentions};

type Measure<'a, P> = walk::Measure<Task<'a, P>>;

/// Calls `measure` for the values in `range`. With `CHUNK` they start a chunk, and the calls end
/// when that is full. Otherwise they are a child, and all are taken. The result is the index after
/// the last value that was taken.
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

/// Like [`each`] for the `batch` at the start of `range`, whose values `measure` gets by their
/// index and their place in the batch. The result is `None` if the walk goes on with the rest of
/// `range`.
#[inline(always)]
fn each_of_batch<'a, P: Pass, const CHUNK: bool>(
    batch: Range<usize>,
    range: &mut Range<usize>,
    to: &mut Measure<'a, P>,
    mut measure: impl FnMut(usize, usize, &mut Measure<'a, P>) -> Outcome,
) -> Outcome<Option<usize>> {
    // One index more, which adds nothing, shows whether a chunk ends with the batch. Otherwise
    // chunks would be cut elsewhere than for the same values on the general path.
    let Range { start, end } = batch;
    let reached = each::<P, CHUNK>(start..range.end.min(end + 1), to, move |index, to| {
        match index < end {
            true => measure(index, index - start, to),
            false => Ok(()),
        }
    })?;
    range.start = end;
    Ok((reached <= end).then_some(reached))
}

/// One job of the size pass.
pub(super) struct Measurer<'a, P> {
    pub walk: &'a Walk<'a, P>,
    pub children: Children,
    /// Set by the first failure, after which no more values are described. The engine's loop over a
    /// chunk cannot be left early, and each further failure would cost a C++ exception.
    pub has_failed: bool,
}

impl<'a, P: Pass> Measurer<'a, P> {
    pub fn measure_run<const CHUNK: bool>(
        &mut self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        match run.rows() {
            _ if !run.values.has_fields() => Ok(range.end),
            Some(UNIFORM) => self.measure_rows::<CHUNK, UNIFORM>(run, range, to),
            Some(COUNTED) => self.measure_rows::<CHUNK, COUNTED>(run, range, to),
            Some(_) => self.measure_rows::<CHUNK, VECTORS>(run, range, to),
            None if run.has_scratch_rows() => self.measure_scratch_rows::<CHUNK>(run, range, to),
            None => {
                checks::note_description(run.cx, run.values.shape());
                if let Some(pattern) = Pattern::of(run, &range)? {
                    return self.measure_structs::<CHUNK>(run, &pattern, range, to);
                }
                let (found, first) = (run.values.shape().ty.reflected(), range.start);
                each::<P, CHUNK>(range, to, |index, to| {
                    run.values.prefetch_after(index);
                    if checks::is_like_first(run, &found, first, index) {
                        return Ok(());
                    }
                    self.measure_value(run, index, &found, to)
                })
            }
        }
    }

    #[inline(never)]
    fn measure_scratch_rows<const CHUNK: bool>(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        let (walk, mut buffer) = (self.walk, CountBuffer::new());
        loop {
            let mut counts: &[_] =
                run.row_counts(range.start, range.len().min(BATCH_ROWS), &mut buffer)?;
            while run
                .scratch_group(counts)
                .is_some_and(|(_, total)| to.leaves(total))
            {
                (counts, range.start) = (&counts[GROUP..], range.start + GROUP);
            }
            let batch = range.start..range.start + counts.len();
            let reached = each_of_batch::<P, CHUNK>(batch, &mut range, to, |index, at, to| {
                let Some(row) = run.scratch_row(counts[at]) else {
                    return self.measure_value(run, index, &Reflected::default(), to);
                };
                to.child(
                    row.count(),
                    row.element(),
                    || walk.task(Run::by_type(row)),
                    |_| {},
                );
                Ok(())
            })?;
            if let Some(end) = reached {
                return Ok(end);
            }
        }
    }

    #[inline(never)]
    fn measure_structs<const CHUNK: bool>(
        &mut self,
        run: &ActiveRun<'_>,
        pattern: &Pattern,
        mut range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        let (walk, found, space) = (
            self.walk,
            run.values.shape().ty.reflected(),
            &run.cx.address_space,
        );
        let scanned = checks::hidden_words(found.hidden).map(|(_, offset)| offset);
        let scanned = Vec::from_iter(scanned.filter(|&offset| !pattern.mentions(offset)));
        let may_hide_pointer = |index: usize| {
            let value = run.values.get(index);
            value.is_some_and(|it| scanned.iter().any(|&at| space.is_plausible(it.word(at))))
        };
        let (mut buffer, width) = (BatchBuffer::new(), pattern.rows.len());
        // The first value takes the general path, whose checks then hold for all values of its
        // pattern.
        let mut rows: &[Row] = &[];
        loop {
            let mut usual = Row::count_on_host(rows, space) / width;
            if !scanned.is_empty() {
                usual = (0..usual)
                    .take_while(|at| !may_hide_pointer(range.start + at))
                    .count();
            }
            if usual > 0 && to.leaves(Row::total(&rows[..usual * width])) {
                range.start += usual;
                if range.is_empty() {
                    return Ok(range.end);
                }
                rows = match usual * width == rows.len() {
                    true => pattern.batch(run, range.clone(), &mut buffer),
                    false => &[],
                };
                continue;
            }
            let batch = range.start..range.start + (rows.len() / width).max(1);
            let reached = each_of_batch::<P, CHUNK>(batch, &mut range, to, |index, at, to| {
                if at >= usual {
                    return self.measure_value(run, index, &found, to);
                }
                for (row, field) in rows[at * width..].iter().zip(&pattern.rows[..]) {
                    let keep = || walk.row_task(*row, field.element, field.is_writable);
                    to.child(row.bytes(), Row::BYTE, keep, |_| {});
                }
                Ok(())
            })?;
            if let Some(end) = reached {
                return Ok(end);
            }
            rows = pattern.batch(run, range.clone(), &mut buffer);
        }
    }

    #[inline(never)]
    fn measure_rows<const CHUNK: bool, const KIND: u8>(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        to: &mut Measure<'a, P>,
    ) -> Outcome<usize> {
        let (mut counts, (element, is_writable)) = (CountBuffer::new(), run.row_element());
        let (cx, nothing) = (run.cx, &Reflected::default());
        let ty = &RowType {
            walk: self.walk,
            element,
            is_writable,
        };
        let is_on_host = |rows: &[Row]| {
            KIND == VECTORS || Row::count_on_host(rows, &cx.address_space) == rows.len()
        };
        loop {
            let rows = Rows::<KIND>::new(run, range.clone(), &mut counts)?;
            let Range { start, end } = rows.indices();
            if KIND == COUNTED
                && (rows.total_in(cx.address_space.heap)).is_some_and(|it| to.leaves(it))
            {
                range.start = end;
            }
            let reached = loop {
                while let Some(group) = rows.group(range.start)
                    && is_on_host(&group)
                    && to.leaves(Row::total(&group))
                {
                    range.start += GROUP;
                }
                let (this, group) = (&mut *self, range.start..end.min(range.start + GROUP));
                let reached =
                    each_of_batch::<P, CHUNK>(group, &mut range, to, move |index, _, to| {
                        let Some(row) = rows.get(index).filter(|row| is_on_host(&[*row])) else {
                            return this.measure_value(run, index, nothing, to);
                        };
                        to.child(row.bytes(), Row::BYTE, move || ty.task(row), |_| {});
                        Ok(())
                    })?;
                if reached.is_some() || range.start == end {
                    break reached;
                }
            };
            if !element.ty.reflected().hidden.is_empty() {
                let taken =
                    (start..reached.unwrap_or(end)).filter_map(|at| Some((at, rows.get(at)?)));
                if let Some(index) = checks::first_refused_row(cx, element, taken) {
                    self.measure_value(run, index, nothing, to)?;
                }
            }
            if let Some(end) = reached {
                return Ok(end);
            }
        }
    }

    #[inline(never)]
    fn measure_value(
        &mut self,
        run: &ActiveRun<'_>,
        index: usize,
        found: &Reflected,
        to: &mut Measure<'a, P>,
    ) -> Outcome {
        if self.has_failed {
            return Err(Failed);
        }
        let (walk, mut mentions) = (self.walk, Mentions::new(found));
        let is_table = run.values.shape().row_element.is_some();
        let described = run.walk(index, |field| {
            mentions.add(field)?;
            if walk.objects.is_some() && field.object().is_some() {
                return Ok(());
            }
            self.children.have_computed_count |= field.has_computed_count();
            let is_fine = |row: &Row| checks::accepts_row(run.cx, field.shape(), *row);
            let Some(row) = field.row().filter(is_fine) else {
                return self.measure_field(field, to);
            };
            self.children.may_hold_counts |= may_hold_counts(field.shape(), is_table);
            let keep = || walk.row_task(row, field.shape(), field.is_writable());
            to.child(row.bytes(), Row::BYTE, keep, |_| {});
            Ok(())
        });
        (described.and_then(|()| mentions.check(run, index)))
            .inspect_err(|_| self.has_failed = true)
    }

    #[inline(never)]
    fn measure_field(&mut self, field: &Field<'_>, to: &mut Measure<'a, P>) -> Outcome {
        match field.link()? {
            Link::Child(child) => {
                checks::check_target(field, &child.values)?;
                let (walk, values) = (self.walk, &child.values);
                self.children.need_checking |= values.has_fields() || values.may_be_read_only;
                self.children.may_hold_counts |=
                    !values.is_scratch() && may_hold_counts(values.shape(), values.is_row_of_table);
                let (count, mut outcome) = (values.count(), Ok(0));
                let measure =
                    |to: &mut _| outcome = self.measure_run::<false>(&child, 0..count, to);
                to.child(
                    count,
                    child.values.element(),
                    || walk.task(child.keep()),
                    measure,
                );
                outcome.map(drop)
            }
            Link::Object(object) => {
                self.walk.cx.has_objects.raise();
                self.walk.objects.ok_or(Failed)?;
                checks::check_target(field, &object.values)
            }
            Link::Alias(_) => {
                self.walk.cx.has_aliases.raise();
                Err(Failed)
            }
            Link::Null | Link::Nothing => Ok(()),
        }
    }
}
