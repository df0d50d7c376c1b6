//! `Rc`, `Arc` and their `Weak`s: on the device, pointers into a pool of the objects of one type.

use std::rc::{self, Rc};
use std::sync::{self, Arc};

use nestra_engine::walk::MAX_DEPTH;
use nestra_schema::{Kind, Owner, TypeIx, ValidationError};

use super::boxes::address;
use crate::shape::walk::{
    CurrentUpload, Discarded, DownloadState, DropQueue, GraphVisitor, SharedPointer, SharedType,
    discard, in_own_frame, replace,
};
use crate::shape::{DeepWalk, Form, Inspect, Internal, Nested, Pack, Traits, Types, Unpack};

#[inline(always)]
fn pack<P: SharedPointer>(target: *const P::Target, out: &mut [u8], cx: &mut Pack<'_, '_>) {
    let address = CurrentUpload::from(cx).object(SharedType::of::<P>(), target.addr());
    out.copy_from_slice(&address.to_le_bytes());
}

/// A new pointer to the object that `bytes` point to.
#[inline]
fn find<P: SharedPointer>(bytes: &[u8], cx: &mut Unpack<'_, '_>) -> Option<P> {
    let found = DownloadState::object(address(bytes));
    if found.is_none() {
        cx.reject(ValidationError::other("it points to no shared value"));
    }
    found
}

macro_rules! shared {
    ($Strong:ident, $Weak:ty, $traits:expr) => {
        // SAFETY: the type is not POD, and reports only the target that it keeps alive.
        #[allow(unsafe_code)]
        unsafe impl<T: Nested> Nested for $Strong<T> {
            const __FORM: Form = Form::SHARED;

            fn __schema(types: &mut Types) -> TypeIx {
                let pointer = types.with($traits).builtin::<Self>(|types| Kind::Pointer {
                    to: T::__schema(types),
                    owner: Owner::Shared,
                });
                types.facts.shared.push((SharedType::of::<Self>(), pointer));
                pointer
            }

            #[inline]
            fn __placeholder(_: Internal) -> Self {
                DownloadState::any_object().unwrap_or_else(SharedPointer::with_placeholder)
            }

            #[inline(always)]
            fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
                CurrentUpload::discover_shared(this, cx);
            }

            #[inline(always)]
            fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
                pack::<Self>(Self::as_ptr(this), out, cx);
            }

            #[inline]
            fn __unpack<'a, 'v>(
                this: &'v mut Self,
                bytes: &'a [u8],
                cx: &mut Unpack<'a, 'v>,
                is_placeholder: bool,
            ) {
                if let Some(found) = find(bytes, cx).filter(|found| !Self::ptr_eq(found, this)) {
                    replace(this, found, is_placeholder);
                }
            }

            fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
                walk.shared(Some(this), false);
            }

            fn __walk_deep<'v>(this: &'v mut Self, walk: &mut DeepWalk<'_, 'v>) {
                walk.shared(this, false);
            }

            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                match Self::get_mut(this) {
                    _ if T::__FORM.pointer_free => {}
                    Some(only) if queue.depth() < MAX_DEPTH => {
                        queue.descend(|queue| queue.each(std::slice::from_mut(only)));
                    }
                    // The queue keeps a pointer, so the last one to be dropped is always the queue's.
                    _ => {
                        let last = this.clone();
                        queue.defer(|queue| {
                            Self::into_inner(last).map_or((), |it| queue.drop_shallow(it))
                        });
                    }
                }
            }

            fn __discard(this: Discarded<'_, Self>) {
                let last = this.into_inner();
                if !T::__FORM.pod {
                    in_own_frame(|| Self::into_inner(last).map(discard));
                }
            }
        }

        // SAFETY: the type is not POD, and reports only a target that the upload then keeps alive.
        #[allow(unsafe_code)]
        unsafe impl<T: Nested> Nested for $Weak {
            const __FORM: Form = Form::WEAK;

            fn __schema(types: &mut Types) -> TypeIx {
                types
                    .with(Traits::GUARDED)
                    .builtin::<Self>(|types| Kind::Pointer {
                        to: T::__schema(types),
                        owner: Owner::Weak($Strong::<T>::__schema(types)),
                    })
            }

            #[inline]
            fn __placeholder(_: Internal) -> Self {
                Self::new()
            }

            fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
                if let Some(strong) = this.upgrade() {
                    CurrentUpload::discover_upgraded(strong, cx);
                }
            }

            #[inline(always)]
            fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
                pack::<$Strong<T>>(this.as_ptr(), out, cx);
            }

            #[inline]
            fn __unpack<'a, 'v>(
                this: &'v mut Self,
                bytes: &'a [u8],
                cx: &mut Unpack<'a, 'v>,
                _: bool,
            ) {
                let found = (address(bytes) != 0).then(|| find(bytes, cx)).flatten();
                *this = found.as_ref().map_or_else(Self::new, $Strong::downgrade);
            }

            fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
                walk.shared(this.upgrade().as_ref(), true);
            }

            fn __walk_deep<'v>(this: &'v mut Self, walk: &mut DeepWalk<'_, 'v>) {
                if let Some(mut strong) = this.upgrade() {
                    walk.shared(&mut strong, true);
                }
            }

            fn __discard(this: Discarded<'_, Self>) {
                drop(this.into_inner());
            }
        }
    };
}

shared!(Rc, rc::Weak<T>, Traits::SHARED | Traits::NOT_SYNC);
shared!(Arc, sync::Weak<T>, Traits::SHARED);
