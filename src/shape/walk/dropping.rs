//! Drops values of any depth without overflowing the stack.
//!
//! Before a value is dropped, a walk of bounded depth moves its deeper parts to a queue. Those are then
//! dropped one by one in the same way.

use std::ops::{Deref, DerefMut};

use super::discard::discard;
use super::visit::{Sealed, VisitMut};
use crate::shape::Nested;

/// The deep parts of values that are being dropped. Dropping the queue drops them.
pub struct DropQueue {
    depth: usize,
    deferred: Vec<Deferred>,
}

type Deferred = Box<dyn FnOnce(&mut DropQueue)>;

impl DropQueue {
    pub(crate) fn new() -> Self {
        let deferred = Vec::new();
        Self { depth: 0, deferred }
    }

    /// Drops `value`, except for its deep parts, which join the queue.
    pub(crate) fn drop_shallow<T: Nested>(&mut self, mut value: T) {
        self.part(&mut value);
    }

    /// Moves the deep parts of `values` to the queue.
    pub(crate) fn each<T: Nested>(&mut self, values: &mut [T]) {
        values.iter_mut().for_each(|value| self.part(value));
    }

    /// How many pointers lead to the value that the walk is at.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Walks what is behind a pointer.
    pub(crate) fn descend(&mut self, walk: impl FnOnce(&mut Self)) {
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    /// Runs `later` after the value that is being walked has been dropped.
    pub(crate) fn defer(&mut self, later: impl FnOnce(&mut Self) + 'static) {
        self.deferred.push(Box::new(later));
    }

    /// Drops `value` after the value that it was taken from.
    pub(crate) fn defer_value<T: Nested>(&mut self, value: T) {
        self.defer(|queue| queue.drop_shallow(value));
    }
}

impl Sealed for DropQueue {}

impl VisitMut<'_> for DropQueue {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        if !T::__FORM.pointer_free {
            T::__drop_deep(part, self);
        }
    }
}

impl Drop for DropQueue {
    fn drop(&mut self) {
        while let Some(part) = self.deferred.pop() {
            self.depth = 0;
            part(self);
        }
    }
}

/// Drops a value of any depth.
#[inline]
pub fn dispose<T: Nested>(value: T) {
    if !T::__FORM.pointer_free {
        DropQueue::new().drop_shallow(value);
    }
}

/// Puts `new` in the place of a placeholder, or of a value of the user's.
#[inline]
pub fn replace<T: Nested>(this: &mut T, new: T, is_placeholder: bool) {
    let old = std::mem::replace(this, new);
    if is_placeholder {
        discard(old)
    } else {
        dispose(old)
    }
}

/// Owns a value, and drops it with [`dispose`].
pub struct DropGuard<T: Nested>(Option<T>);

impl<T: Nested> DropGuard<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("the value is taken only once")
    }
}

impl<T: Nested> Deref for DropGuard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken last")
    }
}

impl<T: Nested> DerefMut for DropGuard<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("the value is taken last")
    }
}

impl<T: Nested> Drop for DropGuard<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            dispose(value);
        }
    }
}
