//! The two fast paths of a survey: long tables of rows, and batches of structs that hold rows.

use std::ops::Range;

use super::{Purpose, Walk};
use crate::abi::{FieldKind, Form, Type};
use crate::image::{Counts, Pointer, PointerKind, RowPointers, Scan, Table};
use crate::value::{self, ActiveRun, BATCH_ROWS, BatchBuffer, Failed, Outcome, Pattern};
use crate::walks::swizzle::swizzle_batch;

impl Walk<'_> {
    /// Checks a long table of rows of `element`s at `offsets`, and notes where its rows lie.
    pub(super) fn table(
        &mut self,
        run: &ActiveRun<'_>,
        offsets: Range<usize>,
        element: &'static Type,
        is_counted: bool,
    ) -> Outcome {
        let (mirror, shape, rows) = (self.mirror, run.values.shape(), run.values.count());
        // SAFETY: only this thread walks, and the `describe` that has led here waits.
        unsafe { mirror.add_table(offsets.clone(), shape.ty.size) };
        self.types.insert(element, element);
        let mut table = Table {
            address: mirror.device(run.values.address()).ok_or(Failed)?,
            rows,
            element,
            counts: (shape.form == Form::PlainRow).then(Counts::default),
            scan: Scan::default(),
        };
        if self.survey.purpose != Purpose::Relocate {
            let mut buffer = value::CountBuffer::new();
            while let Some(counts) = table.counts.as_mut().filter(|it| it.len() < rows) {
                let first = counts.len();
                for &mut count in
                    run.row_counts(first, BATCH_ROWS.min(rows - first), &mut buffer)?
                {
                    counts.push(count);
                    if is_counted && !self.is_check() {
                        self.level(run.values.depth).push(count);
                    }
                }
            }
            table.scan = self.scan(run, &table)?;
        }
        if self.is_check() {
            // A transcript is recorded from this mirror, which asks whether both ends of an array
            // can be read.
            let ends = [offsets.start, offsets.end - 1];
            return ends
                .iter()
                .all(|&it| mirror.fetch(it..it + 1))
                .then_some(())
                .ok_or(Failed);
        }
        // Rows lead to no further tables, so a table never waits in the queue, and its own array is
        // the last one.
        let (array, number) = (self.contents.arrays.len() - 1, self.contents.tables.len());
        self.add_field(
            run.values.address(),
            PointerKind::Table,
            array as u64,
            number,
        );
        self.contents.tables.push(table);
        Ok(())
    }

    fn scan(&mut self, run: &ActiveRun<'_>, table: &Table) -> Outcome<Scan> {
        let (is_check, has_segments) = (self.is_check(), self.survey.has_segments);
        let (mut scan, mut index, mut arrays) = (Scan::default(), 0, 0);
        let read = table.read(&self.mirror.map, (0, is_check), |row| {
            (index, arrays) = (index + 1, arrays + usize::from(row.start != 0));
            if !is_check {
                scan.add(table, row, has_segments, false);
            }
            Ok(())
        });
        self.contents.array_count += arrays;
        read.map(|()| scan)
            .map_err(|cause| run.fail(index, cause.kind(), cause.to_string()))
    }

    /// Does what [`values`](Self::values) would, for the structs from the start of `indices` that
    /// follow the `pattern` and have their rows in the window. Returns their number.
    pub(super) fn batch(
        &mut self,
        run: &ActiveRun<'_>,
        pattern: &Pattern,
        indices: Range<usize>,
    ) -> Outcome<usize> {
        let (window, stride) = (self.window, run.values.shape().ty.size);
        let first = run.values.get(indices.start).ok_or(Failed)?.address();
        let first = self.mirror.device(first).ok_or(Failed)?;
        let buffer = &mut BatchBuffer::new();
        let rows = swizzle_batch(run, pattern, indices, window, buffer);
        let count = rows.len() / pattern.rows.len();
        if self.survey.purpose == Purpose::Relocate {
            let slots = pattern.rows.iter().map(|field| RowPointers {
                slot: first + field.offsets.start as u64,
                bytes: field.offsets.len(),
                stride,
                count,
            });
            self.contents
                .row_pointers
                .extend(slots.filter(|_| count > 0));
            return Ok(count);
        }
        self.contents.array_count += rows.iter().filter(|row| row.address() != 0).count();
        if self.is_check() {
            return Ok(count);
        }
        for (value, rows) in (first..)
            .step_by(stride)
            .zip(rows.chunks(pattern.rows.len()))
        {
            for (row, field) in rows.iter().zip(&pattern.rows) {
                let target = window.device(row.address()).unwrap_or(0) as u64;
                if row.bytes() > 0 {
                    self.add_array(target, row.bytes(), field.element.ty);
                }
                let (kind, number) = match (field.kind, row.bytes()) {
                    (FieldKind::Vector, bytes) => (PointerKind::Vector, bytes),
                    (_, 0) => (PointerKind::Empty, 0),
                    _ => (PointerKind::Array, 0),
                };
                self.contents.pointers.push(Pointer {
                    slot: value + field.offsets.start as u64,
                    kind,
                    target,
                    number,
                });
            }
        }
        Ok(count)
    }
}
