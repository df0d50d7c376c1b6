//! A set of the bytes of a host mirror, which threads can add to at the same time.

use std::ops::Range;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::lazy_table::LazyTable;

/// The bits for this many bytes are allocated together, when the first of them is set. A mirror may
/// span a large heap that a walk hardly touches.
const PAGE_BYTES: usize = 1 << 20;

/// One bit for each byte of a host mirror.
pub struct ByteSet {
    /// A page without words has been added whole.
    pages: LazyTable<Box<[AtomicU64]>>,
    bytes: usize,
}

impl ByteSet {
    /// An empty set of the offsets below `bytes`.
    pub(crate) fn new(bytes: usize) -> Self {
        let pages = LazyTable::new(bytes.div_ceil(PAGE_BYTES));
        Self { pages, bytes }
    }

    /// Whether the set has the byte at `offset`.
    #[inline]
    pub fn contains(&self, offset: usize) -> bool {
        let has = |word: &AtomicU64| word.load(Relaxed) >> (offset % 64) & 1 == 1;
        let page = self.pages.get(offset / PAGE_BYTES);
        page.is_some_and(|words| words.get(offset % PAGE_BYTES / 64).is_none_or(has))
    }

    /// Adds `range`, and tells whether all of it was new. If not, a part of it may have been added.
    pub fn insert(&self, range: Range<usize>) -> bool {
        let mut at = range.start;
        while at < range.end {
            let page = self.pages.entry(at / PAGE_BYTES);
            if range.end - at >= PAGE_BYTES
                && at.is_multiple_of(PAGE_BYTES)
                && page.set(Box::default()).is_ok()
            {
                at += PAGE_BYTES;
                continue;
            }
            let page = page.get_or_init(|| {
                bytemuck::zeroed_slice_box(self.bytes.min(PAGE_BYTES).div_ceil(64))
            });
            let bits = (64 - at % 64).min(range.end - at);
            let mask = u64::MAX >> (64 - bits) << (at % 64);
            let word = page.get(at % PAGE_BYTES / 64);
            if word.is_none_or(|word| word.fetch_or(mask, Relaxed) & mask != 0) {
                return false;
            }
            at += bits;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_is_added_whole_has_all_its_bytes() {
        let set = ByteSet::new(4 * PAGE_BYTES);
        assert!(set.insert(5..2 * PAGE_BYTES + 1));
        let bytes = [
            4,
            5,
            PAGE_BYTES,
            2 * PAGE_BYTES - 1,
            2 * PAGE_BYTES,
            2 * PAGE_BYTES + 1,
        ];
        assert_eq!(
            bytes.map(|at| set.contains(at)),
            [false, true, true, true, true, false]
        );
        assert!(!set.insert(PAGE_BYTES + 9..PAGE_BYTES + 10));
        assert!(!set.insert(PAGE_BYTES..2 * PAGE_BYTES));
        assert!(set.insert(3 * PAGE_BYTES + 9..3 * PAGE_BYTES + 10));
        assert!(!set.insert(3 * PAGE_BYTES..4 * PAGE_BYTES));
    }

    #[test]
    fn two_ranges_clash_exactly_when_they_overlap() {
        let edges = [0, 1, 63, 64, 65, 127, 128, 200].map(|edge| PAGE_BYTES - 128 + edge);
        let ranges = || edges.iter().flat_map(|&a| edges.map(|b| a..b));
        for first in ranges() {
            for second in ranges() {
                let set = ByteSet::new(PAGE_BYTES + 72);
                assert!(set.insert(first.clone()));
                let overlap = first.clone().any(|byte| second.contains(&byte));
                assert_eq!(set.insert(second.clone()), !overlap, "{first:?} {second:?}");
            }
        }
    }
}
