//! `#[nestra(soa)]`: hands a `Vec` of structs to the SoA driver.

use std::marker::PhantomData;
use std::sync::Arc;

use nestra_engine::layouts::{Pass, StridedCells, soa, unpack_soa};
use nestra_engine::walk::Element;

use super::rows::resize;
use super::{Column, Columns, Soa, Struct, delegate_walks};
use crate::shape::walk::{SinkRun, SourceRun};
use crate::shape::{Form, Kind, Measure, Nested, Pack, Reach, TypeIx, Types, Unpack};
use nestra_schema::ListLayout;

/// What can be `soa`: a `Vec` of any [`Struct`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be `soa`",
    label = "this layout has a column for each field, so it takes a `Vec` of derived structs or of tuples"
)]
pub trait SoaContainer: Nested {
    /// The struct.
    type Item: Nested;

    #[doc(hidden)]
    fn __structs(&self) -> &Vec<Self::Item>;

    #[doc(hidden)]
    fn __structs_mut(&mut self) -> &mut Vec<Self::Item>;
}

impl<S: Nested + Struct> SoaContainer for Vec<S> {
    type Item = S;

    fn __structs(&self) -> &Self {
        self
    }

    fn __structs_mut(&mut self) -> &mut Self {
        self
    }
}

// SAFETY: the type is not POD, and its run walks only the fields of its own elements.
unsafe impl<C: SoaContainer> Nested for Soa<C> {
    const __FORM: Form = Form::SEQUENCE;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::List {
            item: C::Item::__schema(types),
            layout: ListLayout::Soa,
        })
    }

    delegate_walks!();

    fn __measure(this: &Self, cx: &mut Measure) {
        // SAFETY: the upload borrows its root until it ends.
        let structs = unsafe { StridedCells::of(this.0.__structs()) };
        soa::measure(ColumnsOf::new(), structs, cx);
    }

    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: as above.
        let structs = unsafe { StridedCells::of(this.0.__structs()) };
        soa::pack(ColumnsOf::new(), structs, out, cx);
    }

    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        let structs = this.0.__structs_mut();
        // SAFETY: the download borrows its root until it ends, and comes to each part only once.
        unsafe { unpack_soa(ColumnsOf::new(), bytes, cx, |len| resize(structs, len)) }
    }
}

/// The columns of the struct `S`.
struct ColumnsOf<S>(Arc<Columns>, PhantomData<S>);

impl<S: Nested> ColumnsOf<S> {
    fn new() -> Self {
        Self(Columns::of::<S>(), PhantomData)
    }
}

impl<S> Clone for ColumnsOf<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<S: Nested> soa::Columns for ColumnsOf<S> {
    type Source = SourceRun;
    type Sink = SinkRun;
    type Struct = S;
    type Column = Column;

    fn shape(&self, len: usize) -> (Element, usize) {
        self.0.device.run(len)
    }

    fn widths(&self) -> Vec<usize> {
        self.0.device.widths.clone()
    }

    fn all(&self) -> &[Column] {
        &self.0.all
    }

    #[inline(always)]
    fn has_children(column: &Column) -> bool {
        S::__FORM.element.has_children && column.device.element.has_children
    }

    #[inline(always)]
    fn offset(column: &Column, count: usize, index: usize) -> usize {
        column.device.place(count, index)
    }

    #[inline(always)]
    fn prefetch(&self, value: &S, pass: Pass) {
        match pass {
            Pass::Measure => S::__prefetch(value, Reach::Branches),
            Pass::Pack => S::__prefetch(value, Reach::All),
        }
    }

    #[inline(always)]
    fn measure(&self, value: &S, cx: &mut Measure) {
        S::__measure(value, cx);
    }

    #[inline(always)]
    unsafe fn pack(column: &Column, structs: StridedCells<S>, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: passed on to the caller.
        unsafe { column.pack(structs, out, cx) }
    }

    #[inline(always)]
    unsafe fn unpack<'a>(
        column: &Column,
        structs: StridedCells<S>,
        bytes: &'a [u8],
        cx: &mut Unpack<'a>,
    ) {
        // SAFETY: passed on to the caller.
        unsafe { column.unpack(structs, bytes, cx) }
    }
}
