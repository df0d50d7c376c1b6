//! Fills zeroed device memory from front to back, straight from staging buffers.
//!
//! Invariant: `bytes` is empty, or lies in the buffer of the last of `leases`. That buffer has no copy
//! in flight, and its lease is not used, until `bytes` is empty again.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use nestra_backend::Span;
use nestra_backend::error::Result;

use super::Transfers;
use super::staging::Lease;

/// The most bytes that are sent at once, and the most zeros that are sent to save a copy.
const WINDOW_BYTES: usize = 1 << 20;
const GAP_BYTES: usize = 4096;

/// A buffer is zeroed in steps of this size, so that a short window costs little.
const ZEROED_BYTES: usize = 16 << 10;

/// One buffer is filled while the other is copied.
const BUFFERS: usize = 2;

const NO_BYTES: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

/// Collects nearby writes in a *window*, and sends that with zeros in its gaps. No byte may be written
/// twice, since the windows arrive in any order.
pub struct SparseWriter<'a> {
    transfers: &'a Transfers,
    leases: Vec<Lease<'a>>,
    window_bytes: usize,
    /// The window, and its device address.
    bytes: NonNull<[u8]>,
    address: u64,
    /// How many of those bytes will be sent, and how many have been zeroed.
    len: usize,
    zeroed: usize,
}

impl<'a> SparseWriter<'a> {
    /// The most bytes that one call of [`at`](Self::at) gives.
    pub const MOST_BYTES: usize = WINDOW_BYTES / 4;

    /// A writer for an allocation of `bytes`.
    pub fn new(transfers: &'a Transfers, bytes: usize) -> Self {
        Self {
            transfers,
            leases: Vec::new(),
            window_bytes: bytes.min(WINDOW_BYTES),
            bytes: NO_BYTES,
            address: 0,
            len: 0,
            zeroed: 0,
        }
    }

    /// The zeros that will be sent to `address`, for the caller to overwrite.
    ///
    /// # Panics
    /// If `len` exceeds [`MOST_BYTES`](Self::MOST_BYTES) or the allocation.
    #[inline(always)]
    pub fn at(&mut self, address: u64, len: usize) -> Result<&mut [u8]> {
        let mut offset = address.wrapping_sub(self.address) as usize;
        if offset.wrapping_sub(self.len) > GAP_BYTES || offset + len > self.zeroed {
            offset = self.make_room(address, len)?;
        }
        self.len = offset + len;
        Ok(&mut self.window()[offset..offset + len])
    }

    #[inline(always)]
    fn window(&mut self) -> &mut [u8] {
        // SAFETY: by the invariant the bytes are valid, and nothing else uses them while `self` is
        // borrowed.
        unsafe { self.bytes.as_mut() }
    }

    /// Zeroes `len` bytes for `address`, in a new window if need be, and gives their offset there.
    #[cold]
    fn make_room(&mut self, address: u64, len: usize) -> Result<usize> {
        let mut offset = address.wrapping_sub(self.address) as usize;
        if offset.wrapping_sub(self.len) > GAP_BYTES || offset + len > self.bytes.len() {
            self.end_window()?;
            match self.leases.len() {
                BUFFERS => self.leases.rotate_left(1),
                _ => (self.leases).push(self.transfers.staging.lend(self.window_bytes)?),
            }
            let lease = self.leases.last_mut().expect("there is a lease");
            self.bytes = NonNull::from(&mut lease.buffer()?[..self.window_bytes]);
            (self.address, offset) = (address, 0);
        }
        let end = ((offset + len).next_multiple_of(ZEROED_BYTES)).min(self.bytes.len());
        let start = std::mem::replace(&mut self.zeroed, end);
        self.window()[start..end].fill(0);
        Ok(offset)
    }

    /// Starts to send the window, so that no zeros are sent behind the last write.
    pub fn end_window(&mut self) -> Result<()> {
        let (address, staging) = (self.address, 0..self.len);
        (self.bytes, self.len, self.zeroed) = (NO_BYTES, 0, 0);
        match self.leases.last_mut().filter(|_| !staging.is_empty()) {
            Some(lease) => lease.send(&[Span { address, staging }]),
            None => Ok(()),
        }
    }

    /// Waits until all that has been written is on the device.
    pub fn finish(mut self) -> Result<()> {
        self.end_window()?;
        self.leases.drain(..).try_for_each(Lease::give_back)
    }
}

impl Drop for SparseWriter<'_> {
    fn drop(&mut self) {
        for lease in self.leases.drain(..) {
            // The caller is giving up the memory because of another error.
            let _ = lease.give_back();
        }
    }
}
