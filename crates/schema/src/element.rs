//! The size and alignment of one value, which is all that placing values in memory needs.

use std::ops::Range;

/// How one value of a run lies on the device. A run is some values of one type, side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    /// The distance between values, in bytes. It is never zero.
    pub size: usize,
    /// The alignment of the run, which is a power of two.
    pub align: usize,
    /// Whether a value can own further runs, as a `Vec` owns its elements.
    pub has_children: bool,
}

impl Element {
    /// An element without children.
    pub const fn leaf(size: usize, align: usize) -> Self {
        Self {
            size,
            align,
            has_children: false,
        }
    }

    /// The bytes that `len` values take if they go at `cursor`, or at the next aligned offset. The
    /// end saturates instead of overflowing.
    #[inline(always)]
    pub const fn place(self, cursor: usize, len: usize) -> Range<usize> {
        let start = (cursor + (self.align - 1)) & !(self.align - 1);
        start..start.saturating_add(len.saturating_mul(self.size))
    }
}
