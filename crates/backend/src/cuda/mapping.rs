//! Memory that can be mapped under a running kernel, or that a kernel shares with the host.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use super::raii::{AddressRange, Context, Device, RegisteredWords};
use super::sys::ATTRIBUTE_VIRTUAL_MEMORY;
use crate::error::{ErrorKind, Result};
use crate::{GRANULE, MappedWords, Reservation};

/// Reserves `bytes` of addresses. Returns `None` if the driver or the GPU cannot map memory to them
/// one [`GRANULE`] at a time.
pub(super) fn reserve(
    context: Context,
    device: Device,
    bytes: usize,
) -> Result<Option<AddressRange>> {
    context.with(|driver| {
        let supported = device.attribute(ATTRIBUTE_VIRTUAL_MEMORY)? != 0
            && AddressRange::granularity(driver, device)
                .is_some_and(|granularity| GRANULE.is_multiple_of(granularity));
        if !supported {
            return Ok(None);
        }
        Ok(AddressRange::reserve(driver, device, bytes))
    })
}

impl Reservation for AddressRange {
    fn address(&self) -> u64 {
        self.start()
    }

    fn map(&mut self, piece: Range<usize>) -> Result<bool> {
        match self.map_memory(piece) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn unmap(&mut self, piece: Range<usize>) {
        self.unmap_memory(piece);
    }
}

impl MappedWords for RegisteredWords {
    fn address(&self) -> u64 {
        self.device_address()
    }

    fn words(&self) -> &[AtomicU64] {
        self.as_atomics()
    }
}
