//! `String`: a list of bytes that must come back as UTF-8.

use nestra_engine::format::header;
use nestra_engine::walk::Found;
use nestra_schema::{Kind, TypeIx, ValidationError};

use crate::shape::walk::{
    CurrentUpload, Discarded, Measure, Prefetch, Row, children, loops, proxy,
};
use crate::shape::{Form, Inspect, Internal, Nested, Pack, Types, Unpack};

// SAFETY: a string is not POD, and its walks pass on its own bytes.
#[allow(unsafe_code)]
unsafe impl Nested for String {
    const __FORM: Form = Form::LIST;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|_| Kind::String)
    }

    #[inline(always)]
    fn __placeholder(_: Internal) -> Self {
        Self::new()
    }

    #[inline(always)]
    fn __prefetch(this: &Self, which: Prefetch) {
        loops::prefetch(this.as_bytes(), which);
    }

    #[inline(always)]
    fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
        children::measure(this.as_bytes(), cx);
    }

    #[inline(always)]
    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        children::pack_list(this.as_bytes(), out, cx);
    }

    #[inline]
    fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
        let (address, len) = header(bytes);
        match cx.child(address, len, u8::__FORM.element) {
            Found::Here(text) => match str::from_utf8(text) {
                Ok(text) => text.clone_into(this),
                Err(cause) => cx.reject(ValidationError::not_utf8(cause)),
            },
            Found::Later(ticket) => proxy::unpack_string_later(this, len, ticket, cx),
            Found::Invalid => {}
        }
    }

    fn __row<'v>(this: &'v Self, upload: CurrentUpload<'v>) -> Option<Row<'v>> {
        upload.row(this.as_bytes())
    }

    fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
        walk.list(this.as_bytes());
    }

    fn __discard(this: Discarded<'_, Self>) {
        drop(this.into_inner());
    }
}
