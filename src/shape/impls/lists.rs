//! `Vec<T>` and `Box<[T]>`. On the device both are a pointer, which is null if they are empty, and a
//! length.

use std::mem::take;

use nestra_engine::format::header;
use nestra_engine::walk::{Element, MAX_DEPTH};
use nestra_schema::{Kind, ListLayout, TypeIx};

use crate::shape::walk::{
    CurrentUpload, Discarded, DropQueue, GraphVisitor, Measure, Prefetch, Row, children, loops,
    pod, resize_for_overwrite,
};
use crate::shape::{DeepWalk, Form, Inspect, Internal, Nested, Pack, Types, Unpack};

/// `$resize` gives `$this` the length `$len`.
macro_rules! list {
    ($type:ty, |$this:ident, $len:ident| $resize:expr) => {
        // SAFETY: a list is not POD, and its walks pass on its own elements.
        #[allow(unsafe_code)]
        unsafe impl<T: Nested> Nested for $type {
            const __FORM: Form = Form::LIST;

            const __POD_ROW: Option<Element> = match T::__FORM.pod {
                true => Some(T::__FORM.element),
                false => None,
            };

            #[inline(always)]
            fn __row_bytes(this: &Self, _: Internal) -> &[u8] {
                pod::bytes(this)
            }

            #[inline(always)]
            fn __row_bytes_mut(this: &mut Self, _: Internal) -> &mut [u8] {
                pod::bytes_mut(this)
            }

            fn __schema(types: &mut Types) -> TypeIx {
                types.builtin::<Self>(|types| Kind::List {
                    item: T::__schema(types),
                    layout: ListLayout::Rows,
                })
            }

            #[inline(always)]
            fn __placeholder(_: Internal) -> Self {
                Self::default()
            }

            #[inline(always)]
            fn __prefetch(this: &Self, which: Prefetch) {
                loops::prefetch(this, which);
            }

            #[inline(always)]
            fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
                children::discover(this, cx);
            }

            #[inline(always)]
            fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
                children::measure(this, cx);
            }

            #[inline(always)]
            fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
                children::pack_list(this, out, cx);
            }

            #[inline(always)]
            fn __unpack<'a, 'v>(
                $this: &'v mut Self,
                bytes: &'a [u8],
                cx: &mut Unpack<'a, 'v>,
                _: bool,
            ) {
                let (address, $len) = header(bytes);
                children::unpack(address, $len, cx, move || {
                    let existing = $this.len();
                    if existing != $len {
                        $resize;
                    }
                    (&mut { $this }[..], existing)
                });
            }

            fn __row<'v>(this: &'v Self, upload: CurrentUpload<'v>) -> Option<Row<'v>> {
                upload.row(this)
            }

            #[inline]
            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                if !queue.should_cut(MAX_DEPTH) {
                    queue.descend(|queue| queue.each(this));
                } else if !T::__FORM.pointer_free && !this.is_empty() {
                    queue.defer_value(take(this));
                }
            }

            fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
                walk.list(this);
            }

            fn __walk_deep<'v>(this: &'v mut Self, walk: &mut DeepWalk<'_, 'v>) {
                walk.children((0..).zip(this.iter_mut()));
            }

            fn __discard(this: Discarded<'_, Self>) {
                drop(this.into_inner());
            }
        }
    };
}

list!(Vec<T>, |this, len| resize_for_overwrite(this, len));
list!(Box<[T]>, |this, len| {
    let mut values = take(this).into_vec();
    resize_for_overwrite(&mut values, len);
    *this = values.into_boxed_slice();
});
