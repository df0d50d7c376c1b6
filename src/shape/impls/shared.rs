//! `Rc`, `Arc` and their `Weak`s: on the device, pointers into a pool of the values of one type.

use std::ptr::with_exposed_provenance;
use std::rc::{self, Rc};
use std::sync::{self, Arc};

use nestra_engine::walk::MAX_DEPTH;
use nestra_schema::ValidationError;

use super::boxes::pointer;
use crate::shape::walk::{
    Counted, DownloadState, SharedType, UploadState, discard, off_stack, replace,
};
use crate::shape::{
    Discard, DropQueue, Form, GraphVisitor, Kind, Nested, Owner, Pack, Traits, TypeIx, Types,
    Unpack,
};

#[inline(always)]
fn pack<P: Counted>(target: *const P::Target, out: &mut [u8]) {
    let address =
        UploadState::current(|upload| upload.object(SharedType::of::<P>(), target.addr()));
    out.copy_from_slice(&address.to_le_bytes());
}

/// A new pointer to a value that the current download is building.
#[inline]
fn another<P: Counted + Clone>(address: usize) -> P {
    // SAFETY: the download has such an address from `into_raw`, and keeps its count.
    let held =
        std::mem::ManuallyDrop::new(unsafe { P::from_raw(with_exposed_provenance(address)) });
    P::clone(&held)
}

/// The value that `bytes` point to.
#[inline]
fn find<P: Counted + Clone>(bytes: &[u8], cx: &mut Unpack<'_>) -> Option<P> {
    let found = DownloadState::object(SharedType::of::<P>(), pointer(bytes));
    if found.is_none() {
        cx.reject(ValidationError::other("it points to no shared value"));
    }
    found.map(another)
}

macro_rules! counted {
    ($Strong:ident, $Weak:ty, $traits:expr) => {
        impl<T: Nested> Counted for $Strong<T> {
            type Target = T;

            fn make() -> Self {
                if !T::__FORM.pod {
                    return off_stack(|| Self::new(T::__placeholder()));
                }
                let shared = Self::new_uninit();
                // SAFETY: this is the only pointer to room for one value, and zero bytes make a
                // valid flat one.
                unsafe {
                    $Strong::as_ptr(&shared).cast_mut().write_bytes(0, 1);
                    shared.assume_init()
                }
            }

            fn into_raw(this: Self) -> *const T {
                Self::into_raw(this)
            }

            unsafe fn from_raw(raw: *const T) -> Self {
                // SAFETY: passed on to the caller.
                unsafe { Self::from_raw(raw) }
            }
        }

        // SAFETY: it is not flat, and reports only the target that it keeps alive.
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
            fn __placeholder() -> Self {
                let any = DownloadState::any_object(SharedType::of::<Self>());
                any.map_or_else(Counted::make, another)
            }

            #[inline(always)]
            fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
                cx.object(
                    SharedType::of::<Self>(),
                    Self::as_ptr(this).expose_provenance(),
                );
            }

            #[inline(always)]
            fn __pack(this: &Self, out: &mut [u8], _: &mut Pack<'_>) {
                pack::<Self>(Self::as_ptr(this), out);
            }

            #[inline]
            fn __unpack<'a>(
                this: &mut Self,
                bytes: &'a [u8],
                cx: &mut Unpack<'a>,
                placeholder: bool,
            ) {
                if let Some(found) = find(bytes, cx) {
                    replace(this, found, placeholder);
                }
            }

            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                match Self::get_mut(this) {
                    _ if T::__FORM.pointer_free => {}
                    Some(only) if queue.depth() < MAX_DEPTH => {
                        queue.below(|queue| queue.each(std::slice::from_mut(only)));
                    }
                    // Whichever pointer goes last is one on the pile.
                    _ => {
                        let last = this.clone();
                        queue.keep(|queue| Self::into_inner(last).map_or((), |it| queue.take(it)));
                    }
                }
            }

            unsafe fn __discard(this: &mut Self, _: &mut Discard) {
                // SAFETY: the caller does not use or drop `this` again.
                let last = unsafe { std::ptr::read(this) };
                if !T::__FORM.pod {
                    off_stack(|| Self::into_inner(last).map(discard));
                }
            }
        }

        // SAFETY: it is not flat, and reports only a target that it has the upload keep alive.
        unsafe impl<T: Nested> Nested for $Weak {
            const __FORM: Form = Form::WEAK;

            fn __schema(types: &mut Types) -> TypeIx {
                types
                    .with(Traits::HELD)
                    .builtin::<Self>(|types| Kind::Pointer {
                        to: T::__schema(types),
                        owner: Owner::Weak($Strong::<T>::__schema(types)),
                    })
            }

            #[inline]
            fn __placeholder() -> Self {
                Self::new()
            }

            fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
                if let Some(strong) = this.upgrade() {
                    Nested::__discover(&strong, cx);
                    UploadState::current(|upload| upload.hold(strong));
                }
            }

            #[inline(always)]
            fn __pack(this: &Self, out: &mut [u8], _: &mut Pack<'_>) {
                pack::<$Strong<T>>(this.as_ptr(), out);
            }

            #[inline]
            fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
                let found = (pointer(bytes) != 0).then(|| find(bytes, cx)).flatten();
                *this = found.as_ref().map_or_else(Self::new, $Strong::downgrade);
            }

            unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
                crate::shape::VisitMut::skipped(discard, this);
            }
        }
    };
}

counted!(Rc, rc::Weak<T>, Traits::SHARED | Traits::UNSYNC);
counted!(Arc, sync::Weak<T>, Traits::SHARED);
