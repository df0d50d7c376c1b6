//! `#[nestra(soa)]`: hands a `Vec` of structs to the SoA driver.

use nestra_schema::{Kind, ListLayout, TypeIx};

use super::columns::{self, Struct};
use super::wrappers::{Soa, delegate_walks};
use crate::shape::{Form, Inspect, Measure, Nested, Pack, Types, Unpack};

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
#[allow(unsafe_code)]
unsafe impl<C: SoaContainer> Nested for Soa<C> {
    const __FORM: Form = Form::LIST;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::List {
            item: C::Item::__schema(types),
            layout: ListLayout::Soa,
        })
    }

    delegate_walks!();

    fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
        columns::inspect(this.0.__structs(), walk);
    }

    fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
        columns::measure(this.0.__structs(), cx);
    }

    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        columns::pack(this.0.__structs(), out, cx);
    }

    fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
        columns::unpack(this.0.__structs_mut(), bytes, cx);
    }
}
