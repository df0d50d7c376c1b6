//! Lets a walk find the transfer that it is part of.
//!
//! Only shared values, cells and converted values need the transfer's state, so it is kept in a
//! thread-local and not passed down every loop.
//!
//! Invariant: a thread's current state is null, or is borrowed by a call of [`enter`] that is still
//! running on that thread.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::thread::LocalKey;

use crate::shape::Scope;

/// The state of a transfer, which all its threads may use.
pub trait State: Scope + Sized + 'static {
    const CURRENT: &'static LocalKey<Cell<*const Self>>;
}

/// Makes `state` the thread's current one while `body` runs.
pub(super) fn enter<T: State, R>(state: Option<&T>, body: impl FnOnce() -> R) -> R {
    struct Restore<T: State>(*const T);

    impl<T: State> Drop for Restore<T> {
        fn drop(&mut self) {
            T::CURRENT.set(self.0);
        }
    }

    let _outer = Restore(T::CURRENT.replace(state.map_or(ptr::null(), ptr::from_ref)));
    body()
}

/// Calls `body` with the thread's current state, if there is one.
#[inline]
pub(super) fn with<T: State, R>(body: impl FnOnce(Option<&T>) -> R) -> R {
    // SAFETY: by the invariant, the state outlives this call.
    body(unsafe { current() })
}

/// The thread's current state, if there is one.
///
/// # Safety
/// That state outlives `'v`. It does in any walk whose context has that lifetime.
#[inline]
pub(super) unsafe fn current<'v, T: State>() -> Option<&'v T> {
    // SAFETY: by the invariant the pointer is null or valid, and the caller vouches for `'v`.
    unsafe { T::CURRENT.get().as_ref() }
}

/// The thread's current state, for a run to keep.
///
/// # Safety
/// As for [`current`].
#[inline]
pub(super) unsafe fn of<'v, T: State>() -> Option<&'v dyn Scope> {
    // SAFETY: passed on to the caller.
    unsafe { current::<T>() }.map(|state| state as _)
}
