//! ndarray's arrays of two and three dimensions. They are pitched, with or without the attribute.

use std::slice;

use ndarray::{Array, Dimension, Ix2, Ix3};
use nestra_engine::walk::MAX_DEPTH;

use super::sequences::{explore, fit};
use crate::shape::layouts::Layout;
use crate::shape::layouts::line::Line;
use crate::shape::layouts::matrix::Lines;
use crate::shape::layouts::pitched::{Extents, PitchedContainer, pitched_walks};
use crate::shape::walk::dispose;
use crate::shape::{
    Discard, DropQueue, Form, GraphVisitor, Kind, Measure, Nested, Pack, Type, Unpack, VisitMut,
};

/// The rows of an array with any strides.
pub struct Strided<T> {
    first: *const T,
    /// The rows of one plane, and the columns.
    lens: [usize; 2],
    /// Along each axis, in bytes.
    steps: [isize; 3],
    /// In a download, whether the elements are the user's, and not blanks.
    kept: bool,
}

impl<T> Clone for Strided<T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

/// `values` at the end of three, the others being `missing`.
fn three<N: Copy>(values: &[N], missing: N) -> [N; 3] {
    let mut all = [missing; 3];
    all[3 - values.len()..].copy_from_slice(values);
    all
}

impl<T> Strided<T> {
    fn new(first: *const T, shape: &[usize], strides: &[isize], kept: bool) -> Self {
        let [_, rows, columns] = three(shape, 1);
        // An axis of length 1 may have any stride.
        let steps = three(strides, 0).map(|stride| stride.wrapping_mul(size_of::<T>() as isize));
        Self {
            first,
            lens: [rows, columns],
            steps,
            kept,
        }
    }
}

impl<T: Nested> Lines for Strided<T> {
    type Cell = T;
    const SEPARATE: bool = false;

    #[inline(always)]
    unsafe fn row(&self, row: usize) -> Line<T> {
        let ([rows, columns], [plane_step, row_step, step]) = (self.lens, self.steps);
        let (plane, row) = if row < rows {
            (0, row)
        } else {
            (row / rows, row % rows)
        };
        let first = (self
            .first
            .wrapping_byte_offset((plane as isize).wrapping_mul(plane_step)))
        .wrapping_byte_offset((row as isize).wrapping_mul(row_step));
        // SAFETY: these are elements of the array, and those of an owned array do not overlap.
        unsafe { Line::new(first, step, columns, if self.kept { columns } else { 0 }) }
    }

    #[inline(always)]
    unsafe fn fitted_row(&self, row: usize, _: usize) -> Line<T> {
        // SAFETY: `first` came from a mutable borrow.
        unsafe { self.row(row) }
    }

    fn scattered(&self) -> bool {
        self.steps[2].unsigned_abs() > size_of::<T>()
    }
}

/// Gives `array` the shape `extents`. If it has that already, it keeps its strides too.
fn reshape<T: Nested, D: Dimension>(array: &mut Array<T, D>, extents: Extents) -> Strided<T>
where
    Array<T, D>: Nested,
{
    let mut shape = array.raw_dim();
    (shape.slice_mut()).copy_from_slice(&extents[3 - array.ndim()..]);
    let kept = shape == array.raw_dim();
    if !kept {
        let mut values = Vec::new();
        fit(&mut values, shape.size());
        let placeholder = Array::from_shape_vec(shape, values).expect("the header was checked");
        dispose(std::mem::replace(array, placeholder));
    }
    Strided::new(array.as_mut_ptr(), array.shape(), array.strides(), kept)
}

macro_rules! array {
    ($Dimension:ty, $rank:literal) => {
        #[diagnostic::do_not_recommend]
        impl<T: Nested> PitchedContainer for Array<T, $Dimension> {
            type Cell = T;
            type Lines = Strided<T>;
            const RANK: usize = $rank;

            unsafe fn __lines(&self) -> (Strided<T>, Extents) {
                let lines = Strided::new(self.as_ptr(), self.shape(), self.strides(), true);
                (lines, three(self.shape(), 1))
            }

            unsafe fn __fitted(&mut self, extents: Extents) -> Strided<T> {
                reshape(self, extents)
            }
        }

        // SAFETY: it is not flat, and its walks pass on its own elements.
        unsafe impl<T: Nested> Nested for Array<T, $Dimension> {
            pitched_walks!(Self, |this| *this);

            fn __placeholder() -> Self {
                Self::from_shape_simple_fn([0; $rank], T::__placeholder)
            }

            fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
                match this.as_slice_memory_order() {
                    _ if T::__FORM.pointer_free => {}
                    Some(all) => explore(all, cx),
                    None => this
                        .iter()
                        .for_each(|one| explore(slice::from_ref(one), cx)),
                }
            }

            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                if T::__FORM.pointer_free {
                } else if queue.depth() < MAX_DEPTH {
                    queue.below(|queue| this.iter_mut().for_each(|value| queue.part(value)));
                } else if !this.is_empty() {
                    queue.keep_value(std::mem::replace(this, Self::__placeholder()));
                }
            }

            unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
                discard.skipped(this);
            }
        }
    };
}

array!(Ix2, 2);
array!(Ix3, 3);
