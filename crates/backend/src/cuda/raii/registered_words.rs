//! Host memory that is pinned and mapped into the device's address space.
//!
//! nestra allocates the memory itself and only registers it with the driver. So a thread that polls
//! the words stays safe even if other code calls `cudaDeviceReset`.
//!
//! Invariants: the memory stays mapped until it is unregistered, and the host accesses it only as
//! atomics, because kernels may write it at any time.

use std::sync::atomic::AtomicU64;

use memmap2::{MmapMut, MmapRaw};

use super::context::Context;
use crate::cuda::sys::HOST_DEVICE_MAP;
use crate::error::Result;
use crate::process::ProcessBound;
use crate::{cuda, error};

/// Words that are registered with `cuMemHostRegister`.
pub struct RegisteredWords {
    context: Context,
    memory: ProcessBound<MmapRaw>,
    /// What a forked child sees instead, because the driver may keep `memory` from being inherited.
    words_of_child: Box<[AtomicU64]>,
    address: u64,
}

impl RegisteredWords {
    /// Allocates and registers `count` zeroed words.
    pub fn new(context: Context, count: usize) -> Result<Self> {
        let memory = MmapMut::map_anon(8 * count)
            .map_err(|cause| error!(OutOfMemory, "no host memory is left: {cause}"))?;
        let memory = MmapRaw::from(memory);
        let (start, bytes) = (memory.as_mut_ptr().cast(), memory.len());
        context.with(|driver| {
            // SAFETY: the memory stays mapped until `drop` has unregistered it.
            unsafe { cuda!(driver, cuMemHostRegister_v2(start, bytes, HOST_DEVICE_MAP)) }?;
            let mut words = Self {
                context,
                memory: ProcessBound::new(memory),
                words_of_child: bytemuck::zeroed_slice_box(count),
                address: 0,
            };
            let address = &mut words.address;
            // SAFETY: `address` is writable, and `start` has just been registered.
            unsafe { cuda!(driver, cuMemHostGetDevicePointer_v2(address, start, 0)) }?;
            Ok(words)
        })
    }

    pub fn device_address(&self) -> u64 {
        self.address
    }

    pub fn as_atomics(&self) -> &[AtomicU64] {
        let Ok(memory) = self.memory.get() else {
            return &self.words_of_child;
        };
        // SAFETY: the mapping is initialised, page-aligned and owned by `self`, and the host
        // accesses it only as atomics.
        unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), memory.len() / 8) }
    }
}

impl Drop for RegisteredWords {
    fn drop(&mut self) {
        self.context.clean_up(|driver| {
            let start = self.memory.get()?.as_mut_ptr().cast();
            // SAFETY: `new` registered this address, and the memory is still mapped.
            unsafe { cuda!(driver, cuMemHostUnregister(start)) }
        });
    }
}
