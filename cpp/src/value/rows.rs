//! The fast path for the commonest child: a *row*, which is a small array of plain values.
//!
//! A walk treats a row exactly as it would treat the same child after [`Field::link`]. Whatever is
//! large, invalid or otherwise unusual is left to that general path, which also reports the errors.
//! Rows are read on the trust that `values.rs` states.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use nestra_engine::walk::Element;
use nestra_engine::walk::memory::{
    AHEAD, prefetch_ahead, prefetch_beyond, prefetch_child, prefetch_children,
};

use super::context::Outcome;
use super::describer::{BATCH_ROWS, CountBuffer};
use super::run::{ActiveRun, Field};
use super::values::{HostBytes, ValuePointer, Values};
use crate::abi::{BatchRow, FieldKind, Form, Shape};
use crate::address_space::{AddressSpace, HeapRange};
use crate::shape::{ALIGN, VECTOR_BYTES, WIDE_BYTES, WORD};

/// The three kinds of [`Rows`], by where their lengths come from: one number, a callable, or
/// vectors. They are no enum because they serve as const parameters.
pub const UNIFORM: u8 = 0;
pub const COUNTED: u8 = 1;
pub const VECTORS: u8 = 2;

/// How many rows the walks place at once.
pub const GROUP: usize = 8;

/// Less than [`WIDE_BYTES`] of plain values on the host. Only an empty row may be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Row(BatchRow);

impl Row {
    /// The engine places a row by its bytes, which saves a division.
    pub const BYTE: Element = Element::leaf(1, ALIGN);

    #[inline(always)]
    pub(super) fn new(start: usize, bytes: usize) -> Option<Self> {
        let is_usual = bytes < WIDE_BYTES && (start != 0 || bytes == 0);
        is_usual.then_some(Self(BatchRow { start, bytes }))
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.start
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.0.bytes
    }

    #[inline(always)]
    pub fn host(self) -> HostBytes {
        // SAFETY: a description names these bytes. Any address will do for a row that has none.
        unsafe { HostBytes::new(self.0.start.max(1), self.0.bytes) }
    }

    /// The room that the row takes if another row follows it.
    #[inline(always)]
    pub fn padded_bytes(self) -> usize {
        (self.0.bytes + ALIGN - 1) & !(ALIGN - 1)
    }

    /// The bytes that `rows` take on the device, from the start of the first to the end of the last
    /// that is not empty.
    #[inline(always)]
    pub fn total(rows: &[Self]) -> usize {
        let last = rows.iter().rfind(|row| row.bytes() > 0);
        let padded: usize = rows.iter().map(|row| row.padded_bytes()).sum();
        padded - last.map_or(0, |row| row.padded_bytes() - row.bytes())
    }

    /// How many of `rows`, from the first on, are empty or may be in host memory.
    #[inline(always)]
    pub fn count_on_host(rows: &[Self], space: &AddressSpace) -> usize {
        let heap = space.heap;
        let is_in_heap =
            |all: bool, row: &Self| all & (heap.contains(row.address()) | (row.bytes() == 0));
        let is_on_host = |row: &&Self| row.bytes() == 0 || space.may_be_host_array(row.address());
        match rows.iter().fold(true, is_in_heap) {
            true => rows.len(),
            false => rows.iter().take_while(is_on_host).count(),
        }
    }

    /// The row as values of `element`, the shape that it was reported with.
    #[inline]
    pub fn values(self, element: &'static Shape, is_writable: bool) -> Values {
        assert!(!element.has_children());
        // SAFETY: a description names these bytes, and any bytes are valid plain values.
        let start = unsafe { ValuePointer::new(self.0.start) };
        let mut values = Values::new(element, start, self.0.bytes / element.ty.size);
        values.is_writable = is_writable;
        values
    }
}

impl Shape {
    /// Whether small arrays of this shape take the fast path. A type that is refused, or may own
    /// memory, does not.
    #[inline(always)]
    pub(super) fn suits_rows(&self) -> bool {
        if self.has_children() || self.ty.align > ALIGN {
            return false;
        }
        let found = self.ty.reflected();
        let may_own = self.ty.has_destructor && !found.hidden.is_empty();
        found.pointers.is_empty() && !found.has_unsized_array && !found.has_short_tail && !may_own
    }
}

/// The bytes in `count` values. `count` is capped at [`WIDE_BYTES`], so a huge count cannot
/// overflow.
#[inline(always)]
fn capped_bytes(count: usize, size: usize) -> usize {
    count.min(WIDE_BYTES) * size
}

/// Replaces each of `counts` with the bytes of so many values, or with at least [`WIDE_BYTES`] if they have more.
#[inline(always)]
fn counts_to_bytes(counts: &mut [usize], size: usize) -> &[usize] {
    // SSE2 can multiply numbers of 32 bits, and can compare none of 64.
    match u32::try_from(counts.iter().fold(size, |any, it| any | it)) {
        Ok(_) => {
            (counts.iter_mut()).for_each(|it| *it = *it as u32 as usize * size as u32 as usize)
        }
        Err(_) => (counts.iter_mut()).for_each(|it| *it = capped_bytes(*it, size)),
    }
    counts
}

impl Field<'_> {
    /// The child of this field of a host value, if it is a row.
    #[inline(always)]
    pub fn row(&self) -> Option<Row> {
        let is_list = matches!(
            self.kind,
            FieldKind::Array | FieldKind::Vector | FieldKind::Owned
        ) && self.shift == 0;
        let (element, host) = (
            self.target.filter(|it| is_list && it.suits_rows())?,
            self.host()?,
        );
        let bytes = match self.kind {
            FieldKind::Vector => host.word(WORD).wrapping_sub(host.word(0)),
            _ => capped_bytes(self.count as usize, element.ty.size),
        };
        Row::new(host.word(0), bytes)
    }
}

impl ActiveRun<'_> {
    /// For a run that has [`rows`](Self::rows): the shape of their elements, and whether a download
    /// may write those.
    pub fn row_element(&self) -> (&'static Shape, bool) {
        let shape = self.values.shape();
        let is_deep = shape.form == Form::PlainVector;
        let is_writable = !shape.is_const && (self.values.is_writable || !is_deep);
        (shape.row_element.expect("rows have elements"), is_writable)
    }

    /// Whether this is a table of rows that exist only on the device.
    #[inline(always)]
    pub fn has_scratch_rows(&self) -> bool {
        self.values.is_scratch() && self.values.shape().form == Form::PlainRow
    }

    /// A row of `count` elements in a run that [has scratch rows](Self::has_scratch_rows), unless
    /// no device can hold it.
    #[inline(always)]
    pub fn scratch_row(&self, count: usize) -> Option<Values> {
        let (element, is_writable) = self.row_element();
        let mut values = Values::new(element, ValuePointer::SCRATCH, count);
        values.is_writable = is_writable;
        (count.checked_mul(element.ty.size)? <= self.cx.limit).then_some(values)
    }

    /// For the first group of rows with these `counts` in such a run: the bytes of each, and those
    /// of all as in [`Row::total`]. It is `None` if a row is empty or large.
    #[inline(always)]
    pub fn scratch_group(&self, counts: &[usize]) -> Option<([usize; GROUP], usize)> {
        let ty = self.row_element().0.ty;
        let sizes = counts
            .first_chunk()?
            .map(|count| capped_bytes(count, ty.size));
        let padded = sizes[..GROUP - 1]
            .iter()
            .map(|it| it.next_multiple_of(ALIGN));
        let is_small = ty.align <= ALIGN && sizes.iter().all(|it| (1..WIDE_BYTES).contains(it));
        is_small.then(|| (sizes, padded.sum::<usize>() + sizes[GROUP - 1]))
    }

    /// If this is a `T**` or a vector of vectors with rows on the host: the kind of its [`Rows`].
    #[inline(always)]
    pub fn rows(&self) -> Option<u8> {
        let shape = self.values.shape();
        let has_rows = shape.row_element?.suits_rows() && self.values.address() != 0;
        has_rows.then_some(match shape.form {
            Form::PlainVector => VECTORS,
            _ if shape.uniform_count => UNIFORM,
            _ => COUNTED,
        })
    }
}

/// A batch of the rows of a run, read without a `describe` for each.
///
/// Invariant: the run has a header for each index in `first..known`. If the rows are [`COUNTED`],
/// `sizes` has the bytes of each of those.
#[derive(Clone, Copy)]
pub struct Rows<'a, const KIND: u8> {
    headers: *const usize,
    first: usize,
    end: usize,
    /// The end of the rows that can be read, which are more than those of the batch.
    known: usize,
    sizes: &'a [usize],
    uniform_bytes: usize,
}

impl<'a, const KIND: u8> Rows<'a, KIND> {
    /// The size of the pointer or the vector of one row.
    pub const HEADER_BYTES: usize = if KIND == VECTORS { VECTOR_BYTES } else { WORD };

    /// How a `describe` would report each row.
    pub const FIELD_KIND: FieldKind = match KIND {
        VECTORS => FieldKind::Vector,
        _ => FieldKind::Array,
    };

    /// The batch at the start of `range`, in a run for which [`ActiveRun::rows`] gives `KIND`.
    #[inline(always)]
    pub fn new(
        run: &ActiveRun<'_>,
        range: Range<usize>,
        buffer: &'a mut CountBuffer,
    ) -> Outcome<Self> {
        let (values, first) = (&run.values, range.start);
        assert!(first < range.end && range.end <= values.count());
        assert!(values.address() != 0 && values.shape().ty.size == Self::HEADER_BYTES);
        let counts = match KIND {
            UNIFORM => run.row_counts(first, 1, buffer)?,
            COUNTED => {
                let wanted = (values.count() - first).min(BATCH_ROWS + AHEAD);
                run.row_counts(first, wanted, buffer)?
            }
            _ => &mut [],
        };
        let (end, known) = match KIND {
            COUNTED => (first + counts.len().min(BATCH_ROWS), first + counts.len()),
            _ => (range.end, values.count()),
        };
        let sizes = counts_to_bytes(counts, run.row_element().0.ty.size);
        Ok(Self {
            headers: ptr::with_exposed_provenance(values.address()),
            first,
            end: end.min(range.end),
            known,
            sizes,
            uniform_bytes: sizes.first().copied().unwrap_or(0),
        })
    }

    /// The indices of the batch.
    #[inline(always)]
    pub fn indices(&self) -> Range<usize> {
        self.first..self.end
    }

    #[inline(always)]
    fn header(&self, index: usize) -> *const usize {
        self.headers.wrapping_byte_add(index * Self::HEADER_BYTES)
    }

    /// The start and the bytes of a row.
    ///
    /// # Safety
    /// `index` is in `first..known`.
    #[inline(always)]
    unsafe fn read(&self, index: usize) -> (usize, usize) {
        // SAFETY: by the invariant the row has a header and a count. A vector starts with the two
        // ends of its elements.
        unsafe {
            let start = self.header(index).read_unaligned();
            let bytes = match KIND {
                UNIFORM => self.uniform_bytes,
                COUNTED => *self.sizes.get_unchecked(index - self.first),
                _ => (self.header(index).add(1).read_unaligned()).wrapping_sub(start),
            };
            (start, bytes)
        }
    }

    /// A row of the batch, unless it is unusual. This also prefetches later headers.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Row> {
        if index < self.first || index >= self.end {
            return None;
        }
        prefetch_beyond(self.header(index));
        // SAFETY: the rows of the batch are known.
        let (start, bytes) = unsafe { self.read(index) };
        Row::new(start, bytes)
    }

    /// A group of rows from `first` on, if all are in the batch and are usual. This also prefetches
    /// later headers.
    #[inline(always)]
    pub fn group(&self, first: usize) -> Option<[Row; GROUP]> {
        if first < self.first || self.end.saturating_sub(first) < GROUP {
            return None;
        }
        (first..first + GROUP)
            .step_by(64 / Self::HEADER_BYTES)
            .for_each(|it| prefetch_beyond(self.header(it)));
        // SAFETY: the rows of the batch are known.
        let rows: [_; GROUP] = std::array::from_fn(|at| unsafe { self.read(first + at) });
        let is_usual =
            |all: bool, &(start, bytes): &(usize, usize)| all & Row::new(start, bytes).is_some();
        (rows.iter().fold(true, is_usual))
            .then(|| rows.map(|(start, bytes)| Row(BatchRow { start, bytes })))
    }

    /// The bytes that the batch takes, as in [`Row::total`], if all its rows are usual and lie in the
    /// `heap`. The loop has no comparison, so that it can become SSE2 code.
    #[inline(always)]
    pub fn total_in(self, heap: HeapRange) -> Option<usize> {
        prefetch_ahead(
            self.header(self.first).cast(),
            self.indices().len() * Self::HEADER_BYTES,
        );
        let (mut any_bytes, mut outside, mut padded) = (0, 0, 0_usize);
        for (start, bytes) in self.places(self.indices()) {
            any_bytes |= bytes;
            outside |= heap.sign_if_outside(start) & bytes.wrapping_neg();
            padded = padded.wrapping_add(bytes.wrapping_add(ALIGN - 1) & !(ALIGN - 1));
        }
        if any_bytes >= WIDE_BYTES || outside.cast_signed() < 0 {
            return None;
        }
        let last = self.places(self.indices()).rfind(|it| it.1 > 0);
        Some(padded - last.map_or(0, |it| it.1.wrapping_neg() % ALIGN))
    }

    /// The address and the bytes of the rows at some `indices` of the batch, as [`get`](Self::get)
    /// has given them.
    #[inline(always)]
    pub fn places(
        self,
        indices: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
        assert!(self.first <= indices.start && indices.end <= self.end);
        // SAFETY: the rows of the batch are known.
        indices.map(move |index| unsafe { self.read(index) })
    }

    /// Prefetches the group of rows from `first` on, if those are known.
    #[inline(always)]
    pub fn prefetch_group(&self, first: usize) {
        if self.first <= first && self.known.saturating_sub(first) >= GROUP {
            // SAFETY: the indices have just been checked.
            let rows: [_; GROUP] = std::array::from_fn(|at| unsafe { self.read(first + at) });
            let rows = rows.map(|(start, bytes)| (ptr::without_provenance(start), bytes));
            // Vectors are measurably faster with a branch for each row, and the others without.
            match KIND {
                VECTORS => {
                    (rows.into_iter()).for_each(|(start, bytes)| prefetch_child(start, bytes))
                }
                _ => prefetch_children(&rows, |it| *it),
            }
        }
    }
}
