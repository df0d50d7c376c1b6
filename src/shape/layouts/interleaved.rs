//! `#[nestra(interleaved)]`: hands a `Vec<Vec<T>>` to the interleaved driver.

use nestra_schema::{Kind, ListLayout, TypeIx};

use super::rows::{measure_interleaved, pack_interleaved, unpack_interleaved};
use super::wrappers::{Interleaved, delegate_walks};
use crate::shape::{Form, Inspect, Measure, Nested, Pack, Types, Unpack};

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
#[allow(unsafe_code)]
unsafe impl<C: InterleavedContainer> Nested for Interleaved<C> {
    const __FORM: Form = Form::LIST;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::List {
            item: C::Cell::__schema(types),
            layout: ListLayout::Interleaved,
        })
    }

    delegate_walks!();

    fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
        walk.rows(
            ListLayout::Interleaved,
            None,
            this.0.__rows().iter().map(|row| row.iter()),
        );
    }

    fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
        measure_interleaved(this.0.__rows(), cx);
    }

    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        pack_interleaved(this.0.__rows(), out, cx);
    }

    fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
        unpack_interleaved(this.0.__rows_mut(), bytes, cx);
    }
}
