//! Moves values that are evenly spaced on the host to evenly spaced cells of a block, and back.

use std::marker::PhantomData;
use std::ops::Range;
use std::{ptr, slice};

use crate::shape::impls::fit;
use crate::shape::walk::loops;
use crate::shape::{Measure, Nested, Pack, Unpack};

/// Host values at a fixed distance: a row, or one field of many structs.
///
/// Invariant: they are part of the value of the current transfer, and stay where they are.
pub struct Line<T> {
    first: *mut T,
    /// In bytes.
    step: isize,
    pub len: usize,
    /// In a download, how many at the start are the user's. The others are blanks.
    kept: usize,
}

impl<T> Clone for Line<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Line<T> {}

/// The bytes of a block, whose cells are written in any order.
pub struct Cells<'a>(*mut [u8], PhantomData<&'a mut [u8]>);

impl<'a> Cells<'a> {
    #[inline(always)]
    pub fn new(block: &'a mut [u8]) -> Self {
        Self(block, PhantomData)
    }

    /// # Safety
    /// None of the bytes has been given to [`Line::pack`].
    #[inline(always)]
    pub unsafe fn clear(&self, bytes: Range<usize>) {
        assert!(bytes.end <= self.0.len(), "cells lie outside their block");
        if !bytes.is_empty() {
            // SAFETY: they are inside the block, and nothing else refers to them.
            unsafe {
                self.0
                    .cast::<u8>()
                    .add(bytes.start)
                    .write_bytes(0, bytes.len())
            };
        }
    }
}

impl<T> Line<T> {
    pub const EMPTY: Self = Self {
        first: ptr::null_mut(),
        step: 0,
        len: 0,
        kept: 0,
    };

    /// # Safety
    /// The values keep the invariant. In a download, `first` may be written through.
    #[inline(always)]
    pub unsafe fn new(first: *const T, step: isize, len: usize, kept: usize) -> Self {
        Self {
            first: first.cast_mut(),
            step,
            len,
            kept,
        }
    }

    /// # Safety
    /// `values` are part of the value that is being uploaded.
    #[inline(always)]
    pub unsafe fn of(values: &[T]) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { Self::new(values.as_ptr(), size_of::<T>() as isize, values.len(), 0) }
    }

    /// Those of `range` that it has.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Self {
        Self {
            first: self.at(range.start),
            step: self.step,
            len: range.end.min(self.len).saturating_sub(range.start),
            kept: self.kept.saturating_sub(range.start),
        }
    }

    /// # Safety
    /// Each value has an `F` at `offset`.
    #[inline(always)]
    pub unsafe fn field<F>(self, offset: usize) -> Line<F> {
        let first = self.first.wrapping_byte_add(offset).cast();
        // SAFETY: the fields stay as the values do.
        unsafe { Line::new(first, self.step, self.len, self.kept) }
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> *mut T {
        (self.first).wrapping_byte_offset((index as isize).wrapping_mul(self.step))
    }

    /// The values, if they lie side by side.
    #[inline(always)]
    pub fn slice(self) -> Option<*mut [T]> {
        let dense = self.step == size_of::<T>() as isize && self.len > 0;
        dense.then(|| ptr::slice_from_raw_parts_mut(self.first, self.len))
    }
}

impl<T: Nested> Line<T> {
    const SIZE: usize = T::__FORM.element.size;

    /// Gives `values` the length `len`, for overwriting.
    ///
    /// # Safety
    /// `values` are part of the value that is being downloaded into.
    #[inline(always)]
    pub unsafe fn fitted(values: &mut Vec<T>, len: usize) -> Self {
        let kept = values.len();
        if kept != len {
            fit(values, len);
        }
        // SAFETY: passed on to the caller.
        unsafe { Self::new(values.as_mut_ptr(), size_of::<T>() as isize, len, kept) }
    }

    /// Reports the children of the values.
    #[inline(always)]
    pub fn measure(self, cx: &mut Measure) {
        if T::__FORM.element.has_children {
            // SAFETY: by the invariant.
            (0..self.len).for_each(|index| T::__measure(unsafe { &*self.at(index) }, cx));
        }
    }

    /// Writes the values to the cells that start at `start` and lie `step` bytes apart.
    ///
    /// # Safety
    /// Each cell of `out` is written once.
    #[inline(always)]
    pub unsafe fn pack(self, out: &Cells<'_>, start: usize, step: usize, cx: &mut Pack<'_>) {
        let Some(last) = self.len.checked_sub(1) else {
            return;
        };
        let span = last * step + Self::SIZE;
        assert!(start + span <= out.0.len(), "cells lie outside their block");
        let first = out.0.cast::<u8>().wrapping_add(start);
        // SAFETY: the bytes are inside the block, and by the caller's promise nothing refers to them.
        let cells = |at: usize, len| unsafe { slice::from_raw_parts_mut(first.add(at), len) };
        if let Some(values) = self.slice().filter(|_| step == Self::SIZE) {
            // SAFETY: by the invariant.
            return loops::pack_each(unsafe { &*values }, cells(0, span), cx, |_| {});
        }
        for index in 0..self.len {
            let (value, cell) = (self.at(index), cells(index * step, Self::SIZE));
            // SAFETY: by the invariant. All bytes of a flat value are initialised.
            unsafe {
                match T::__FORM.pod {
                    true => ptr::copy_nonoverlapping(value.cast(), cell.as_mut_ptr(), Self::SIZE),
                    false => T::__pack(&*value, cell, cx),
                }
            }
        }
    }

    /// Overwrites the values from the cells that start at `start` and lie `step` bytes apart.
    ///
    /// # Safety
    /// The line was made for a download, which comes to each of its values once.
    #[inline(always)]
    pub unsafe fn unpack<'a>(
        self,
        bytes: &'a [u8],
        start: usize,
        step: usize,
        cx: &mut Unpack<'a>,
    ) {
        let Some(last) = self.len.checked_sub(1) else {
            return;
        };
        let bytes = &bytes[start..][..last * step + Self::SIZE];
        if let Some(values) = self.slice().filter(|_| step == Self::SIZE) {
            // SAFETY: by the invariant and the caller's promise.
            return loops::unpack_each(unsafe { &mut *values }, self.kept, bytes, cx, |_| {});
        }
        for index in 0..self.len {
            // SAFETY: as above, and the cell is inside `bytes`. Any bytes make a flat value.
            unsafe {
                let (value, at) = (self.at(index), index * step);
                let cell = bytes.get_unchecked(at..at + Self::SIZE);
                match T::__FORM.pod {
                    true => ptr::copy_nonoverlapping(cell.as_ptr(), value.cast(), Self::SIZE),
                    false => T::__unpack(&mut *value, cell, cx, index >= self.kept),
                }
            }
        }
    }
}
