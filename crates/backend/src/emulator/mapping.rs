//! Memory that can be mapped under a running kernel, or that a kernel shares with the host.

use std::ops::Range;

use std::sync::atomic::AtomicU64;

use super::memory::BASE;
use super::state::SharedState;
use crate::error;
use crate::error::Result;
use crate::{MappedWords, Reservation};

/// The reservable part of the device's memory, which lies after all allocations.
pub(super) struct EmulatedReservation {
    pub state: SharedState,
    /// The offset of the reservation in the device's memory.
    pub start: usize,
}

impl EmulatedReservation {
    /// Converts offsets in the reservation to offsets in the device's memory.
    fn offsets(&self, piece: Range<usize>) -> Range<usize> {
        self.start + piece.start..self.start + piece.end
    }
}

impl Reservation for EmulatedReservation {
    fn address(&self) -> u64 {
        BASE + self.start as u64
    }

    fn map(&mut self, piece: Range<usize>) -> Result<bool> {
        Ok(self.state.get()?.memory.map(self.offsets(piece)))
    }

    fn unmap(&mut self, piece: Range<usize>) {
        if let Ok(state) = self.state.get() {
            state.memory.unmap(self.offsets(piece));
        }
    }
}

/// Mapped words are an ordinary allocation here, because the program and the runner both map all of
/// the device's memory.
pub(super) struct EmulatedWords {
    state: SharedState,
    address: u64,
    /// What a forked child sees instead of its parent's words.
    words_of_child: Box<[AtomicU64]>,
}

impl EmulatedWords {
    pub fn new(state: SharedState, count: usize) -> Result<Self> {
        let (memory, zeros) = (&state.get()?.memory, vec![0; 8 * count]);
        let full = || error!(OutOfMemory, "the emulator's memory is full");
        let address = memory.allocate(zeros.len(), true).ok_or_else(full)?;
        memory.write(address, &zeros)?;
        Ok(Self {
            state,
            address,
            words_of_child: bytemuck::zeroed_slice_box(count),
        })
    }
}

impl MappedWords for EmulatedWords {
    fn address(&self) -> u64 {
        self.address
    }

    fn words(&self) -> &[AtomicU64] {
        let Ok(state) = self.state.get() else {
            return &self.words_of_child;
        };
        let words = state.memory.words(self.address, self.words_of_child.len());
        words.expect("an allocation is aligned and in bounds")
    }
}

impl Drop for EmulatedWords {
    fn drop(&mut self) {
        if let Ok(state) = self.state.get() {
            state.memory.free(self.address);
        }
    }
}
