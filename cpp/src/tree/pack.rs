//! Walks a host value beside the bytes that the plan gives it. A [`Pass`] says what to do there.

use std::ops::Range;
use std::ptr;

use nestra_engine::walk;
use nestra_engine::walk::memory::{AHEAD, prefetch_ahead, prefetch_child, prefetch_rows};
use smallvec::SmallVec;

use super::passes::{Group, Pass, Target};
use super::refusal::Refusal;
use super::task::{RowType, Task, Walk};
use crate::abi::FieldKind;
use crate::manifest::{Flags, PageReader, PageWriter};
use crate::shape::{ALIGN, ShapeKey, WORD};
use crate::value::{ActiveRun, Failed, Field, Link, Outcome, Run};
use crate::value::{BATCH_ROWS, BatchBuffer, Pattern, RowField};
use crate::value::{COUNTED, Counts, GROUP, Row, Rows, UNIFORM, VECTORS};

pub(super) type Pack<'o, 'a, P> = walk::Pack<'o, Task<'a, P>>;

/// The size of a `std::vector`.
const VECTOR: usize = 3 * WORD;

/// One job of a walk.
pub(super) struct Packer<'a, P> {
    pub walk: &'a Walk<'a, P>,
    pub page: PageWriter,
    /// The arrays that a guarded walk has yet to meet.
    pub expected: Option<PageReader<'a>>,
}

impl<'a, P: Pass> Packer<'a, P> {
    /// Whether the array that the walk has met is the one that it should meet.
    #[inline(always)]
    fn expects(&mut self, start: usize, bytes: usize) -> bool {
        !P::IS_GUARDED
            || bytes == 0
            || (self.expected.as_mut()).is_none_or(|it| it.next_is(start, bytes))
    }

    /// Walks some values beside their bytes in `out`, which mean something if they are `backed`.
    pub fn run(
        &mut self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
        backed: bool,
    ) -> Outcome {
        let values = &run.values;
        if !values.has_fields() && !values.is_gathered() {
            if backed {
                self.walk.pass.pod(values, range, out);
            }
            return Ok(());
        }
        match run.rows() {
            Some(UNIFORM) => return self.rows::<UNIFORM>(run, range, out, to),
            Some(COUNTED) => return self.rows::<COUNTED>(run, range, out, to),
            Some(_) => return self.rows::<VECTORS>(run, range, out, to),
            None if run.has_scratch_rows() => return self.scratch_rows(run, range, out, to),
            None => {}
        }
        if let Some(pattern) = Pattern::of(run, &range)? {
            return self.structs(run, &pattern, range, out, to);
        }
        let (ty, objects) = (values.shape().ty, self.walk.objects.filter(|_| P::RESOLVES));
        let pointers = ty.reflected().pointers;
        for (index, out) in range.zip(out.chunks_exact_mut(ty.size)) {
            values.prefetch_after(index);
            // The pointers of an object most likely lead to others of its kind.
            values.pointers_after(index, pointers, |target| match objects {
                _ if P::MOVES && !values.is_gathered() => {
                    prefetch_child(ptr::without_provenance(target), 64);
                }
                Some(objects) => objects.prefetch(ShapeKey(values.shape()), target),
                None => {}
            });
            if P::RECORDS && values.is_gathered() {
                self.page.add_object(values, index);
            }
            if let Some(object) = values
                .get(index)
                .filter(|_| P::IS_GUARDED && values.is_gathered())
                && !self.expects(object.address(), object.len())
            {
                return Err(Refusal::CountsChanged.fail(run, index));
            }
            self.value(run, index, out, to)?;
            to.flush_deferred();
        }
        Ok(())
    }

    #[inline(never)]
    fn rows<const KIND: u8>(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (mut counts, (element, is_writable)) = (Counts::new(), run.row_element());
        let ty = &RowType {
            walk: self.walk,
            element,
            is_writable,
        };
        let flags = Flags::of_row(Rows::<KIND>::FIELD_KIND, is_writable);
        let (first, header_bytes) = (range.start, Rows::<KIND>::HEADER_BYTES);
        let moves = P::MOVES && (!P::NEEDS_BACKING || to.is_backed());
        let mut is_cold = moves;
        while !range.is_empty() {
            let rows = Rows::<KIND>::new(run, range.clone(), &mut counts)?;
            if std::mem::take(&mut is_cold) {
                (0..AHEAD.min(range.len())).for_each(|by| rows.prefetch(by));
            }
            // The rows are recorded afterwards, in a loop of their own, which leaves this one its registers.
            let mut recorded = range.start;
            let mut index = range.start;
            while index < rows.indices().end {
                let (headers, ahead) = (
                    &mut out[(index - first) * header_bytes..],
                    index - range.start + AHEAD,
                );
                if let Some(group) = rows.group(index) {
                    if moves {
                        (ahead..ahead + GROUP).for_each(|by| rows.prefetch(by));
                    }
                    let placed = match KIND {
                        VECTORS => {
                            self.group::<VECTOR>((&group, is_writable), (headers, VECTOR), to)
                        }
                        _ => self.group::<WORD>((&group, is_writable), (headers, WORD), to),
                    };
                    if placed.map_err(|(at, it)| it.fail(run, index + at))? {
                        index += GROUP;
                        continue;
                    }
                }
                let header = &mut headers[..header_bytes];
                let Some(row) = rows.get(index) else {
                    self.record(rows.places(recorded..index), flags);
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
            self.record(rows.places(recorded..range.start), flags);
        }
        Ok(())
    }

    /// Walks a table of rows that exist only on the device.
    #[inline(never)]
    fn scratch_rows(
        &mut self,
        run: &ActiveRun<'_>,
        mut range: Range<usize>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (walk, mut buffer, mut pointers) =
            (self.walk, Counts::new(), out.chunks_exact_mut(WORD));
        while !range.is_empty() {
            let counts = run.row_counts(range.start, range.len().min(BATCH_ROWS), &mut buffer)?;
            for ((&count, index), pointer) in counts.iter().zip(&mut range).zip(&mut pointers) {
                let Some(row) = run.scratch_row(count) else {
                    self.value(run, index, pointer, to)?;
                    continue;
                };
                if P::RECORDS {
                    self.page.add_values(FieldKind::Array, &row);
                }
                if !self.expects(0, row.bytes()) {
                    return Err(Refusal::CountsChanged.fail(run, index));
                }
                let (element, is_backed) = (row.element(), to.is_backed());
                let address = match to.leaves(row.bytes(), element.align) {
                    Some((address, out)) => {
                        if is_backed {
                            walk.pass.pod(&row, 0..count, out);
                        }
                        address
                    }
                    // The row is empty, or is placed separately.
                    None => to.child(count, element, || walk.task(Run::by_type(row)), |_, _| {}),
                };
                if !walk.pass.pointer(
                    pointer,
                    Target {
                        address,
                        ..Target::default()
                    },
                ) {
                    return Err(Refusal::PointerChanged.fail(run, index));
                }
            }
        }
        Ok(())
    }

    /// Walks structs that hold rows, a batch at a time.
    #[inline(never)]
    fn structs(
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
        let moves = P::MOVES && (!P::NEEDS_BACKING || to.is_backed());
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
                    FieldKind::Vector => self.group::<VECTOR>(group, fields, to),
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
        if fields.iter().all(|it| flags(it) == flags(&fields[0])) {
            self.record(rows.iter().map(place), flags(&fields[0]));
        } else {
            (rows.iter().zip(fields.iter().cycle()))
                .for_each(|(row, it)| self.record_one(*row, flags(it)));
        }
        walk.pass.end_batch(&run.values, host, out, pattern);
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, rows: impl Iterator<Item = (usize, usize)>, flags: Flags) {
        if P::RECORDS {
            self.page.add_rows(rows, flags);
        }
    }

    #[inline(always)]
    fn record_one(&mut self, row: Row, flags: Flags) {
        if P::RECORDS && row.bytes() > 0 {
            self.page.add(row.address(), row.bytes(), flags);
        }
    }

    /// Does for each of `rows` what [`row`](Self::row) does, or returns false and does nothing. `fields`
    /// starts with the pointer or the vector of the first row, which has `BYTES`, and the others follow at
    /// this `stride`. An error has the number of its row.
    #[inline(always)]
    fn group<const BYTES: usize>(
        &mut self,
        (rows, is_writable): (&[Row; GROUP], bool),
        (fields, stride): (&mut [u8], usize),
        to: &mut Pack<'_, 'a, P>,
    ) -> Result<bool, (usize, Refusal)> {
        let (pass, is_backed) = (&self.walk.pass, !P::NEEDS_BACKING || to.is_backed());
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

    /// Places a row, and shows the pass its bytes and the pointer in `field`. `keep` makes its task.
    #[inline(always)]
    fn row(
        &mut self,
        row: Row,
        keep: impl FnOnce() -> Task<'a, P>,
        is_writable: bool,
        field: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Result<(), Refusal> {
        if !self.expects(row.address(), row.bytes()) {
            return Err(Refusal::CountsChanged);
        }
        let (pass, mut only_on_host) = (&self.walk.pass, 0);
        let write =
            |out: &mut [u8], to: &mut Pack<'_, 'a, P>| match !P::NEEDS_BACKING || to.is_backed() {
                true => pass.row(row.host(), out, is_writable),
                false => only_on_host = row.address(),
            };
        let (address, bytes) = (to.child(row.bytes(), Row::BYTE, keep, write), row.bytes());
        let is_same = pass.pointer(
            field,
            Target {
                address,
                bytes,
                only_on_host,
            },
        );
        is_same.then_some(()).ok_or(Refusal::PointerChanged)
    }

    #[inline(never)]
    fn value(
        &mut self,
        run: &ActiveRun<'_>,
        index: usize,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome {
        let (pass, mut holes) = (&self.walk.pass, SmallVec::<[Range<usize>; 8]>::new());
        pass.begin(run.values.get(index), out);
        let see = |field: &Field<'_>| {
            let bytes = &mut out[field.offsets()];
            if P::NEEDS_HOLES && field.stays_on_host() {
                holes.push(field.offsets());
            }
            if let Some(target) = field
                .object()
                .and_then(|address| self.object(field, address))
            {
                let is_same = pass.pointer(bytes, target);
                return is_same
                    .then_some(())
                    .ok_or_else(|| Refusal::PointerChanged.fail_in(field));
            }
            let placed = match field.row() {
                Some(row) => {
                    let (walk, is_writable) = (self.walk, field.is_writable());
                    self.record_one(row, Flags::of_row(field.kind, is_writable));
                    let keep = || walk.row_task(row, field.shape(), is_writable);
                    self.row(row, keep, is_writable, bytes, to)
                }
                None => self
                    .field(field, bytes, to)?
                    .then_some(())
                    .ok_or(Refusal::PointerChanged),
            };
            placed.map_err(|it| it.fail_in(field))
        };
        if run.values.has_fields() {
            run.walk(index, see)?;
        }
        pass.end(&run.values, index, out, &mut holes);
        Ok(())
    }

    /// Shows the pass a field whose bytes are `out`. False means that the pass finds it changed.
    #[inline(never)]
    fn field(
        &mut self,
        field: &Field<'_>,
        out: &mut [u8],
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome<bool> {
        let pass = &self.walk.pass;
        let target = match field.link()? {
            Link::Child(child) => self.child(field, &child, to)?,
            Link::Object(object) => {
                let Some(target) = self.object(field, object.values.address()) else {
                    // The object overlaps another of its type.
                    self.walk.cx.has_overlap.raise();
                    return Ok(false);
                };
                target
            }
            Link::Alias(_) => return Ok(false),
            Link::Null => Target::default(),
            Link::Nothing => {
                return Ok(field.host().is_none_or(|host| match field.kind {
                    FieldKind::Constant => pass.constant(field.count, host, out),
                    kind => pass.other(kind, host, out),
                }));
            }
        };
        // The pass sees a pointer to the start of the target.
        let shift = |out: &mut [u8], by: usize| {
            if let Some(word) = out.first_chunk_mut().filter(|_| by != 0) {
                *word = usize::from_ne_bytes(*word).wrapping_add(by).to_ne_bytes();
            }
        };
        shift(out, field.device_shift().wrapping_neg());
        let is_same = pass.pointer(out, target);
        shift(out, field.device_shift());
        Ok(is_same)
    }

    /// Where the shared object is on the device that `field` points to. It has this `host` address.
    #[inline(always)]
    fn object(&self, field: &Field<'_>, host: usize) -> Option<Target> {
        let mut target = Target::default();
        if P::RESOLVES && host != 0 {
            target.address = self.walk.objects?.object(ShapeKey(field.shape()), host)?;
            self.walk.pass.object(target.address, field.is_const);
        }
        Some(target)
    }

    /// Places and walks the child of `field`.
    #[inline(always)]
    fn child(
        &mut self,
        field: &Field<'_>,
        child: &ActiveRun<'_>,
        to: &mut Pack<'_, 'a, P>,
    ) -> Outcome<Target> {
        let (walk, values, mut outcome) = (self.walk, &child.values, Ok(()));
        // An array is usually allocated before its children, so this order keeps addresses ascending.
        if P::RECORDS {
            self.page.add_values(field.kind, values);
        }
        if !self.expects(values.address(), values.bytes()) {
            return Err(Refusal::CountsChanged.fail_in(field));
        }
        let mut backed = !walk.pass.lacks(values);
        let write = |out: &mut [u8], to: &mut Pack<'_, 'a, P>| {
            backed = to.is_backed();
            outcome = self.run(child, 0..values.count(), out, to, backed);
        };
        let address = to.child(
            values.count(),
            values.element(),
            || walk.task(child.keep()),
            write,
        );
        outcome.map(|()| Target {
            address,
            bytes: values.bytes(),
            only_on_host: if backed { 0 } else { values.address() },
        })
    }
}
