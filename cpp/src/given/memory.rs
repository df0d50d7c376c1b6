//! Device memory that an update has left.

use std::ops::Range;

use nestra_backend::error::Result;
use nestra_engine::Buffer;
use nestra_engine::resident::Storage;

/// What other values may still do with old memory.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherUse {
    None,
    /// They may lead a kernel there by `f.resident`. They are poisoned then, and that kernel should run to
    /// its end so that the program gets their error and not a crash.
    Resident,
    /// They have arrays there, which kernels have moved to them.
    Borrowed,
}

/// The allocations of an upload, or that of a table of row pointers.
pub trait OldMemory: Send + Sync {
    /// The allocation that a program would give to `cudaFree`.
    fn first(&self) -> &Buffer;

    fn addresses(&self) -> Vec<Range<u64>>;

    /// Prepares the memory for being overwritten.
    fn vacate(&self) -> Result<()> {
        Ok(())
    }
}

impl OldMemory for Storage {
    fn first(&self) -> &Buffer {
        self.root_buffer()
    }

    fn addresses(&self) -> Vec<Range<u64>> {
        self.allocated()
    }

    fn vacate(&self) -> Result<()> {
        Storage::vacate(self)
    }
}

impl OldMemory for Buffer {
    fn first(&self) -> &Buffer {
        self
    }

    fn addresses(&self) -> Vec<Range<u64>> {
        vec![Buffer::addresses(self)]
    }
}
