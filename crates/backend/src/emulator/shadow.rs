//! The shadow memory, which tells the runner which bytes of the device's memory are allocated, so
//! that it can check every access. `emulator/runner/access.hpp` reads it.
//!
//! A sparse file holds one shadow byte for each [`SHADOW_GRANULE`] bytes of device memory. That
//! byte is the number of allocated 4-byte words at the granule's start, or [`FREED`]. A running
//! kernel sees a change at once.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

const SHADOW_GRANULE: usize = 256;
const FULLY_ALLOCATED: u8 = (SHADOW_GRANULE / 4) as u8;
const FREED: u8 = 0xff;

pub(super) struct ShadowMemory(File);

impl ShadowMemory {
    /// Creates the shadow of `len` bytes of device memory, none of which is allocated.
    pub fn new(len: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("nestra-shadow", MemfdFlags::CLOEXEC)?);
        file.set_len(len.div_ceil(SHADOW_GRANULE) as u64)?;
        Ok(Self(file))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Lets kernels access `len` bytes from the offset `start`, which must be a multiple of
    /// [`SHADOW_GRANULE`].
    pub fn allocate(&self, start: usize, len: usize) -> io::Result<()> {
        let mut shadow = vec![FULLY_ALLOCATED; len / SHADOW_GRANULE];
        if !len.is_multiple_of(SHADOW_GRANULE) {
            shadow.push((len % SHADOW_GRANULE).div_ceil(4) as u8);
        }
        self.0
            .write_all_at(&shadow, (start / SHADOW_GRANULE) as u64)
    }

    /// Undoes [`ShadowMemory::allocate`].
    pub fn free(&self, start: usize, len: usize) {
        let shadow = vec![FREED; len.div_ceil(SHADOW_GRANULE)];
        // If this fails, a use after the free merely goes unnoticed.
        let _ = self
            .0
            .write_all_at(&shadow, (start / SHADOW_GRANULE) as u64);
    }
}
