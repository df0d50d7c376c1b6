//! Frees a placeholder without running the user's `Drop`, which must only see the user's own values.
//!
//! Invariant: nothing uses or drops the value behind a [`Discarded`] after the handle is gone. A handle
//! is made only for a value that [`discard`] has forgotten, or for one of that value's parts.

#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;

use super::visit::{Sealed, VisitMut};
use crate::shape::Nested;

/// Frees a placeholder.
#[inline]
pub fn discard<T: Nested>(placeholder: T) {
    DiscardParts.part(&mut *ManuallyDrop::new(placeholder));
}

/// A placeholder that is to be freed where it lies.
pub struct Discarded<'a, T>(&'a mut T);

impl<T: Nested> Discarded<'_, T> {
    /// Frees the value's parts, and leaves out the `Drop` of its own type.
    #[inline(always)]
    pub(crate) fn discard_parts(self) {
        T::__parts_mut(self.0, &mut DiscardParts);
    }

    /// Takes the value. Dropping it suits a type whose placeholder is empty, such as a vector.
    #[inline(always)]
    pub(crate) fn into_inner(self) -> T {
        // SAFETY: by the invariant, the original is not used or dropped again.
        unsafe { ptr::read(self.0) }
    }
}

impl<T: Nested> Discarded<'_, Box<T>> {
    /// Frees the target where it lies, since it may be larger than the stack, and then the box.
    pub(crate) fn discard_target(self) {
        let target = Box::into_raw(self.into_inner());
        // SAFETY: the pointer came from a box, which no longer owns the target.
        DiscardParts.part(unsafe { &mut *target });
        // SAFETY: a `MaybeUninit<T>` has the layout of a `T`, and drops nothing.
        drop(unsafe { Box::from_raw(target.cast::<MaybeUninit<T>>()) });
    }
}

/// The walk over a forgotten value. `Nested` promises to show it each part once.
struct DiscardParts;

impl Sealed for DiscardParts {}

impl VisitMut<'_> for DiscardParts {
    #[inline]
    fn part<T: Nested>(&mut self, part: &mut T) {
        T::__discard(Discarded(part));
    }

    fn skipped<T>(&mut self, field: &mut T) {
        // SAFETY: the field is part of a forgotten value, and is shown once.
        unsafe { ptr::drop_in_place(field) }
    }
}
