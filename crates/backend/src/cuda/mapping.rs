//! Memory that a running kernel can be given, or can share with the host.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapMut, MmapRaw};

use super::context::Context;
use super::driver::{
    ATTRIBUTE_VIRTUAL_MEMORY, AccessDescription, AllocationProperties, HOST_DEVICE_MAP,
};
use super::number;
use crate::error::{ErrorKind, Result};
use crate::{GRANULE, MappedWords, Reservation};
use crate::{cuda, error};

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

/// Pinned memory. It is nestra's own and only lent to the driver, so that the thread which polls it
/// is safe from a `cudaDeviceReset`.
pub(super) struct PinnedWords {
    context: Context,
    memory: MmapRaw,
    address: u64,
}

impl PinnedWords {
    pub fn new(context: Context, count: usize) -> Result<Self> {
        let memory = MmapMut::map_anon(8 * count)
            .map_err(|cause| error!(OutOfMemory, "no host memory is left: {cause}"))?;
        let memory = MmapRaw::from(memory);
        let (start, bytes) = (memory.as_mut_ptr().cast(), memory.len());
        context.with(|d| {
            // SAFETY: the memory stays mapped until it has been unregistered.
            unsafe { cuda!(d, cuMemHostRegister_v2(start, bytes, HOST_DEVICE_MAP)) }?;
            let mut words = Self {
                context,
                memory,
                address: 0,
            };
            // SAFETY: `address` is writable.
            unsafe {
                cuda!(
                    d,
                    cuMemHostGetDevicePointer_v2(&mut words.address, start, 0)
                )
            }?;
            Ok(words)
        })
    }
}

impl MappedWords for PinnedWords {
    fn address(&self) -> u64 {
        self.address
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: they are initialised and aligned, and the host uses them only as atomics.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }
}

impl Drop for PinnedWords {
    fn drop(&mut self) {
        let start = self.memory.as_mut_ptr().cast();
        // SAFETY: this is what was registered.
        (self.context).release(|d| unsafe { cuda!(d, cuMemHostUnregister(start)) });
    }
}
