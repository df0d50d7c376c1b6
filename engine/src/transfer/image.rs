//! A host copy of a whole allocation, and the record of which of its bytes have an owner.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::{Advice, MmapMut};

use super::ring::{Direction, Ring};
use crate::error::Result;
use crate::plan::Layout;
use crate::threads::lock;
use crate::walk::{Element, Problem};
use crate::{Engine, error};

/// The bytes of an allocation as they were at one moment.
pub struct Image {
    base: u64,
    bytes: MmapMut,
}

impl Image {
    /// Copies `len` bytes from the device address `base`.
    pub(crate) fn fetch(engine: &Engine, base: u64, len: usize) -> Result<Self> {
        let mut bytes = MmapMut::map_anon(len).map_err(|cause| {
            error!(
                OutOfMemory,
                "the download needs {len} bytes of host memory: {cause}"
            )
        })?;
        // Only a hint, which saves most of the page faults where it is heeded.
        let _ = bytes.advise(Advice::HugePage);

        let layout = Layout::bare(Element::leaf(1, 1), len);
        let step = layout.blocks.first().map_or(1, |block| block.head.len());
        let chunks: Vec<_> = bytes.chunks_mut(step).map(Mutex::new).collect();
        Ring::new(engine, Direction::Down, base, &layout).run(|block, arrived, _| {
            lock(&chunks[block.head.start / step]).copy_from_slice(arrived);
            Ok(())
        })?;
        Ok(Self { base, bytes })
    }

    /// The bytes. The root is at offset 0.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Some bytes of the root, or of what [`Image::claim`] has given.
    pub fn at(&self, offsets: Range<usize>) -> &[u8] {
        &self.bytes[offsets]
    }

    /// The offset of the byte at the host address `at`.
    pub fn offset_of(&self, at: usize) -> usize {
        at.wrapping_sub(self.bytes.as_ptr().addr())
    }

    /// A record in which no byte has an owner yet.
    pub fn claims(&self) -> Claims {
        Claims(bytemuck::zeroed_vec(self.bytes.len().div_ceil(64)))
    }

    /// Checks that `len` elements at the device address `address` are in this image and have no
    /// owner yet, and gives them one.
    pub fn claim(
        &self,
        claims: &Claims,
        address: u64,
        len: usize,
        element: Element,
    ) -> Result<&[u8], Problem> {
        let start = address.wrapping_sub(self.base) as usize;
        let range = start..start.saturating_add(len.saturating_mul(element.size));
        let Some(bytes) = self.bytes.get(range.clone()) else {
            return Err(Problem::Outside { address, len });
        };
        let align = element.align;
        if address as usize & (align - 1) != 0 {
            Err(Problem::Misaligned { address, align })
        } else if claims.take(range) {
            Ok(bytes)
        } else {
            Err(Problem::Shared { address })
        }
    }
}

/// One bit for each byte of an [`Image`].
pub struct Claims(Vec<AtomicU64>);

impl Claims {
    /// Marks `range`, and tells whether all of it was unmarked.
    pub fn take(&self, range: Range<usize>) -> bool {
        let mut at = range.start;
        while at < range.end {
            let bits = (64 - at % 64).min(range.end - at);
            let mask = u64::MAX >> (64 - bits) << (at % 64);
            if self.0[at / 64].fetch_or(mask, Relaxed) & mask != 0 {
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
        let edges = [0, 1, 63, 64, 65, 127, 128, 200];
        let ranges = || edges.iter().flat_map(|&a| edges.map(|b| a..b));
        for first in ranges() {
            for second in ranges() {
                let claims = Claims(bytemuck::zeroed_vec(4));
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
