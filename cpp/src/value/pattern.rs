//! The fast path for arrays of structs that hold rows, such as
//! `struct { float* data; int count; }`.
//!
//! In such an array each `describe` makes the same calls, its *pattern*, and only the pointers and
//! the counts differ. The header can then describe a whole batch in a loop of its own, into which
//! the compiler inlines the `describe`. A walk treats these rows exactly as it would treat them one
//! call at a time, and leaves every value that is unusual to that general path.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::context::Outcome;
use super::describer::Describer;
use super::rows::Row;
use super::run::{ActiveRun, Description, Field};
use super::values::HostBytes;
use crate::abi::{FieldKind, Form, PatternCall, RowBatch, Shape};
use crate::shape::{WIDE_BYTES, WORD};

/// Fewer values than this are not worth finding their pattern.
const LEAST_VALUES: usize = 32;

/// A larger struct costs more to copy than to describe.
const MAX_VALUE_BYTES: usize = 4096;

/// The most rows in a batch.
const BATCH_ROWS: usize = 256;

/// A value that leaves the pattern costs an exception. After this many, a call uses no more
/// patterns.
const MAX_DEVIATIONS: usize = 32;

/// A field of a pattern that leads to a row.
pub struct RowField {
    pub offsets: Range<usize>,
    pub kind: FieldKind,
    pub element: &'static Shape,
    pub is_writable: bool,
    /// The offsets of the count, which are empty unless it is a member.
    count: Range<usize>,
}

impl RowField {
    /// Whether the size of the row can be read from one word of its struct, or is that of a vector.
    fn has_readable_size(&self) -> bool {
        let Range { start, end } = self.count;
        self.kind == FieldKind::Vector || (start < end && start / WORD == (end - 1) / WORD)
    }

    /// Gives `put` the index and the row of each value of `size` in `values`, up to the first row
    /// that is unusual. Returns their number. The field has a readable size.
    #[inline(always)]
    fn read_rows(&self, values: HostBytes, size: usize, put: impl Fn(usize, Row)) -> usize {
        let (start, element_bytes) = (self.offsets.start, self.element.ty.size);
        if self.kind == FieldKind::Vector {
            let row = |start: usize, end: usize| Row::new(start, end.wrapping_sub(start));
            return read_each(values, size, [start, start + WORD], row, put);
        }
        let (shift, mask) = (
            8 * (self.count.start % WORD),
            usize::MAX >> (8 * (WORD - self.count.len())),
        );
        // An earlier walk has refused each count that could overflow.
        let row = |start, word: usize| {
            Row::new(start, (word >> shift & mask).wrapping_mul(element_bytes))
        };
        read_each(
            values,
            size,
            [start, self.count.start / WORD * WORD],
            row,
            put,
        )
    }
}

/// The loop of [`RowField::read_rows`]. `row` makes a row from the words at two `offsets` of a
/// value.
#[inline(always)]
fn read_each(
    values: HostBytes,
    size: usize,
    offsets: [usize; 2],
    row: impl Fn(usize, usize) -> Option<Row>,
    put: impl Fn(usize, Row),
) -> usize {
    let words = values
        .words(offsets[0], size)
        .zip(values.words(offsets[1], size));
    let rows = words.map_while(|(first, second)| row(first, second));
    rows.enumerate().map(|(index, row)| put(index, row)).count()
}

/// The calls that the `describe` of the values in a run is expected to make.
#[derive(Default)]
pub struct Pattern {
    calls: SmallVec<[PatternCall; 4]>,
    has_unsuitable_call: bool,
    pub rows: SmallVec<[RowField; 4]>,
    /// The fields that are kept or skipped.
    pub others: SmallVec<[(FieldKind, Range<usize>); 2]>,
    /// The offset of each word that a download writes, with a mask of the bits that it writes.
    pub plain_words: SmallVec<[(usize, usize); 8]>,
}

/// A buffer for the rows of one batch.
pub struct BatchBuffer(MaybeUninit<[Row; BATCH_ROWS]>);

impl BatchBuffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }
}

impl Pattern {
    /// The pattern of the first value in `range` of a host value, if it has one and the range is
    /// worth it.
    #[inline(always)]
    pub fn of(run: &ActiveRun<'_>, range: &Range<usize>) -> Outcome<Option<Box<Self>>> {
        Self::begin(run, range).map_or(Ok(None), |pattern| pattern.find(run, range.start))
    }

    /// An empty pattern, to [`add`](Self::add) the calls of one value to, if `range` is worth it.
    #[inline(always)]
    pub fn begin(run: &ActiveRun<'_>, range: &Range<usize>) -> Option<Box<Self>> {
        let values = &run.values;
        let is_worth_it = range.len() >= LEAST_VALUES
            && values.address() != 0
            && values.shape().form == Form::Described
            && values.shape().ty.size.is_multiple_of(WORD)
            && values.shape().ty.size <= MAX_VALUE_BYTES
            && describer(run).is_some();
        is_worth_it.then(Box::default)
    }

    #[inline(never)]
    fn find(mut self: Box<Self>, run: &ActiveRun<'_>, index: usize) -> Outcome<Option<Box<Self>>> {
        run.walk(index, |field| {
            self.add(field);
            // The next count may read what this field points to, so that must be there.
            field.link().map(drop)
        })?;
        Ok(self.finish(run))
    }

    /// The pattern of the calls that were added, if batches can have it.
    pub fn finish(self: Box<Self>, run: &ActiveRun<'_>) -> Option<Box<Self>> {
        let mut pattern = self;
        if pattern.has_unsuitable_call || !(1..=BATCH_ROWS / 8).contains(&pattern.rows.len()) {
            return None;
        }
        let mut is_plain = vec![u8::MAX; run.values.shape().ty.size];
        let others = pattern.others.iter().map(|(_, offsets)| offsets);
        for offsets in (pattern.rows.iter().map(|it| &it.offsets)).chain(others) {
            is_plain[offsets.clone()].fill(0);
        }
        let masks = (is_plain.as_chunks().0.iter()).map(|word| usize::from_ne_bytes(*word));
        let words = (0..).step_by(WORD).zip(masks);
        pattern.plain_words = words.filter(|(_, mask)| *mask != 0).collect();
        Some(pattern)
    }

    /// Adds the next call.
    pub fn add(&mut self, field: &Field<'_>) {
        self.has_unsuitable_call = self.has_unsuitable_call || !self.try_add(field);
    }

    /// The most values in a batch.
    pub fn batch_values(&self) -> usize {
        BATCH_ROWS / self.rows.len()
    }

    fn try_add(&mut self, field: &Field<'_>) -> bool {
        let count = field.count_offsets();
        let has_member_count = !count.is_empty();
        match field.kind {
            _ if field.shift != 0 => return false,
            // The header does not check that a row is in host memory, so no later count may read
            // one.
            FieldKind::Array if !has_member_count && !self.rows.is_empty() => return false,
            FieldKind::Array | FieldKind::Vector => {
                let element = field.shape();
                if !element.suits_rows() || !element.ty.reflected().hidden.is_empty() {
                    return false;
                }
                self.rows.push(RowField {
                    offsets: field.offsets(),
                    kind: field.kind,
                    element,
                    is_writable: field.is_writable(),
                    count: count.clone(),
                });
            }
            FieldKind::Keep | FieldKind::Skip => self.others.push((field.kind, field.offsets())),
            FieldKind::Plain | FieldKind::Opaque => {}
            _ => return false,
        }
        self.calls.push(PatternCall {
            kind: field.kind,
            is_const: field.is_const,
            count_bytes: count.len() as u16,
            count_offset: count.start as u32,
            offset: field.offset as u32,
            bytes: field.bytes as u32,
            shape: field.target,
        });
        true
    }

    /// Whether a call other than the one for a whole opaque value mentions any of the word at
    /// `offset`.
    pub fn mentions(&self, offset: usize) -> bool {
        (self.calls.iter().filter(|it| it.kind != FieldKind::Opaque)).any(|it| {
            (it.offset as usize) < offset + WORD && offset < (it.offset + it.bytes) as usize
        })
    }

    /// The rows of some values from the start of `range`, value after value. The batch ends before
    /// a value that needs the general path, so it may be empty. `run` is the one that the pattern
    /// is of.
    #[inline(always)]
    pub fn batch<'b>(
        &self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        buffer: &'b mut BatchBuffer,
    ) -> &'b mut [Row] {
        let most = range.len().min(self.batch_values());
        let rows = buffer.0.as_mut_ptr().cast();
        // SAFETY: the buffer has space for the rows of `most` values. The header writes those of
        // each value that it counts, and counts only values whose rows are as `Row` demands.
        unsafe {
            let values = self.describe(run, range.start..range.start + most, rows, false);
            slice::from_raw_parts_mut(rows, values * self.rows.len())
        }
    }

    /// Like [`batch`](Self::batch), for values that an earlier walk of this call has put in
    /// batches, from the same first value on. If all values of the call have followed their
    /// patterns, counts that are members are read without running the `describe` again.
    #[inline(always)]
    pub fn batch_again<'b>(
        &self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        buffer: &'b mut BatchBuffer,
    ) -> &'b [Row] {
        let is_known = run.cx.deviations.load(Relaxed) == 0;
        if !is_known || !self.rows.iter().all(RowField::has_readable_size) {
            return self.batch(run, range, buffer);
        }
        let (size, width) = (run.values.shape().ty.size, self.rows.len());
        let mut count = range.len().min(self.batch_values());
        let Some(values) = run.values.slice(range.start..range.start + count) else {
            return &[];
        };
        let rows = buffer.0.as_mut_ptr().cast::<Row>();
        for (number, field) in self.rows.iter().enumerate() {
            // SAFETY: the buffer has space for the rows of `count` values.
            let put = |index: usize, row| unsafe { rows.add(index * width + number).write(row) };
            count = field.read_rows(values.part(0..count * size), size, put);
        }
        // SAFETY: each field has written its row for at least the first `count` values.
        unsafe { slice::from_raw_parts(rows, count * width) }
    }

    /// How many values of `run`, from `first` on, follow the pattern with rows of the sizes of
    /// `rows`. Each `describe` ends at its first call that differs.
    pub fn count_alike(&self, run: &ActiveRun<'_>, first: usize, rows: &mut [Row]) -> usize {
        let range = first..first + rows.len() / self.rows.len();
        // SAFETY: `rows` has the rows of that many values.
        unsafe { self.describe(run, range, rows.as_mut_ptr(), true) }
    }

    /// # Safety
    /// `rows` has space for the rows of the values in `range`, and holds them if it `compares`.
    #[inline(always)]
    unsafe fn describe(
        &self,
        run: &ActiveRun<'_>,
        range: Range<usize>,
        rows: *mut Row,
        compares: bool,
    ) -> usize {
        let (Some(describer), Some(values)) = (describer(run), run.values.slice(range.clone()))
        else {
            return 0;
        };
        let mut batch = RowBatch {
            calls: self.calls.as_ptr(),
            call_count: self.calls.len(),
            rows: rows.cast(),
            row_limit: WIDE_BYTES,
            compares,
            is_copy: compares || run.cx.walk().is_mirror,
            has_deviated: false,
        };
        // SAFETY: the values are of the describer's shape, and the caller vouches for the rows.
        let done = unsafe { describer.describe_rows(values, range, &mut batch) };
        if batch.has_deviated {
            run.cx.deviations.fetch_add(1, Relaxed);
        }
        done
    }
}

/// The describer of `run`, if it can describe batches and has not failed to do so too often.
#[inline(always)]
fn describer<'a>(run: &ActiveRun<'a>) -> Option<Describer<'a>> {
    let Description::Native(describer) = run.description else {
        return None;
    };
    let is_regular = || run.cx.deviations.load(Relaxed) < MAX_DEVIATIONS;
    (describer.shape().describe_rows.is_some() && is_regular()).then_some(describer)
}
