//! The traits through which a walk sees the parts of a struct, an enum or a tuple.

use super::{GraphVisitor, Measure, Prefetch};
use crate::shape::Nested;

/// Keeps other crates from implementing a walk, which would show them private fields.
pub trait Sealed {}

/// A walk that goes through a value part by part.
pub trait Visit<'v>: Sealed {
    /// Walks one part.
    fn part<T: Nested>(&mut self, part: &'v T);
}

/// Like [`Visit`], for a walk that changes the value.
pub trait VisitMut<'v>: Sealed {
    /// Walks one part.
    fn part<T: Nested>(&mut self, part: &'v mut T);

    /// Passes a field that stays on the host.
    fn skipped<T: Default + 'static>(&mut self, _field: &mut T) {}
}

impl Sealed for Prefetch {}

impl Visit<'_> for Prefetch {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &T) {
        T::__prefetch(part, *self);
    }
}

impl Sealed for GraphVisitor<'_, '_> {}

impl<'v> Visit<'v> for GraphVisitor<'_, 'v> {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &'v T) {
        if !T::__FORM.pointer_free {
            T::__discover(part, self);
        }
    }
}

impl Sealed for Measure<'_> {}

impl<'v> Visit<'v> for Measure<'v> {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &'v T) {
        if T::__FORM.element.has_children {
            T::__measure(part, self);
        }
    }
}
