//! Finds transferred rows by their host memory, in a time that does not grow with their number.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::manifest::Owned;

#[derive(Default)]
pub(super) struct RowIndex {
    /// For each row, the number of bits in its size, its host address and its device address. Rows may
    /// overlap, and the size tells how far before some memory a row may start that reaches into it.
    rows: BTreeSet<(u32, usize, u64)>,
    /// One bit for each such number that a row has had.
    sizes: u64,
    /// The host address of each pointer that has led to a row.
    pointers: FxHashSet<usize>,
}

fn key(device: u64, buffer: Owned) -> (u32, usize, u64) {
    (
        usize::BITS - buffer.bytes.leading_zeros(),
        buffer.start,
        device,
    )
}

impl RowIndex {
    pub fn insert(&mut self, device: u64, buffer: Owned) {
        let key = key(device, buffer);
        self.rows.insert(key);
        self.sizes |= 1 << key.0;
        self.pointers.insert(buffer.pointer);
    }

    pub fn remove(&mut self, device: u64, buffer: Owned) {
        self.rows.remove(&key(device, buffer));
    }

    pub fn has_pointer(&self, pointer: usize) -> bool {
        self.pointers.contains(&pointer)
    }

    /// The device addresses of the rows that overlap `memory`, and of a few that end just before it.
    pub fn near(&self, memory: Range<usize>) -> impl Iterator<Item = u64> {
        let sizes = (0..u64::BITS).filter(|bits| self.sizes >> bits & 1 == 1);
        sizes.flat_map(move |bits| {
            let first = memory.start.saturating_sub(1 << bits);
            (self.rows.range((bits, first, 0)..(bits, memory.end, 0))).map(|it| it.2)
        })
    }
}
