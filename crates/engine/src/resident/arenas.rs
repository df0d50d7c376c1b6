//! Further memory of a value, for parts that were replaced by ones of another shape.
//!
//! Such parts go one behind the other into a few overflow arenas of growing size. Now and then the
//! value's pointers are collected, and an arena that none leads into is freed. Replacing a part thus
//! takes constant time on average.

use std::ops::Range;

use crate::device::Buffer;

/// The least size of an arena, and of all of them together before any is considered for freeing.
const LEAST_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Arenas {
    all: Vec<Buffer>,
    /// The addresses in the newest arena that are still free.
    rest: Range<u64>,
    /// The size of all that were kept when the others were last freed.
    kept_bytes: usize,
}

impl Arenas {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn addresses(&self) -> Vec<Range<u64>> {
        self.all.iter().map(Buffer::addresses).collect()
    }

    fn bytes(&self) -> usize {
        self.all.iter().map(Buffer::capacity).sum()
    }

    /// Hands out `bytes` at a multiple of `align`, if the newest arena has them.
    pub fn take(&mut self, bytes: usize, align: usize) -> Option<u64> {
        let address = self.rest.start.next_multiple_of(align as u64);
        (address + bytes as u64 <= self.rest.end).then(|| {
            self.rest.start = address + bytes as u64;
            address
        })
    }

    /// The size for a new arena that must hold `bytes`.
    pub fn next_size(&self, bytes: usize) -> usize {
        bytes.max(LEAST_BYTES).max(self.bytes() / 16)
    }

    /// Adds an arena, and hands out its first `bytes`.
    pub fn add(&mut self, arena: Buffer, bytes: usize) -> u64 {
        let Range { start, end } = arena.addresses();
        self.rest = start + bytes as u64..end;
        self.all.push(arena);
        start
    }

    /// Whether the arenas have grown enough to pay for a walk over an upload of `upload_bytes`.
    pub fn is_worth_collecting(&self, upload_bytes: usize) -> bool {
        self.bytes() > (2 * self.kept_bytes).max(upload_bytes / 2).max(LEAST_BYTES)
    }

    /// Frees the arenas that none of `pointers` leads into.
    pub fn retain(&mut self, mut pointers: Vec<u64>) {
        pointers.sort_unstable();
        self.all.retain(|arena| {
            let first = pointers.partition_point(|&at| at < arena.address());
            (pointers.get(first)).is_some_and(|at| arena.addresses().contains(at))
        });
        (self.rest, self.kept_bytes) = (0..0, self.bytes());
    }
}
