//! Sharing and cycles: objects that are copied once however many pointers reach them.
//!
//! The walks of an upload see trees, so a front whose value has shared objects does this:
//!
//! 1. [`discover`] walks the graph once, and gives the [`Objects`] in it.
//! 2. Each of their [pools](Objects::pools) becomes a further root of the plan: a run whose values
//!    lie side by side on the device, and anywhere on the host. A pointer to an object is no child.
//! 3. [`Objects::place_pools`] learns where those roots went.
//! 4. While packing, [`Objects::object`] gives the device address for each pointer.
//!
//! A front may also have pointers into the middle of what it copies: aliases, and objects that lie
//! in an array or in another object. If [`Objects::needs_locating`], it rehearses the packing
//! between steps 3 and 4, and reports each array and pooled object to [`Objects::locate`].
//!
//! The order of the pools, and of the objects in them, depends on the graph's shape alone: not on
//! host addresses, threads or timing.

mod discover;
mod objects;
mod table;
#[cfg(test)]
mod tests;
mod visitor;

use std::ops::Range;

pub use discover::discover;
pub use objects::Objects;
pub use visitor::GraphVisitor;

/// The type of an object. An object is known by its class and its host address.
pub trait TypeKey: Copy + Ord + Send + Sync {
    /// The least distance between two objects of this class on the host. Never zero.
    fn size(self) -> usize;

    /// Whether two objects might be closer than that after all. Each look-up then checks.
    fn may_overlap(self) -> bool {
        false
    }

    /// Whether an object of the class `inner` that lies in a value of this class is copied as a
    /// part of that value.
    fn holds(self, _inner: Self) -> bool {
        false
    }
}

/// Host memory that is copied in one piece.
#[derive(Clone, Debug)]
pub struct Region<C> {
    /// The host addresses.
    pub bytes: Range<usize>,
    /// The class of the values in it.
    pub type_key: C,
}

/// A front's side of [`discover`]. Both walks report what they find to the [`GraphVisitor`].
pub trait Graph: Sized + Sync {
    /// The type of an object.
    type Key: TypeKey;
    /// A handle to a run of values that have one owner.
    type Run: Clone + Send + Sync;

    /// Walks some values of a run.
    fn values(&self, run: &Self::Run, range: Range<usize>, cx: &mut GraphVisitor<'_, Self>);

    /// Walks the objects at `addresses`. The first has the number `first` in its class.
    fn objects(
        &self,
        type_key: Self::Key,
        first: usize,
        addresses: &[usize],
        cx: &mut GraphVisitor<'_, Self>,
    );
}
