//! Any `Nested` type as the cell of a layout.

use std::marker::PhantomData;

use nestra_engine::layouts::{CellType, PackCell, StridedCells, UnpackCell};
use nestra_engine::walk::Element;

use crate::shape::walk::{SinkRun, SourceRun, loops};
use crate::shape::{Measure, Nested, Pack, Unpack};

/// Cells of the type `T`.
pub struct CellOf<T>(PhantomData<T>);

impl<T: Nested> CellOf<T> {
    pub const NEW: Self = Self(PhantomData);
    const SIZE: usize = T::__FORM.element.size;
}

impl<T> Clone for CellOf<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for CellOf<T> {}

// SAFETY: `Nested` promises that a POD type has the same bytes on both sides, and that any are valid.
unsafe impl<T: Nested> CellType for CellOf<T> {
    type Host = T;

    #[inline(always)]
    fn element(self) -> Element {
        T::__FORM.element
    }

    #[inline(always)]
    fn is_pod(self) -> bool {
        T::__FORM.pod
    }
}

impl<T: Nested> PackCell<SourceRun> for CellOf<T> {
    #[inline(always)]
    fn measure(self, cells: StridedCells<T>, cx: &mut Measure) {
        if T::__FORM.element.has_children {
            let cells = (0..cells.len()).filter_map(|index| cells.get(index));
            cells.for_each(|cell| T::__measure(cell, cx));
        }
    }

    #[inline(always)]
    fn pack(self, cells: StridedCells<T>, out: &mut [u8], step: usize, cx: &mut Pack<'_>) {
        if T::__FORM.pod {
            // SAFETY: a POD value has no padding.
            return unsafe { cells.copy_to(out, step, Self::SIZE) };
        }
        match cells.as_slice().filter(|_| step == Self::SIZE) {
            Some(all) => loops::pack_each(all, &mut out[..all.len() * step], cx, |_| {}),
            None => cells.pack_each(out, step, Self::SIZE, |cell, out| T::__pack(cell, out, cx)),
        }
    }
}

impl<T: Nested> UnpackCell<SinkRun> for CellOf<T> {
    #[inline(always)]
    unsafe fn unpack<'a>(
        self,
        mut cells: StridedCells<T>,
        bytes: &'a [u8],
        step: usize,
        cx: &mut Unpack<'a>,
    ) {
        let kept = cells.kept();
        // SAFETY: the caller has the cells to itself, and any bytes are a valid POD value.
        unsafe {
            if T::__FORM.pod {
                return cells.copy_from(bytes, step, Self::SIZE);
            }
            match cells.as_mut_slice().filter(|_| step == Self::SIZE) {
                Some(all) => loops::unpack_each(all, kept, bytes, cx, |_| {}),
                None => cells.unpack_each(bytes, step, Self::SIZE, |cell, bytes, placeholder| {
                    T::__unpack(cell, bytes, cx, placeholder)
                }),
            }
        }
    }
}
