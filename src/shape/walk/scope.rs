//! Lets a walk find the transfer that it is part of.
//!
//! Only shared values, cells and converted values need it, so it is kept in a thread-local and
//! not passed down every loop. Invariant: a thread's current scope is null or alive.

use std::cell::Cell;
use std::thread::LocalKey;

/// The state of a transfer, which all its threads may use.
pub trait State: Sync + Sized + 'static {
    const CURRENT: &'static LocalKey<Cell<*const Self>>;
}

/// A pointer to the state of a transfer. The handle that holds it is not used after that transfer.
pub struct Scope<T>(*const T);

// SAFETY: it stands for a `&T`.
unsafe impl<T: Sync> Send for Scope<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Scope<T> {}

impl<T> Clone for Scope<T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T: State> Scope<T> {
    /// # Safety
    /// The scope, and each that is taken from it, is used only while `state` lives.
    pub unsafe fn new(state: &T) -> Self {
        Self(state)
    }

    pub fn none() -> Self {
        Self(std::ptr::null())
    }

    pub fn current() -> Self {
        Self(T::CURRENT.get())
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: it is null, or was made by `new`.
        unsafe { self.0.as_ref() }
    }

    /// Makes this the thread's current scope while `body` runs.
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Restore<T: State>(*const T);

        impl<T: State> Drop for Restore<T> {
            fn drop(&mut self) {
                T::CURRENT.set(self.0);
            }
        }

        let _outer = Restore(T::CURRENT.replace(self.0));
        body()
    }
}
