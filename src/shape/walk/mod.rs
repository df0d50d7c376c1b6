//! What the walks of all types share.

mod class;
mod inbound;
pub(super) mod loops;
mod outbound;
mod repacked;
mod rows;
mod runs;
mod scope;
mod shed;

pub(crate) use class::{Class, Counted};
pub(super) use inbound::Inbound;
pub use loops::Reach;
pub(super) use outbound::{Explorer, Outbound};
pub(super) use repacked::{Repacked, report_leaves, unpack_repacked};
pub(super) use runs::Exploring;
pub use runs::{Reading, Row, Writing};
pub use shed::{Discard, Pile};
pub(super) use shed::{Loose, discard, dispose, replace};

use super::Nested;

/// The engine's contexts, for this front's runs.
pub type Measure = nestra_engine::walk::Measure<Reading>;
#[allow(missing_docs)]
pub type Pack<'a> = nestra_engine::walk::Pack<'a, Reading>;
#[allow(missing_docs)]
pub type Unpack<'a> = nestra_engine::walk::Unpack<'a, Writing>;
#[allow(missing_docs)]
pub type Scout<'a> = nestra_engine::identity::Scout<'a, Explorer>;

/// Runs `make` in a frame of its own, so that a caller that does not need a large value by value has
/// no room for it on its stack.
#[inline(never)]
pub(super) fn off_stack<R>(make: impl FnOnce() -> R) -> R {
    make()
}

/// A walk that goes through a value part by part.
pub trait Visit {
    /// Walks one part.
    fn part<T: Nested>(&mut self, part: &T);
}

/// The same for a walk that changes the value.
pub trait VisitMut {
    /// Walks one part.
    fn part<T: Nested>(&mut self, part: &mut T);

    /// Passes a field that stays on the host.
    fn skipped<T>(&mut self, _field: &mut T) {}
}

impl Visit for Reach {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &T) {
        T::__prefetch(part, *self);
    }
}

impl Visit for Scout<'_> {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &T) {
        if !T::__FORM.inert {
            T::__explore(part, self);
        }
    }
}

impl Visit for Measure {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &T) {
        if T::__FORM.element.branch {
            T::__measure(part, self);
        }
    }
}
