//! `Box<T>`: on the device, a pointer to a run of one value.

use std::slice::{from_mut, from_ref};

use nestra_engine::walk::memory::prefetch_around;
use nestra_schema::{Kind, Owner, TypeIx};

use crate::shape::nested::placeholder;
use crate::shape::walk::{DownloadState, children, discard_box, in_own_frame, loops, new_box, pod};
use crate::shape::{
    Discarded, DropQueue, Form, GraphVisitor, Inspect, Internal, Measure, Nested, Pack, Prefetch,
    Types, Unpack, VisitDeep, VisitMut,
};

/// The depth at which a chain of boxes is cut for dropping. Each cut allocates a placeholder, so
/// cuts are rarer here than in other containers.
const CUT_DEPTH: usize = 128;

/// The address in the device bytes of a pointer.
#[inline(always)]
pub(super) fn address(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes.try_into().expect("a field has its size"))
}

// SAFETY: a box is not POD, and its walks pass on its own target.
#[allow(unsafe_code)]
unsafe impl<T: Nested> Nested for Box<T> {
    const __FORM: Form = Form::BOX;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::Pointer {
            to: T::__schema(types),
            owner: Owner::Unique,
        })
    }

    #[inline]
    fn __placeholder(_: Internal) -> Self {
        match T::__FORM.pod {
            true => pod::zeroed_box(),
            false => in_own_frame(|| Box::write(new_box(), placeholder())),
        }
    }

    #[inline(always)]
    fn __prefetch(this: &Self, which: Prefetch) {
        loops::prefetch(from_ref(&**this), which);
    }

    #[inline(always)]
    fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
        children::discover(from_ref(&**this), cx);
    }

    #[inline(always)]
    fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
        prefetch_around((&raw const **this).cast());
        children::measure(from_ref(&**this), cx);
    }

    #[inline(always)]
    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        prefetch_around((&raw const **this).cast());
        out.copy_from_slice(&children::pack(from_ref(&**this), cx).to_le_bytes());
    }

    #[inline(always)]
    fn __unpack<'a, 'v>(
        this: &'v mut Self,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, 'v>,
        is_placeholder: bool,
    ) {
        children::unpack(address(bytes), 1, cx, || {
            (from_mut(&mut **this), usize::from(!is_placeholder))
        });
    }

    #[inline]
    fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
        if !queue.should_cut(CUT_DEPTH) {
            queue.descend(|queue| queue.each(from_mut(&mut **this)));
        } else if !T::__FORM.pointer_free {
            queue.defer_value(std::mem::replace(this, DownloadState::outside(placeholder)));
        }
    }

    fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
        walk.boxed(&**this);
    }

    fn __walk_deep<'v>(this: &'v mut Self, walk: &mut impl VisitDeep<'v>) {
        walk.children([&mut **this].into_iter());
    }

    fn __discard(this: Discarded<'_, Self>, _: &mut impl for<'v> VisitMut<'v>) {
        discard_box(this);
    }
}
