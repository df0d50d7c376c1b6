//! Memory that a running kernel can be given, or can share with the host.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;

use super::context::Context;
use super::driver::{
    ATTRIBUTE_VIRTUAL_MEMORY, AccessDescription, AllocationProperties, HOST_DEVICE_MAP,
};
use super::number;
use crate::backend::{GRANULE, Reservation, SharedWords};
use crate::cuda;
use crate::error::{ErrorKind, Result};

pub(super) struct AddressRange {
    context: Context,
    device: c_int,
    address: u64,
    bytes: usize,
}

impl AddressRange {
    /// `None` if the driver or the GPU cannot map memory granule by granule.
    pub fn new(context: Context, device: c_int, bytes: usize) -> Result<Option<Self>> {
        context.with(|d| {
            // SAFETY: `out` is writable.
            let supported = number(|out| unsafe {
                cuda!(
                    d,
                    cuDeviceGetAttribute(out, ATTRIBUTE_VIRTUAL_MEMORY, device)
                )
            })?;
            let (properties, mut granule, mut address) = (AllocationProperties::on(device), 0, 0);
            // SAFETY: both outputs are writable, and the properties have the driver's layout.
            let reserved = unsafe {
                supported != 0
                    && (d.cuMemGetAllocationGranularity)(&mut granule, &properties, 0) == 0
                    && GRANULE.is_multiple_of(granule)
                    && (d.cuMemAddressReserve)(&mut address, bytes, GRANULE, 0, 0) == 0
            };
            Ok(reserved.then(|| Self {
                context,
                device,
                address,
                bytes,
            }))
        })
    }
}

impl Reservation for AddressRange {
    fn address(&self) -> u64 {
        self.address
    }

    fn map(&mut self, piece: Range<usize>) -> Result<bool> {
        let (at, bytes) = (self.address + piece.start as u64, piece.len());
        let properties = AllocationProperties::on(self.device);
        let access = AccessDescription::read_write(self.device);
        // SAFETY: `memory` is writable, both structs have the driver's layout, and only device
        // addresses are concerned. A mapping keeps its memory alive after the release.
        let mapped = self.context.with(|d| unsafe {
            let mut memory = 0;
            cuda!(d, cuMemCreate(&mut memory, bytes, &properties, 0))?;
            let mapped = cuda!(d, cuMemMap(at, bytes, 0, memory, 0));
            cuda!(d, cuMemRelease(memory)).and(mapped)?;
            cuda!(d, cuMemSetAccess(at, bytes, &access, 1))
                .inspect_err(|_| _ = (d.cuMemUnmap)(at, bytes))
        });
        match mapped {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn unmap(&mut self, piece: Range<usize>) {
        let at = self.address + piece.start as u64;
        // SAFETY: only device addresses are concerned.
        (self.context).release(|d| unsafe { cuda!(d, cuMemUnmap(at, piece.len())) });
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        // SAFETY: this is the range that was reserved, and it is not used again.
        (self.context).release(|d| unsafe { cuda!(d, cuMemAddressFree(self.address, self.bytes)) });
    }
}

/// Pinned memory, which has the same address on the host and on the GPU.
pub(super) struct PinnedWords {
    context: Context,
    start: *mut AtomicU64,
    count: usize,
}

// SAFETY: it owns the words, and hands them out only as atomics.
unsafe impl Send for PinnedWords {}
// SAFETY: as above.
unsafe impl Sync for PinnedWords {}

impl PinnedWords {
    pub fn new(context: Context, count: usize) -> Result<Self> {
        let mut start = null_mut::<AtomicU64>();
        let out = (&raw mut start).cast();
        // SAFETY: `start` is writable.
        context.with(|d| unsafe { cuda!(d, cuMemHostAlloc(out, 8 * count, HOST_DEVICE_MAP)) })?;
        // SAFETY: that many words were just allocated there.
        unsafe { start.write_bytes(0, count) };
        Ok(Self {
            context,
            start,
            count,
        })
    }
}

impl SharedWords for PinnedWords {
    fn address(&self) -> u64 {
        self.start.addr() as u64
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: they are initialised and aligned, and stay until the drop, even if the device
        // is lost.
        unsafe { std::slice::from_raw_parts(self.start, self.count) }
    }
}

impl Drop for PinnedWords {
    fn drop(&mut self) {
        // SAFETY: the words came from `cuMemHostAlloc`, and are no longer borrowed.
        (self.context).release(|d| unsafe { cuda!(d, cuMemFreeHost(self.start.cast())) });
    }
}
