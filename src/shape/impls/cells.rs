//! `RefCell`, `Mutex` and `RwLock`: on the device, the plain value inside.
//!
//! An upload takes each while it explores and holds it to the end, so the walks after that read
//! the value without touching the cell.

use std::any::type_name;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError, RwLock, TryLockError, TryLockResult};

use nestra_backend::error;

use crate::shape::walk::UploadState;
use crate::shape::{
    Form, GraphVisitor, Nested, Pack, Reach, Traits, TypeIx, Types, Unpack, Visit, VisitMut,
    short_name,
};

/// Poisoning says that a thread panicked, not that the value is unsafe to read.
fn unpoisoned<G>(attempt: TryLockResult<G>) -> Option<G> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Has the upload hold `guard`, which is of `cell`.
fn hold<C: Nested, T: Nested>(
    cell: &C,
    guard: impl Deref<Target = T> + 'static,
    cx: &mut GraphVisitor<'_>,
) {
    let offset = std::ptr::from_ref(&*guard).addr() - std::ptr::from_ref(cell).addr();
    UploadState::current(|upload| {
        upload.note_offset::<C>(offset);
        upload.hold(guard);
    });
    // SAFETY: the value lies there, and the upload holds the guard.
    cx.part(unsafe { at::<C, T>(cell, offset) });
}

/// # Safety
/// A `T` lies `offset` bytes into `cell`, and nothing changes it.
#[inline(always)]
unsafe fn at<C, T>(cell: &C, offset: usize) -> &T {
    // SAFETY: passed on to the caller.
    unsafe { &*std::ptr::from_ref(cell).byte_add(offset).cast() }
}

/// The value of a cell that the current upload has explored.
#[inline(always)]
fn inside<C: Nested, T>(cell: &C) -> &T {
    // SAFETY: every cell of a type has its value at one offset, and the upload holds this one.
    unsafe { at(cell, UploadState::current(UploadState::offset::<C>)) }
}

/// `$take` gives a guard of `$cell` unless it is `$state`, and `$own` its value.
macro_rules! cell {
    ($Cell:ident, $traits:expr, $state:literal, |$cell:ident| $take:expr, $own:expr) => {
        // SAFETY: it has the device form of the value that its walks pass on.
        unsafe impl<T: Nested> Nested for $Cell<T> {
            const __FORM: Form = Form {
                pointer_free: false,
                ..T::__FORM.opaque()
            };

            fn __schema(types: &mut Types) -> TypeIx {
                types.with($traits).same_as::<Self, T>()
            }

            #[inline]
            fn __placeholder() -> Self {
                Self::new(T::__placeholder())
            }

            #[inline(always)]
            fn __parts(this: &Self, visit: &mut impl Visit) {
                visit.part::<T>(inside(this));
            }

            #[inline(always)]
            fn __parts_mut($cell: &mut Self, visit: &mut impl VisitMut) {
                visit.part::<T>($own);
            }

            /// The cell may not be held yet.
            #[inline(always)]
            fn __prefetch(_: &Self, _: Reach) {}

            fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
                // SAFETY: the upload drops the guard before its own borrow of the cell ends.
                let $cell: &'static Self = unsafe { &*std::ptr::from_ref(this) };
                match $take {
                    Some(guard) => hold(this, guard, cx),
                    None => cx.fail(error!(
                        InvalidArgument,
                        "cannot upload while a `{}` in the value is {}",
                        short_name(type_name::<Self>()),
                        $state
                    )),
                }
            }

            #[inline(always)]
            fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
                T::__pack(inside(this), out, cx);
            }

            #[inline(always)]
            fn __unpack<'a>(
                $cell: &mut Self,
                bytes: &'a [u8],
                cx: &mut Unpack<'a>,
                placeholder: bool,
            ) {
                T::__unpack($own, bytes, cx, placeholder);
            }
        }
    };
}

cell!(
    RefCell,
    Traits::HELD | Traits::UNSYNC,
    "borrowed",
    |cell| cell.try_borrow_mut().ok(),
    cell.get_mut()
);
cell!(
    Mutex,
    Traits::HELD,
    "locked",
    |cell| unpoisoned(cell.try_lock()),
    cell.get_mut().unwrap_or_else(PoisonError::into_inner)
);
cell!(
    RwLock,
    Traits::HELD,
    "locked",
    |cell| unpoisoned(cell.try_read()),
    cell.get_mut().unwrap_or_else(PoisonError::into_inner)
);
