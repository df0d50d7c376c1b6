//! Memory that can be mapped under a running kernel, or that a kernel shares with the host.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::memory::BASE;
use super::state::DeviceState;
use crate::error;
use crate::error::Result;
use crate::{MappedWords, Reservation};

/// The reservable part of the device's memory, which lies after all allocations.
pub(super) struct EmulatedReservation(pub Arc<DeviceState>);

impl EmulatedReservation {
    /// Converts offsets in the reservation to offsets in the device's memory.
    fn offsets(&self, piece: Range<usize>) -> Range<usize> {
        let start = self.0.memory.reservable().start;
        start + piece.start..start + piece.end
    }
}

impl Reservation for EmulatedReservation {
    fn address(&self) -> u64 {
        BASE + self.0.memory.reservable().start as u64
    }

    fn map(&mut self, piece: Range<usize>) -> Result<bool> {
        Ok(self.0.memory.map(self.offsets(piece)))
    }

    fn unmap(&mut self, piece: Range<usize>) {
        self.0.memory.unmap(self.offsets(piece));
    }
}

/// Mapped words are an ordinary allocation here, because the program and the runner both map all of
/// the device's memory.
pub(super) struct EmulatedWords {
    state: Arc<DeviceState>,
    address: u64,
    count: usize,
}

impl EmulatedWords {
    pub fn new(state: Arc<DeviceState>, count: usize) -> Result<Self> {
        let zeros = vec![0; 8 * count];
        let full = || error!(OutOfMemory, "the emulator's memory is full");
        let address = state.memory.allocate(zeros.len(), true).ok_or_else(full)?;
        state.memory.write(address, &zeros)?;
        Ok(Self {
            state,
            address,
            count,
        })
    }
}

impl MappedWords for EmulatedWords {
    fn address(&self) -> u64 {
        self.address
    }

    fn words(&self) -> &[AtomicU64] {
        let words = self.state.memory.words(self.address, self.count);
        words.expect("an allocation is aligned and in bounds")
    }
}

impl Drop for EmulatedWords {
    fn drop(&mut self) {
        self.state.memory.free(self.address);
    }
}
