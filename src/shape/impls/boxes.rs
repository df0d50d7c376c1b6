//! `Box<T>`: on the device, a pointer to a run of one.

use std::mem::MaybeUninit;
use std::slice::{from_mut, from_ref};

use nestra_engine::walk::memory::prefetch_along;

use super::sequences::{explore, measure, place, unpack_at};
use crate::shape::walk::{DownloadState, loops, off_stack};
use crate::shape::{
    Discard, DropQueue, Form, GraphVisitor, Kind, Measure, Nested, Owner, Pack, Reach, TypeIx,
    Types, Unpack, VisitMut,
};

/// Where a chain of boxes is cut for dropping. It is deep, since the cut leaves a blank behind.
const CUT_DEPTH: usize = 128;

/// The pointer in the device bytes of one.
#[inline(always)]
pub(super) fn pointer(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes.try_into().expect("a field has its size"))
}

#[inline(always)]
#[allow(clippy::borrowed_box)]
fn look_ahead<T>(boxed: &Box<T>) {
    prefetch_along(
        std::ptr::from_ref(boxed).cast(),
        (&raw const **boxed).cast(),
    );
}

// SAFETY: a box is not flat, and its walks pass on its own target.
unsafe impl<T: Nested> Nested for Box<T> {
    const __FORM: Form = Form::OWNED;

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::Pointer {
            to: T::__schema(types),
            owner: Owner::Unique,
        })
    }

    #[inline]
    fn __placeholder() -> Self {
        if !T::__FORM.pod {
            return off_stack(|| Self::new(T::__placeholder()));
        }
        let mut boxed = Self::new_uninit();
        // SAFETY: it has room for one value, and zero bytes make a valid flat one.
        unsafe {
            boxed.as_mut_ptr().write_bytes(0, 1);
            boxed.assume_init()
        }
    }

    #[inline(always)]
    fn __prefetch(this: &Self, reach: Reach) {
        loops::prefetch(from_ref(&**this), reach);
    }

    #[inline(always)]
    fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
        explore(from_ref(&**this), cx);
    }

    #[inline(always)]
    fn __measure(this: &Self, cx: &mut Measure) {
        look_ahead(this);
        measure(from_ref(&**this), cx);
    }

    #[inline(always)]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        look_ahead(this);
        out.copy_from_slice(&place(from_ref(&**this), cx).to_le_bytes());
    }

    #[inline(always)]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, placeholder: bool) {
        unpack_at(pointer(bytes), 1, cx, || {
            (from_mut(&mut **this), usize::from(!placeholder))
        });
    }

    #[inline]
    fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
        if queue.depth() < CUT_DEPTH {
            queue.below(|queue| queue.each(from_mut(&mut **this)));
        } else if !T::__FORM.pointer_free {
            queue.keep_value(std::mem::replace(
                this,
                DownloadState::outside(Self::__placeholder),
            ));
        }
    }

    unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
        discard.part(&mut **this);
        // SAFETY: the caller does not use or drop `this` again, and its target is gone.
        drop(unsafe {
            std::ptr::from_mut(this)
                .cast::<Box<MaybeUninit<T>>>()
                .read()
        });
    }
}
