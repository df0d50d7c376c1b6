//! `#[nestra(interleaved)]`: hands a `Vec<Vec<T>>` to the interleaved driver.

use nestra_engine::layouts::{interleaved, unpack_interleaved};

use super::rows::VecRows;
use super::{Interleaved, delegate_walks};
use crate::shape::{Form, Kind, Measure, Nested, Pack, TypeIx, Types, Unpack};
use nestra_schema::ListLayout;

/// What can be interleaved: a `Vec<Vec<T>>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be `interleaved`",
    label = "this layout alternates the elements of rows, so it takes a `Vec<Vec<T>>`"
)]
pub trait InterleavedContainer: Nested {
    /// The type of its elements.
    type Cell: Nested;

    #[doc(hidden)]
    fn __rows(&self) -> &Vec<Vec<Self::Cell>>;

    #[doc(hidden)]
    fn __rows_mut(&mut self) -> &mut Vec<Vec<Self::Cell>>;
}

#[diagnostic::do_not_recommend]
impl<T: Nested> InterleavedContainer for Vec<Vec<T>> {
    type Cell = T;

    fn __rows(&self) -> &Self {
        self
    }

    fn __rows_mut(&mut self) -> &mut Self {
        self
    }
}

// SAFETY: the type is not POD, and its runs walk only the elements of its own rows.
unsafe impl<C: InterleavedContainer> Nested for Interleaved<C> {
    const __FORM: Form = Form::SEQUENCE;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::List {
            item: C::Cell::__schema(types),
            layout: ListLayout::Interleaved,
        })
    }

    delegate_walks!();

    fn __measure(this: &Self, cx: &mut Measure) {
        // SAFETY: the upload borrows its root until it ends.
        interleaved::measure(unsafe { VecRows::of(this.0.__rows()) }, cx);
    }

    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: as above.
        interleaved::pack(unsafe { VecRows::of(this.0.__rows()) }, out, cx);
    }

    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        let rows = this.0.__rows_mut();
        // SAFETY: the download borrows its root until it ends, and comes to each part only once.
        unsafe { unpack_interleaved(bytes, cx, |count| VecRows::resized(rows, count)) }
    }
}
