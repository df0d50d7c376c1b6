//! Tells a process from the children that `fork` makes of it.
//!
//! A child inherits a copy of all memory, but only the thread that forked. Any lock may be held
//! there for ever, by a thread that no longer exists. A device's memory, its runner and its CUDA
//! context still belong to the parent. So a child must neither use nor release what it inherited.
//!
//! Invariants:
//!
//! 1. The fork handler is registered before any [`Process`] exists.
//! 2. A [`PerProcess`] points to nothing, or to a value that is never freed.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use crate::error;
use crate::error::{Error, Result};

/// A number that is greater in a child than in any of its ancestors. Reading it is far cheaper than
/// `getpid`, which is a system call.
static GENERATION: AtomicU64 = AtomicU64::new(0);

type ForkHandler = Option<extern "C" fn()>;

unsafe extern "C" {
    safe fn pthread_atfork(prepare: ForkHandler, parent: ForkHandler, child: ForkHandler) -> c_int;
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
}

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Process(u64);

impl Process {
    /// Returns the calling process.
    pub fn current() -> Self {
        // A `Once` could be inherited half run. Registering the handler twice is harmless.
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.load(Acquire) && pthread_atfork(None, None, Some(in_child)) == 0 {
            IS_REGISTERED.store(true, Release);
        }
        Self(GENERATION.load(Relaxed))
    }

    /// Returns false if the caller is a forked descendant of this process.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Relaxed)
    }
}

/// A part of a device that only the process which made it may use. A forked child cannot reach the
/// value, and leaks it instead of dropping it.
pub struct ProcessBound<T> {
    owner: Process,
    /// This is `None` only inside the destructor.
    value: Option<T>,
}

impl<T> ProcessBound<T> {
    /// Binds `value` to the calling process.
    pub fn new(value: T) -> Self {
        let (owner, value) = (Process::current(), Some(value));
        Self { owner, value }
    }

    /// Returns the value, or fails in a forked child.
    #[inline]
    pub fn get(&self) -> Result<&T> {
        let value = self.value.as_ref().filter(|_| self.owner.is_current());
        value.ok_or_else(inherited_device)
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if !self.owner.is_current() {
            std::mem::forget(self.value.take());
        }
    }
}

#[cold]
fn inherited_device() -> Error {
    error!(
        WrongDevice,
        "the device was opened before `fork`, so it and its uploads belong to the parent process. \
         Open a device in the child, and upload again there"
    )
}

/// A static of which each process has its own value. A forked child starts again from the default.
pub struct PerProcess<T>(AtomicPtr<(Process, T)>, PhantomData<T>);

impl<T: Default + Sync> PerProcess<T> {
    /// Makes a static whose value is created on first use.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()), PhantomData)
    }

    /// Returns the value of the calling process. This never waits for another thread.
    #[inline]
    pub fn get(&'static self) -> &'static T {
        loop {
            let seen = self.0.load(Acquire);
            // SAFETY: by (2), the pointer is null or valid for ever. Only shared references to the
            // value exist.
            match unsafe { seen.as_ref() } {
                Some((owner, value)) if owner.is_current() => return value,
                _ => self.replace(seen),
            }
        }
    }

    /// Puts a new value in place of `seen`, unless another thread has just done so.
    #[cold]
    fn replace(&self, seen: *mut (Process, T)) {
        let new = Box::into_raw(Box::new((Process::current(), T::default())));
        if (self.0.compare_exchange(seen, new, AcqRel, Acquire)).is_err() {
            // SAFETY: `new` came from a box, and no other thread has seen it.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}
