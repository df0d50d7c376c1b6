//! The short cut for a `T**` or a vector of vectors of plain values: no `describe` for each row.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use nestra_engine::walk::Element;
use nestra_engine::walk::memory::{AHEAD, prefetch_beyond, prefetch_child};

use super::{Failed, Live, Outcome, Run, Values};
use crate::abi::{Form, Shape};

/// How many rows the header counts in one call.
const BATCH: usize = 256;

/// Reads the rows of a run in order.
pub struct Rows<'a, const VECTORS: bool> {
    live: &'a Live<'a>,
    /// Its own copies of what the loop reads, so that they can stay in registers.
    headers: *const usize,
    pub leaf: &'static Shape,
    pub writable: bool,
    /// The most elements that a row can have.
    most: usize,
    counted: Range<usize>,
    counts: &'a mut MaybeUninit<[i64; BATCH + AHEAD]>,
}

impl Live<'_> {
    /// The form of the run, if the short cut can take it; otherwise `Branch`.
    #[inline(always)]
    pub fn short_cut(&self) -> Form {
        let shape = self.values.shape;
        match shape.leaf {
            Some(leaf) if self.values.gather.is_null() && leaf.of.pointers().is_empty() => {
                shape.form
            }
            _ => Form::Branch,
        }
    }
}

impl<'a, const VECTORS: bool> Rows<'a, VECTORS> {
    /// The size of the pointer or the vector of one row.
    pub const HEADER: usize = if VECTORS { 24 } else { 8 };

    /// `live` has fields, and its [`short_cut`](Live::short_cut) is the one that `VECTORS` names.
    #[inline(always)]
    pub fn new(live: &'a Live<'a>, counts: &'a mut MaybeUninit<[i64; BATCH + AHEAD]>) -> Self {
        let Values { shape, start, .. } = live.values;
        let leaf = shape.leaf.expect("rows have leaves");
        Self {
            live,
            headers: start.cast(),
            leaf,
            writable: !shape.constant && (live.values.writable || !VECTORS),
            most: live.cx.limit / leaf.of.size,
            counted: 0..0,
            counts,
        }
    }

    /// Makes [`get`](Self::get) and [`prefetch`](Self::prefetch) ready for `index` and the rows
    /// after it, and returns the end of those.
    #[inline(always)]
    pub fn prepare(&mut self, index: usize) -> Outcome<usize> {
        let total = self.live.values.count;
        if VECTORS {
            return Ok(total);
        }
        let Live { values, state, .. } = *self.live;
        let counts = values.shape.counts.expect("rows have counts");
        let (n, out) = ((total - index).min(BATCH + AHEAD), self.counts.as_mut_ptr());
        self.counted = 0..0;
        // SAFETY: the state is of this shape, and there is room for `n` counts.
        if !unsafe { counts(state, index, n, out.cast(), self.live.cx.call) } {
            return Err(Failed);
        }
        self.counted = index..index + n;
        Ok(total.min(index + BATCH))
    }

    /// The count of a row of a `T**`, if it is ready. A negative one is huge.
    #[inline(always)]
    pub fn count(&self, index: usize) -> Option<usize> {
        let number = index.wrapping_sub(self.counted.start);
        // SAFETY: `prepare` had the header write that many.
        (number < self.counted.end - self.counted.start)
            .then(|| unsafe { self.counts.as_ptr().cast::<usize>().add(number).read() })
    }

    /// The start and the size in bytes of a row. `None` means that it is not ready or not valid,
    /// and walking it the long way will tell why.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<(*mut u8, usize)> {
        let header = self.headers.wrapping_byte_add(index * Self::HEADER);
        if VECTORS {
            // SAFETY: the caller has the index of a vector, whose first words are its two ends.
            let [start, end] = unsafe { header.cast::<[usize; 2]>().read_unaligned() };
            return Some((ptr::with_exposed_provenance_mut(start), end - start));
        }
        let count = self.count(index)?;
        let start = match self.headers.is_null() {
            true => 0,
            // SAFETY: the rows that were counted are in the run.
            false => unsafe { header.read_unaligned() },
        };
        let missing = start == 0 && count > 0 && !self.headers.is_null();
        let start = ptr::with_exposed_provenance_mut(start);
        (count <= self.most && !missing).then(|| (start, count * self.leaf.of.size))
    }

    /// Asks the cache for the headers after `index`.
    #[inline(always)]
    pub fn prefetch_headers(&self, index: usize) {
        prefetch_beyond(self.headers.wrapping_byte_add(index * Self::HEADER));
    }

    /// Asks the cache for a row, if the run has it.
    #[inline(always)]
    pub fn prefetch(&self, index: usize) {
        if index < self.live.values.count
            && let Some((start, bytes)) = self.get(index)
        {
            prefetch_child(start, bytes);
        }
    }

    /// A row as the engine places it: by its bytes, which saves a division.
    #[inline(always)]
    pub fn element(&self, bytes: usize) -> Element {
        Element::leaf(1, self.leaf.of.align_of(bytes))
    }

    #[cold]
    pub fn keep(leaf: &'static Shape, start: *mut u8, bytes: usize, writable: bool) -> Run {
        Run::by_type(Values {
            writable,
            ..Values::new(leaf, start, bytes / leaf.of.size)
        })
    }
}
