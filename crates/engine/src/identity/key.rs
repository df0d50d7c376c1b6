//! How a front end names the types of its objects, and the host memory that they lie in.

use std::ops::Range;

/// The type of an object. An object is identified by its type and its host address.
pub trait TypeKey: Copy + Ord + Send + Sync {
    /// Returns the least distance between two objects of this type on the host, which is never
    /// zero.
    fn size(self) -> usize;

    /// Returns true if two objects might overlap after all. Each look-up then checks the exact
    /// address.
    fn may_overlap(self) -> bool {
        false
    }

    /// Returns true if an object of the type `inner` that lies in a value of this type is copied as
    /// a part of that value.
    fn holds(self, _inner: Self) -> bool {
        false
    }
}

/// Host memory that is copied in one piece.
#[derive(Clone, Debug)]
pub struct Region<C> {
    /// The host addresses.
    pub bytes: Range<usize>,
    /// The type of the values in the region.
    pub type_key: C,
}
