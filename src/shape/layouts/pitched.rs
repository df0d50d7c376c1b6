//! `#[nestra(pitched)]`: its header, and `Vec<Vec<T>>` as a grid.

pub use nestra_engine::format::pitched::Extents;
use nestra_engine::format::pitched::{self, Header};
use nestra_engine::walk::memory::{AHEAD, prefetch_beyond};

use super::line::Line;
use super::matrix::{Lines, Matrix};
use super::{Layout, Pitched, pass_on, write_words};
use crate::shape::walk::{Repacked, unpack_repacked};
use crate::shape::{Form, Kind, Measure, Nested, Pack, Reach, Type, Unpack};

/// What can be pitched: a `Vec<Vec<T>>`, and with the feature `ndarray` an `Array2` or an `Array3`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be `pitched`",
    label = "this layout has rows of one length, so it takes a `Vec<Vec<T>>`",
    note = "with the feature `ndarray` it also takes an `Array2<T>` or an `Array3<T>`"
)]
pub trait PitchedContainer: Nested {
    /// The type of its elements.
    type Cell: Nested;

    #[doc(hidden)]
    type Lines: Lines<Cell = Self::Cell>;

    #[doc(hidden)]
    const RANK: usize;

    /// # Safety
    /// `self` is part of the value that is being uploaded.
    #[doc(hidden)]
    unsafe fn __lines(&self) -> (Self::Lines, Extents);

    /// Makes as many rows as `extents` have, for overwriting.
    ///
    /// # Safety
    /// `self` is part of the value that is being downloaded into.
    #[doc(hidden)]
    unsafe fn __fitted(&mut self, extents: Extents) -> Self::Lines;
}

/// The members of a type that is a pitched `$Grid` on the device, which `$grid` finds in `$this`.
macro_rules! pitched_walks {
    ($Grid:ty, |$this:ident| $grid:expr) => {
        const __FORM: Form = $crate::shape::layouts::pitched::form(<$Grid>::RANK);

        fn __type() -> Type {
            let cell = <<$Grid as PitchedContainer>::Cell>::__type;
            Type::new::<Self>(Kind::Laid(Layout::Pitched(<$Grid>::RANK), cell))
        }

        fn __measure($this: &Self, cx: &mut Measure) {
            $crate::shape::layouts::pitched::measure(&$grid, cx);
        }

        fn __pack($this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
            $crate::shape::layouts::pitched::pack(&$grid, out, cx);
        }

        fn __unpack<'a>($this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
            $crate::shape::layouts::pitched::unpack(&mut $grid, bytes, cx);
        }
    };
}
#[cfg(feature = "ndarray")]
pub(crate) use pitched_walks;

pub const fn form(rank: usize) -> Form {
    let mut form = Form::SEQUENCE;
    form.element.size = pitched::header_bytes(rank);
    form
}

pub fn measure<G: PitchedContainer>(grid: &G, cx: &mut Measure) {
    // SAFETY: the upload borrows its root to its end.
    let (lines, extents) = unsafe { grid.__lines() };
    let matrix = Matrix::new(lines, extents);
    if matrix.may_be_even(cx) {
        matrix.report(cx);
    }
}

pub fn pack<G: PitchedContainer>(grid: &G, out: &mut [u8], cx: &mut Pack<'_>) {
    // SAFETY: as in `measure`.
    let (lines, extents) = unsafe { grid.__lines() };
    let address = Matrix::new(lines, extents).place(cx);
    let pitch = pitched::row(G::Cell::__FORM.element, extents[2]).size;
    write_words(out, &[address as usize, pitch]);
    write_words(&mut out[16..], &extents[3 - G::RANK..]);
}

pub fn unpack<'a, G: PitchedContainer>(grid: &mut G, bytes: &'a [u8], cx: &mut Unpack<'a>) {
    let Header {
        address, extents, ..
    } = match Header::read(bytes, G::Cell::__FORM.element) {
        Ok(header) => header,
        Err(problem) => return cx.reject(problem),
    };
    // SAFETY: the download borrows its root to its end, and comes to each part only once.
    unsafe {
        let fitted = || Matrix::fitted(grid.__fitted(extents), extents);
        unpack_repacked(address, Matrix::<G::Lines>::shape_of(extents), cx, fitted);
    }
}

// SAFETY: it is not flat, and its run passes on its own elements.
unsafe impl<C: PitchedContainer> Nested for Pitched<C> {
    pass_on!();
    pitched_walks!(C, |this| this.0);
}

#[diagnostic::do_not_recommend]
impl<T: Nested> PitchedContainer for Vec<Vec<T>> {
    type Cell = T;
    type Lines = Line<Vec<T>>;
    const RANK: usize = 2;

    unsafe fn __lines(&self) -> (Self::Lines, Extents) {
        let columns = self.first().map_or(0, Vec::len);
        // SAFETY: passed on to the caller.
        (unsafe { Line::of(self) }, [1, self.len(), columns])
    }

    unsafe fn __fitted(&mut self, extents: Extents) -> Self::Lines {
        // SAFETY: passed on to the caller.
        unsafe { Line::fitted(self, extents[1]) }
    }
}

impl<T: Nested> Lines for Line<Vec<T>> {
    type Cell = T;
    const SEPARATE: bool = true;

    #[inline(always)]
    unsafe fn row(&self, row: usize) -> Line<T> {
        // SAFETY: passed on to the caller.
        unsafe { Line::of(&*self.at(row)) }
    }

    #[inline(always)]
    unsafe fn fitted_row(&self, row: usize, columns: usize) -> Line<T> {
        // SAFETY: passed on to the caller.
        unsafe { Line::fitted(&mut *self.at(row), columns) }
    }

    #[inline(always)]
    unsafe fn prefetch_after(&self, row: usize, end: usize, reach: Reach) {
        if row + AHEAD < end {
            prefetch_beyond(self.at(row + AHEAD));
            // SAFETY: passed on to the caller.
            Nested::__prefetch(unsafe { &*self.at(row + AHEAD) }, reach);
        }
    }
}
