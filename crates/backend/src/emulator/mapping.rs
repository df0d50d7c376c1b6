//! Memory that a running kernel can be given, or can share with the host.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::Shared;
use super::memory::BASE;
use crate::error::Result;
use crate::{MappedWords, Reservation};

/// The addresses after those of all allocations.
pub(super) struct UpperRange(pub Arc<Shared>);

impl UpperRange {
    fn offsets(&self, piece: Range<usize>) -> Range<usize> {
        let start = self.0.memory.upper().start;
        start + piece.start..start + piece.end
    }
}

impl Reservation for UpperRange {
    fn address(&self) -> u64 {
        BASE + self.0.memory.upper().start as u64
    }

    fn map(&mut self, piece: Range<usize>) -> Result<bool> {
        Ok(self.0.memory.lend(self.offsets(piece)))
    }

    fn unmap(&mut self, piece: Range<usize>) {
        self.0.memory.take_back(self.offsets(piece));
    }
}

/// An allocation: the program and the runner both have all memory mapped.
pub(super) struct AllocatedWords {
    pub shared: Arc<Shared>,
    pub address: u64,
    pub count: usize,
}

impl MappedWords for AllocatedWords {
    fn address(&self) -> u64 {
        self.address
    }

    fn words(&self) -> &[AtomicU64] {
        let start = self.shared.memory.locate(self.address, 8 * self.count);
        // SAFETY: the bytes are initialised and aligned, the map outlives `self`, and no lane
        // copies to or from this allocation.
        unsafe { std::slice::from_raw_parts(start.expect("it was allocated").cast(), self.count) }
    }
}

impl Drop for AllocatedWords {
    fn drop(&mut self) {
        self.shared.memory.free(self.address);
    }
}
