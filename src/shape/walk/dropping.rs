//! Gets rid of values: those of any depth without recursing through all of it, and blanks without
//! a `Drop` of the user's.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::{Nested, VisitMut};

/// The parts of dropped values that lay too deep. Dropping the pile drops them, piece by piece.
#[derive(Default)]
pub struct DropQueue {
    depth: usize,
    cut_off: Vec<Later>,
}

type Later = Box<dyn FnOnce(&mut DropQueue)>;

impl DropQueue {
    /// Drops `value`, but for what lies deep in it.
    pub(crate) fn take<T: Nested>(&mut self, mut value: T) {
        self.part(&mut value);
    }

    pub(crate) fn each<T: Nested>(&mut self, values: &mut [T]) {
        values.iter_mut().for_each(|value| self.part(value));
    }

    /// How many pointers lead to the value that is being shed.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Sheds what is behind a pointer.
    pub(crate) fn below(&mut self, walk: impl FnOnce(&mut Self)) {
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    /// Runs `later` when the value that is being shed has been dropped.
    pub(crate) fn keep(&mut self, later: impl FnOnce(&mut Self) + 'static) {
        self.cut_off.push(Box::new(later));
    }

    /// Drops `value` when the value that it was cut from has been dropped.
    pub(crate) fn keep_value<T: Nested>(&mut self, value: T) {
        self.keep(|queue| queue.take(value));
    }
}

impl VisitMut for DropQueue {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        if !T::__FORM.pointer_free {
            T::__drop_deep(part, self);
        }
    }
}

impl Drop for DropQueue {
    fn drop(&mut self) {
        while let Some(part) = self.cut_off.pop() {
            self.depth = 0;
            part(self);
        }
    }
}

/// Drops a value of any depth.
#[inline]
pub fn dispose<T: Nested>(value: T) {
    if !T::__FORM.pointer_free {
        DropQueue::default().take(value);
    }
}

/// The walk that frees a blank. Only [`discard`] can start one.
pub struct Discard(());

impl VisitMut for Discard {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        // SAFETY: it is a part of the value that `discard` has forgotten, and is visited once.
        unsafe { T::__discard(part, self) }
    }

    fn skipped<T>(&mut self, field: &mut T) {
        // SAFETY: as above.
        unsafe { std::ptr::drop_in_place(field) }
    }
}

#[inline]
pub fn discard<T: Nested>(placeholder: T) {
    Discard(()).part(&mut *ManuallyDrop::new(placeholder));
}

/// Puts `new` in the place of a blank, or of a value of the user's.
#[inline]
pub fn replace<T: Nested>(this: &mut T, new: T, placeholder: bool) {
    let old = std::mem::replace(this, new);
    if placeholder {
        discard(old)
    } else {
        dispose(old)
    }
}

/// A value that is dropped by [`dispose`].
pub struct DropGuard<T: Nested>(Option<T>);

impl<T: Nested> DropGuard<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("it is taken once")
    }
}

impl<T: Nested> Deref for DropGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is taken last")
    }
}

impl<T: Nested> DerefMut for DropGuard<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is taken last")
    }
}

impl<T: Nested> Drop for DropGuard<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            dispose(value);
        }
    }
}
