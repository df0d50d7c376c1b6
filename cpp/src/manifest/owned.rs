//! A host buffer together with the pointer that led to it.

use std::ops::Range;

use crate::value::HostBytes;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owned {
    pub start: usize,
    pub bytes: usize,
    /// The host address of the pointer. It is 0 for a shared object whose pointer is not known.
    pub pointer: usize,
}

impl Owned {
    pub fn memory(self) -> Range<usize> {
        self.start..self.start + self.bytes
    }

    pub fn is(self, buffer: HostBytes) -> bool {
        (self.start, self.bytes) == (buffer.address(), buffer.len())
    }
}

/// Buffers that can be looked up by their address.
pub struct OwnedList(Vec<Owned>);

impl FromIterator<Owned> for OwnedList {
    fn from_iter<I: IntoIterator<Item = Owned>>(all: I) -> Self {
        let mut all = Vec::from_iter(all);
        all.sort();
        // A struct that lies in an array and is also a shared object is walked twice.
        all.dedup();
        Self(all)
    }
}

impl OwnedList {
    /// An entry for each pointer that led to exactly this `buffer`.
    pub fn of(&self, buffer: HostBytes) -> &[Owned] {
        let key = (buffer.address(), buffer.len());
        let later = &self.0[self.0.partition_point(|it| (it.start, it.bytes) < key)..];
        &later[..later.iter().take_while(|it| it.is(buffer)).count()]
    }
}
