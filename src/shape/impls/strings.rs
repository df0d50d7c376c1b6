//! `String` and the other texts: a list of bytes that must come back as UTF-8.

use std::borrow::Cow;

use nestra_engine::format::header;
use nestra_engine::walk::Found;
use nestra_schema::{Kind, TypeIx, ValidationError};

use super::lists::uploaded_as_slice;
use crate::shape::walk::{View, children, loops, proxy};
use crate::shape::{
    CurrentUpload, Discarded, Form, GraphVisitor, Inspect, Internal, Measure, Nested, Pack,
    Prefetch, Row, Types, Unpack, VisitMut,
};

/// `$text` is the `str` of `$this`, and `$unpack` overwrites it.
macro_rules! text {
    ($type:ty, $schema:expr, |$this:ident| $text:expr, $unpack:expr) => {
        // SAFETY: a text is not POD, and its walks pass on its own bytes.
        #[allow(unsafe_code)]
        unsafe impl Nested for $type {
            uploaded_as_slice!(|$this| $text.as_bytes());

            fn __schema(types: &mut Types) -> TypeIx {
                $schema(types)
            }

            #[inline]
            fn __unpack<'a, 'v>(
                this: &'v mut Self,
                bytes: &'a [u8],
                cx: &mut Unpack<'a, 'v>,
                _: bool,
            ) {
                $unpack(this, bytes, cx);
            }

            fn __inspect<'v>($this: &'v Self, walk: &mut impl Inspect<'v>) {
                walk.list([$text.as_bytes(), &[]]);
            }
        }
    };
}

#[inline]
fn unpack_string<'a, 'v>(this: &'v mut String, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>) {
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

fn unpack_boxed<'a, 'v>(this: &'v mut Box<str>, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>) {
    proxy::unpack(this, bytes, cx, |this, text: String| {
        *this = text.into();
        Ok(())
    });
}

text!(
    String,
    |types: &mut Types| types.builtin::<Self>(|_| Kind::String),
    |this| this,
    unpack_string
);
text!(
    Box<str>,
    Types::same_as::<Self, String>,
    |this| this,
    unpack_boxed
);
text!(
    Cow<'static, str>,
    Types::same_as::<Self, String>,
    |this| this,
    |this: &'v mut Self, bytes, cx| { unpack_string(this.to_mut(), bytes, cx) }
);
// A download makes a shared `str` complete, and overwrites no other.
text!(
    View<str>,
    Types::same_as::<Self, String>,
    |this| this.get(),
    |_, _, _| ()
);
