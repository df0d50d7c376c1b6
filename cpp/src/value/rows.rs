//! Short cuts for the commonest child: a small array of plain values.
//!
//! They place it exactly as the long way would. Whatever is large, invalid or otherwise unusual
//! is left to the long way, which also knows how to complain.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use nestra_engine::walk::Element;
use nestra_engine::walk::memory::{AHEAD, prefetch_beyond, prefetch_child};

use super::{Failed, Field, Live, Outcome, Run, Values};
use crate::abi::{FieldKind, Form, Shape};
use crate::shape::{ALIGN, WIDE_BYTES};

/// How many rows the header counts in one call.
const BATCH: usize = 128;

/// Where the lengths of rows come from: one number, a callable, or vectors.
pub const UNIFORM: u8 = 0;
pub const COUNTED: u8 = 1;
pub const VECTORS: u8 = 2;

/// Room for the counts of one batch.
pub type Counts = MaybeUninit<[usize; BATCH + AHEAD]>;

/// Under [`WIDE_BYTES`] of plain values on the host.
#[derive(Clone, Copy)]
pub struct Row {
    pub start: *mut u8,
    pub bytes: usize,
}

impl Row {
    /// The engine places a row by its bytes, which saves a division.
    pub const BYTE: Element = Element::leaf(1, ALIGN);

    #[inline(always)]
    fn new(start: usize, bytes: usize) -> Option<Self> {
        let usual = bytes < WIDE_BYTES && (start != 0 || bytes == 0);
        let start = ptr::with_exposed_provenance_mut(start);
        usual.then_some(Self { start, bytes })
    }

    #[cold]
    pub fn keep(self, leaf: &'static Shape, writable: bool) -> Run {
        Run::by_type(Values {
            writable,
            ..Values::new(leaf, self.start, self.bytes / leaf.ty.size)
        })
    }
}

impl Shape {
    #[inline(always)]
    fn suits_rows(&self) -> bool {
        !self.has_children() && self.ty.align <= ALIGN && self.ty.pointers().is_empty()
    }
}

/// The size of `count` values if that is small, and otherwise some size that is not.
#[inline(always)]
fn capped_bytes(count: usize, size: usize) -> usize {
    count.min(WIDE_BYTES) * size
}

impl Field<'_> {
    /// The child of this field of a host value, if it is a row.
    #[inline(always)]
    pub fn row(&self) -> Option<Row> {
        let leaf = self.edge.shape.filter(|shape| shape.suits_rows())?;
        let bytes = match self.edge.kind {
            FieldKind::Array if !self.owner.values.is_scratch() => {
                capped_bytes(self.edge.count as usize, leaf.ty.size)
            }
            FieldKind::Vector => self.word(1).wrapping_sub(self.word(0)),
            _ => return None,
        };
        Row::new(self.word(0), bytes)
    }
}

impl Live<'_> {
    /// The leaves of a run of [`rows`](Self::rows), and whether a download may write them.
    pub fn leaves(&self) -> (&'static Shape, bool) {
        let (shape, writable) = (self.values.shape, self.values.writable);
        let writable = !shape.is_const && (writable || shape.form != Form::PodVector);
        (shape.row_element.expect("rows have leaves"), writable)
    }

    /// If this is a `T**` or a vector of vectors with rows on the host: the kind of its [`Rows`].
    #[inline(always)]
    pub fn rows(&self) -> Option<u8> {
        let Values { shape, start, .. } = self.values;
        (shape.row_element?.suits_rows() && !start.is_null()).then_some(match shape.form {
            Form::PodVector => VECTORS,
            _ if shape.uniform_count => UNIFORM,
            _ => COUNTED,
        })
    }
}

/// A batch of the rows of a run, read without a `describe` for each.
#[derive(Clone, Copy)]
pub struct Rows<'a, const KIND: u8> {
    headers: *const usize,
    first: usize,
    /// The end of the batch, and that of the rows that can be read.
    pub end: usize,
    known: usize,
    counts: &'a [usize],
    size: usize,
    uniform_bytes: usize,
}

impl<'a, const KIND: u8> Rows<'a, KIND> {
    /// The size of the pointer or the vector of one row.
    pub const HEADER: usize = if KIND == VECTORS { 24 } else { 8 };

    /// The batch at the start of `range`. Only if [`Live::rows`] has given `KIND` may they be read.
    #[inline(always)]
    pub fn new(live: &Live<'_>, range: Range<usize>, room: &'a mut Counts) -> Outcome<Self> {
        let Values {
            shape,
            start,
            count,
            ..
        } = live.values;
        let (first, size) = (range.start, live.leaves().0.ty.size);
        assert!(first < range.end && range.end <= count);
        let (end, known, n) = match KIND {
            COUNTED => {
                let known = count.min(first + BATCH + AHEAD);
                (range.end.min(first + BATCH), known, known - first)
            }
            _ => (range.end, count, usize::from(KIND == UNIFORM)),
        };
        let out = room.as_mut_ptr().cast::<usize>();
        // SAFETY: the state is of this shape, and there is room for `n` counts.
        let counted = |counts: unsafe extern "C" fn(_, _, _, _, _) -> bool| unsafe {
            counts(live.state, first, n, out.cast(), live.cx.call)
        };
        if n > 0 && !shape.row_counts.is_some_and(counted) {
            return Err(Failed);
        }
        // SAFETY: the header has written them. A negative count reads as a huge one.
        let counts = unsafe { std::slice::from_raw_parts(out, n) };
        Ok(Self {
            headers: start.cast(),
            first,
            end,
            known,
            counts,
            size,
            uniform_bytes: counts.first().map_or(0, |&count| capped_bytes(count, size)),
        })
    }

    /// The counts of a counted batch.
    pub fn counts(&self) -> &[usize] {
        &self.counts[..self.counts.len().min(self.end - self.first)]
    }

    #[inline(always)]
    fn header(&self, index: usize) -> *const usize {
        self.headers.wrapping_byte_add(index * Self::HEADER)
    }

    /// # Safety
    /// `index` is in `first..known`.
    #[inline(always)]
    unsafe fn read(&self, index: usize) -> (usize, usize) {
        // SAFETY: the run has this header, and a vector starts with its two ends. There is a count
        // for each known row of a counted batch.
        unsafe {
            let start = self.header(index).read_unaligned();
            let bytes = match KIND {
                UNIFORM => self.uniform_bytes,
                COUNTED => capped_bytes(*self.counts.get_unchecked(index - self.first), self.size),
                _ => self.header(index).add(1).read_unaligned() - start,
            };
            (start, bytes)
        }
    }

    /// A row, unless it is unusual. It also asks the cache for later headers.
    ///
    /// # Safety
    /// `index` is in the batch.
    #[inline(always)]
    pub unsafe fn get(&self, index: usize) -> Option<Row> {
        prefetch_beyond(self.header(index));
        // SAFETY: the rows of the batch are known.
        let (start, bytes) = unsafe { self.read(index) };
        Row::new(start, bytes)
    }

    /// Asks the cache for the row `by` after the first of the batch, if that is known.
    #[inline(always)]
    pub fn prefetch(&self, by: usize) {
        if by < self.known - self.first {
            // SAFETY: just checked.
            let (start, bytes) = unsafe { self.read(self.first + by) };
            prefetch_child(ptr::without_provenance(start), bytes);
        }
    }
}
