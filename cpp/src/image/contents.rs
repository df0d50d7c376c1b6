//! The arrays and the pointers of a value on the device, as a walk has found them. All addresses
//! are the device's.

use std::collections::BTreeSet;
use std::ops::Range;

use super::table::{Counts, Table};
use super::types::StoredType;
use crate::abi::Type;
use crate::shape::{VECTOR_BYTES, WORD};

#[derive(Default)]
pub struct Contents {
    /// The root comes first. The rows of `tables` are not among them.
    pub arrays: Vec<Array>,
    pub pointers: Vec<Pointer>,
    /// Pointers that only a relocation lists in this way. Their rows are not among the `arrays`,
    /// nor in the `array_count`.
    pub row_pointers: Vec<RowPointers>,
    pub tables: Vec<Table>,
    /// If the root is a pointer with counts: for each star, the counts of all arrays at that level.
    pub counts: Vec<Counts>,
    /// The root's type, and each that a pointer can lead to.
    pub types: BTreeSet<StoredType>,
    /// Whether arrays that touch must stay together, since they have touched on the host.
    pub has_segments: bool,
    /// The bytes that the walk had to look at, each as often as it did.
    pub work: usize,
    /// How many pointers lead to an array or an object, as a `PointerTally` would count them.
    pub array_count: usize,
    /// Whether two values that have fields share bytes. Only the walks for a file look for that.
    pub has_overlap: bool,
    /// Whether a pointer with no elements behind it leads nowhere, and is not null.
    pub has_stray: bool,
}

/// An array or an object.
pub struct Array {
    pub address: u64,
    pub bytes: usize,
    /// Its size together with its room to grow.
    pub room: usize,
    pub ty: &'static Type,
    /// How many arrays the walk has met before it.
    pub rank: usize,
}

impl Array {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.room as u64
    }
}

/// The same pointer or vector in `count` structs, which lie `stride` bytes apart.
pub struct RowPointers {
    /// The address and the size of that field in the first struct.
    pub slot: u64,
    pub bytes: usize,
    pub stride: usize,
    pub count: usize,
}

/// A field that is not copied like the bytes around it.
#[derive(Clone, Copy)]
pub struct Pointer {
    /// The address of the field itself.
    pub slot: u64,
    pub kind: PointerKind,
    /// The address of what it leads to, or 0.
    pub target: u64,
    /// What each kind says.
    pub number: usize,
}

/// Where descriptions of the same bytes differ, the first kind in this list prevails.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PointerKind {
    /// All entries of the table with the index `number`. The `target` is the rank of the table's
    /// own array.
    Table,
    /// A `std::vector` of `number` bytes.
    Vector,
    /// A pointer that lies `number` bytes behind the start of its array or its object.
    Array,
    /// A pointer into some array, or to its end.
    Alias,
    /// A pointer to no elements. It becomes null unless it leads into a segment.
    Empty,
    /// A word that counts even if the host's type has padding there, as the hash of a map's keys
    /// does.
    Constant,
    /// `number` bytes that are no part of the value, such as those of an empty `std::optional`.
    Unused,
}

impl Pointer {
    /// The size of the field, unless it is a table.
    pub fn bytes(&self) -> usize {
        match self.kind {
            PointerKind::Vector => VECTOR_BYTES,
            PointerKind::Unused => self.number,
            _ => WORD,
        }
    }
}
