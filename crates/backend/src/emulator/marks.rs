//! Tells the runner which bytes of the device's memory are allocated, so that it can check every
//! access. `emulator/runner/access.hpp` is the reader.
//!
//! A sparse file holds one mark for each [`GRANULE`] of memory: how many 4-byte words at its start
//! are allocated, or [`FREED`]. A running kernel sees a change at once.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

const GRANULE: usize = 256;
const WHOLE: u8 = (GRANULE / 4) as u8;
const FREED: u8 = 0xff;

pub(super) struct Marks(File);

impl Marks {
    /// Marks for `len` bytes, of which none is allocated.
    pub fn new(len: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("nestra-marks", MemfdFlags::CLOEXEC)?);
        file.set_len(len.div_ceil(GRANULE) as u64)?;
        Ok(Self(file))
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Lets kernels touch `len` bytes from the offset `start`, a multiple of 256.
    pub fn allocate(&self, start: usize, len: usize) -> io::Result<()> {
        let mut marks = vec![WHOLE; len / GRANULE];
        if !len.is_multiple_of(GRANULE) {
            marks.push((len % GRANULE).div_ceil(4) as u8);
        }
        self.0.write_all_at(&marks, (start / GRANULE) as u64)
    }

    /// Undoes [`Marks::allocate`].
    pub fn free(&self, start: usize, len: usize) {
        let marks = vec![FREED; len.div_ceil(GRANULE)];
        // If this fails, a use after the free merely goes unnoticed.
        let _ = self.0.write_all_at(&marks, (start / GRANULE) as u64);
    }
}
