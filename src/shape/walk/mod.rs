//! What the walks of all types share.

mod download_state;
mod dropping;
pub(super) mod loops;
mod rows;
mod runs;
mod scope;
mod shared_type;
mod upload_state;

pub(crate) use download_state::{DownloadState, Pools};
pub use dropping::{Discard, DropQueue};
pub(super) use dropping::{DropGuard, discard, dispose, replace};
pub use loops::Reach;
pub(super) use runs::DiscoveryRun;
pub use runs::{Row, SinkRun, SourceRun};
pub(crate) use shared_type::{Counted, SharedType};
pub(super) use upload_state::{Graph, UploadState};

use super::Nested;

/// The engine's contexts, for this front's runs.
pub type Measure = nestra_engine::walk::Measure<SourceRun>;
#[allow(missing_docs)]
pub type Pack<'a> = nestra_engine::walk::Pack<'a, SourceRun>;
#[allow(missing_docs)]
pub type Unpack<'a> = nestra_engine::walk::Unpack<'a, SinkRun>;
#[allow(missing_docs)]
pub type GraphVisitor<'a> = nestra_engine::identity::GraphVisitor<'a, Graph>;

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

impl Visit for GraphVisitor<'_> {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &T) {
        if !T::__FORM.pointer_free {
            T::__discover(part, self);
        }
    }
}

impl Visit for Measure {
    #[inline(always)]
    fn part<T: Nested>(&mut self, part: &T) {
        if T::__FORM.element.has_children {
            T::__measure(part, self);
        }
    }
}
