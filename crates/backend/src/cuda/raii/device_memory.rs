//! Ordinary device memory, as `cudaMalloc` gives it.
//!
//! Invariant: the addresses are plain numbers. Rust holds no reference to device memory.

use super::context::Current;
use super::stream::CudaStream;
use crate::cuda;
use crate::cuda::sys::POINTER_BUFFER_ID;
use crate::error::Result;

impl Current<'_> {
    /// Allocates device memory. The call does not wait for kernels.
    pub fn allocate(self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: `address` is writable.
        unsafe { cuda!(self, cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(address)
    }

    /// The driver's number for the allocation at `address`, or 0 if none is there.
    pub fn allocation_id(self, address: u64) -> Result<u64> {
        let (mut attribute, mut id) = (POINTER_BUFFER_ID, 0u64);
        let mut value = (&raw mut id).cast();
        // SAFETY: there is one attribute, and its value is the 64 bits of `id`.
        unsafe {
            cuda!(
                self,
                cuPointerGetAttributes(1, &mut attribute, &mut value, address)
            )
        }?;
        Ok(id)
    }

    /// Frees an allocation. The driver first waits for all kernels of the context.
    pub fn free(self, address: u64) -> Result<()> {
        // SAFETY: no host memory is touched.
        self.after_kernels(|| unsafe { cuda!(self, cuMemFree_v2(address)) })
    }

    /// Frees an allocation when `stream` is next synchronized, whatever runs on other streams. Only
    /// a GPU with memory pools has this call.
    pub fn free_on(self, address: u64, stream: &CudaStream) -> Result<()> {
        // SAFETY: the stream is alive, and no host memory is touched.
        unsafe { cuda!(self, cuMemFreeAsync(address, stream.raw())) }
    }
}
