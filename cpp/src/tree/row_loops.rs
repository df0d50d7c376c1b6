//! The loops of a [`Packer`] over rows, and over structs that hold rows.
//!
//! Each places a row exactly as the general walk would, and leaves to that whatever is unusual.

use std::ops::Range;
use std::ptr;

use nestra_engine::walk::memory::{AHEAD, prefetch_ahead, prefetch_child, prefetch_rows};

use super::pack::{Pack, Packer};
use super::passes::{Group, Pass, Target};
use super::refusal::Refusal;
use super::task::RowType;
use crate::abi::FieldKind;
use crate::manifest::Flags;
use crate::shape::{ALIGN, VECTOR_BYTES, WORD};
use crate::value::{ActiveRun, Failed, Outcome, Run};
use crate::value::{BATCH_ROWS, BatchBuffer, Pattern, RowField};
use crate::value::{CountBuffer, GROUP, Row, Rows, VECTORS};

impl<'a, P: Pass> Packer<'a, P> {
    /// Walks a table of rows.
    #[inline(never)]
    pub fn rows<const KIND: u8>(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (mut counts, (element, is_writable)) = (CountBuffer::new(), run.row_element());
        let ty = &RowType {
            walk: self.walk,
            element,
            is_writable,
        };
        let flags = Flags::of_row(Rows::<KIND>::FIELD_KIND, is_writable);
        let (first, header_bytes) = (range.start, Rows::<KIND>::HEADER_BYTES);
        let table = |index| (run.values.address() + index * header_bytes, header_bytes);
        let moves = P::MOVES && Self::is_backed(to);
        let mut is_cold = moves;
        while !range.is_empty() {
            let rows = Rows::<KIND>::new(run, range.clone(), &mut counts)?;
            if std::mem::take(&mut is_cold) {
                (first..first + AHEAD)
                    .step_by(GROUP)
                    .for_each(|it| rows.prefetch_group(it));
            }
            // The rows are recorded afterwards, in a loop of their own, which leaves this one its
            // registers.
            let mut recorded = range.start;
            let mut index = range.start;
            while index < rows.indices().end {
                let headers = &mut out[(index - first) * header_bytes..];
                if let Some(group) = rows.group(index) {
                    if moves {
                        rows.prefetch_group(index + AHEAD);
                    }
                    let placed = match KIND {
                        VECTORS => self.group::<VECTOR_BYTES>(
                            (&group, is_writable),
                            (headers, VECTOR_BYTES),
                            to,
                        ),
                        _ => self.group::<WORD>((&group, is_writable), (headers, WORD), to),
                    };
                    if placed.map_err(|(at, it)| it.fail(run, index + at))? {
                        index += GROUP;
                        continue;
                    }
                }
                let header = &mut headers[..header_bytes];
                let Some(row) = rows.get(index) else {
                    self.record(rows.places(recorded..index), table(recorded), flags);
                    recorded = index + 1;
                    self.value(run, index, header, to)?;
                    index += 1;
                    continue;
                };
                self.row(row, move || ty.task(row), is_writable, header, to)
                    .map_err(|it| it.fail(run, index))?;
                index += 1;
            }
            range.start = rows.indices().end;
            self.record(rows.places(recorded..range.start), table(recorded), flags);
        }
        Ok(())
    }

    /// Walks a table of rows that exist only on the device.
    #[inline(never)]
    pub fn scratch_rows(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (walk, mut buffer, mut pointers) =
            (self.walk, CountBuffer::new(), out.chunks_exact_mut(WORD));
        let flags = Flags::of_row(FieldKind::Array, run.row_element().1);
        let point = |this: &mut Self, index, pointer: Option<&mut [u8]>, address, bytes| {
            let target = Target {
                address,
                ..Target::default()
            };
            if !this.expects(0, bytes) {
                return Err(Refusal::CountsChanged.fail(run, index));
            }
            let is_same = walk.pass.pointer(pointer.ok_or(Failed)?, target);
            is_same
                .then_some(())
                .ok_or_else(|| Refusal::PointerChanged.fail(run, index))
        };
        while !range.is_empty() {
            let mut counts: &[_] =
                run.row_counts(range.start, range.len().min(BATCH_ROWS), &mut buffer)?;
            // Zeros that the device makes, or that stay there, need no more than their addresses.
            while !to.is_backed()
                && let Some((sizes, total)) = run.scratch_group(counts)
                && let Some((mut address, _)) = to.leaves(total, ALIGN)
            {
                if P::RECORDS {
                    (self.page).add_rows(sizes.into_iter().map(|bytes| (0, bytes)), flags);
                }
                for (bytes, index) in sizes.into_iter().zip(&mut range) {
                    point(self, index, pointers.next(), address, bytes)?;
                    address += bytes.next_multiple_of(ALIGN) as u64;
                }
                counts = &counts[GROUP..];
            }
            for (&count, index) in counts.iter().zip(&mut range) {
                let Some(row) = run.scratch_row(count) else {
                    self.value(run, index, pointers.next().ok_or(Failed)?, to)?;
                    continue;
                };
                if P::RECORDS {
                    self.page.add_values(FieldKind::Array, &row);
                }
                let (element, bytes, is_backed) = (row.element(), row.bytes(), to.is_backed());
                let address = match to.leaves(bytes, element.align) {
                    Some((address, out)) => {
                        if is_backed {
                            walk.pass.plain(&row, 0..count, out);
                        }
                        address
                    }
                    // The row is empty, or is placed separately.
                    None => to.child(count, element, || walk.task(Run::by_type(row)), |_, _| {}),
                };
                point(self, index, pointers.next(), address, bytes)?;
            }
        }
        Ok(())
    }

    /// Walks structs that hold rows, a batch at a time.
    #[inline(never)]
    pub fn structs(
        &mut self,
        run: &ActiveRun<'_>,
        pattern: &Pattern,
        mut range: Range<usize>,
        mut out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (size, mut buffer) = (run.values.shape().ty.size, BatchBuffer::new());
        while !range.is_empty() {
            let rows = pattern.batch_again(run, range.clone(), &mut buffer);
            let (count, bytes) = ((rows.len() / pattern.rows.len()).max(1), &mut out);
            let bytes = bytes.split_off_mut(..count * size).ok_or(Failed)?;
            match rows.is_empty() {
                true => self.value(run, range.start, bytes, to)?,
                false => self.batch(run, range.start, (pattern, rows), bytes, to)?,
            }
            to.flush_deferred();
            range.start += count;
        }
        Ok(())
    }

    /// Walks the values from `first` on that have the `rows` of one batch.
    #[inline(always)]
    fn batch(
        &mut self,
        run: &ActiveRun<'_>,
        first: usize,
        (pattern, rows): (&Pattern, &[Row]),
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (walk, size, fields) = (self.walk, run.values.shape().ty.size, &pattern.rows[..]);
        let host = run
            .values
            .slice(first..first + rows.len() / fields.len())
            .ok_or(Failed)?;
        let moves = P::MOVES && Self::is_backed(to);
        let place_of = |row: &Row| (ptr::without_provenance(row.address()), row.bytes());
        if moves {
            prefetch_rows(&rows[..AHEAD.min(rows.len())], place_of);
        }
        walk.pass.begin(Some(host), out);
        let mut done = 0;
        if let [field] = fields {
            for group in rows.as_chunks().0 {
                prefetch_ahead(
                    ptr::without_provenance(host.address() + host.len() + done * size),
                    GROUP * size,
                );
                if let Some(later) = rows
                    .get(done + AHEAD..done + AHEAD + GROUP)
                    .filter(|_| moves)
                {
                    prefetch_rows(later, place_of);
                }
                let (group, fields) = (
                    (group, field.is_writable),
                    (&mut out[done * size + field.offsets.start..], size),
                );
                let placed = match field.kind {
                    FieldKind::Vector => self.group::<VECTOR_BYTES>(group, fields, to),
                    _ => self.group::<WORD>(group, fields, to),
                };
                if !placed
                    .map_err(|(at, it)| it.fail_at(run, first + done + at, field.offsets.start))?
                {
                    break;
                }
                done += GROUP;
            }
        }
        let (values, width) = (out[done * size..].chunks_exact_mut(size), fields.len());
        let mut later = rows
            .get(done * width + AHEAD..)
            .filter(|_| moves)
            .unwrap_or_default()
            .iter();
        for (index, (value, rows)) in
            (first + done..).zip(values.zip(rows[done * width..].chunks_exact(width)))
        {
            for (field, &row) in fields.iter().zip(rows) {
                if let Some((start, bytes)) = later.next().map(place_of) {
                    prefetch_child(start, bytes);
                }
                let keep = move || walk.row_task(row, field.element, field.is_writable);
                let placed = self.row(
                    row,
                    keep,
                    field.is_writable,
                    &mut value[field.offsets.clone()],
                    to,
                );
                placed.map_err(|it| it.fail_at(run, index, field.offsets.start))?;
            }
        }
        for (kind, offsets) in &pattern.others {
            for (index, at) in (first..).zip((0..out.len()).step_by(size)) {
                let part = at + offsets.start..at + offsets.end;
                if !walk
                    .pass
                    .other(*kind, host.part(part.clone()), &mut out[part])
                {
                    return Err(Refusal::PointerChanged.fail_at(run, index, offsets.start));
                }
            }
        }
        let flags = |field: &RowField| Flags::of_row(field.kind, field.is_writable);
        let place = |row: &Row| (row.address(), row.bytes());
        let pointer =
            |at: usize, field: &RowField| host.address() + at * size + field.offsets.start;
        if let [field] = fields {
            self.record(
                rows.iter().map(place),
                (pointer(0, field), size),
                flags(field),
            );
        } else if P::RECORDS {
            let is_uniform = fields.iter().all(|it| flags(it) == flags(&fields[0]));
            if is_uniform {
                self.page
                    .add_rows(rows.iter().map(place), flags(&fields[0]));
            }
            for (at, rows) in rows.chunks_exact(width).enumerate() {
                for (row, field) in rows.iter().zip(fields) {
                    if !is_uniform {
                        self.record_one(*row, pointer(at, field), flags(field));
                    } else if P::RECORDS_POINTERS && row.bytes() > 0 {
                        self.page.pointers.add(pointer(at, field));
                    }
                }
            }
        }
        walk.pass.end_batch(&run.values, host, out, pattern);
        Ok(())
    }

    /// Records `rows`, whose pointers are a `table` with this host address and this stride.
    #[inline(always)]
    fn record(
        &mut self,
        rows: impl ExactSizeIterator<Item = (usize, usize)>,
        table: (usize, usize),
        flags: Flags,
    ) {
        if P::RECORDS_POINTERS {
            self.page.add_table(rows, table, flags);
        } else if P::RECORDS {
            self.page.add_rows(rows, flags);
        }
    }

    /// Does for each of `rows` what [`row`](Self::row) does, or returns false and does nothing.
    /// `fields` starts with the pointer or the vector of the first row, which has `BYTES`, and the
    /// others follow at this `stride`. An error has the number of its row.
    #[inline(always)]
    fn group<const BYTES: usize>(
        &mut self,
        (rows, is_writable): (&[Row; GROUP], bool),
        (fields, stride): (&mut [u8], usize),
        to: &mut Pack<'_, 'a, P>,
    ) -> Result<bool, (usize, Refusal)> {
        let (pass, is_backed) = (&self.walk.pass, Self::is_backed(to));
        let Some((address, out)) = to.leaves(Row::total(rows), ALIGN) else {
            return Ok(false);
        };
        if let Some(expected) = self.expected.as_mut().filter(|_| P::IS_GUARDED)
            && let Some(at) = expected.first_unexpected(rows)
        {
            return Err((at, Refusal::CountsChanged));
        }
        let changed = pass.group(Group::<BYTES> {
            rows,
            is_writable,
            address,
            out,
            is_backed,
            fields,
            stride,
        });
        changed.map_or(Ok(true), |at| Err((at, Refusal::PointerChanged)))
    }
}
