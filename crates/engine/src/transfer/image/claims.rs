//! The record of which bytes of an image have an owner.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The bytes whose bits are allocated together. An image may span a heap that it hardly touches.
const PAGE_BYTES: usize = 1 << 20;

/// One bit for each byte of an [`HostMirror`](super::HostMirror).
pub struct Claims {
    pages: Vec<OnceLock<Box<[AtomicU64]>>>,
    bytes: usize,
}

impl Claims {
    pub(super) fn new(bytes: usize) -> Self {
        let pages = (0..bytes.div_ceil(PAGE_BYTES)).map(|_| OnceLock::new());
        let pages = pages.collect();
        Self { pages, bytes }
    }

    /// Marks `range`, and tells whether all of it was unmarked.
    pub fn take(&self, range: Range<usize>) -> bool {
        let mut at = range.start;
        while at < range.end {
            let page = self.pages[at / PAGE_BYTES].get_or_init(|| {
                bytemuck::zeroed_slice_box(self.bytes.min(PAGE_BYTES).div_ceil(64))
            });
            let bits = (64 - at % 64).min(range.end - at);
            let mask = u64::MAX >> (64 - bits) << (at % 64);
            if page[at % PAGE_BYTES / 64].fetch_or(mask, Relaxed) & mask != 0 {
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
    fn two_claims_clash_exactly_when_they_overlap() {
        let edges = [0, 1, 63, 64, 65, 127, 128, 200].map(|edge| PAGE_BYTES - 128 + edge);
        let ranges = || edges.iter().flat_map(|&a| edges.map(|b| a..b));
        for first in ranges() {
            for second in ranges() {
                let claims = Claims::new(PAGE_BYTES + 72);
                assert!(claims.take(first.clone()));
                let overlap = first.clone().any(|byte| second.contains(&byte));
                assert_eq!(
                    claims.take(second.clone()),
                    !overlap,
                    "{first:?} {second:?}"
                );
            }
        }
    }
}
