//! A stream-ordered memory pool of the driver.
//!
//! Invariant: every pool attribute is read or written through eight bytes, which is as large as any
//! of them.

use std::ffi::c_int;

use super::context::{Context, Current};
use super::device::Device;
use super::stream::CudaStream;
use crate::cuda::sys::PoolProperties;
use crate::error::Result;
use crate::{Handle, cuda};

/// A `CUmemoryPool`.
pub struct MemoryPool {
    context: Context,
    handle: Handle,
}

impl MemoryPool {
    pub fn new(driver: Current<'_>, device: Device) -> Result<Self> {
        let (context, mut handle) = (driver.context(), Handle::NULL);
        let properties = PoolProperties::on(device.id);
        // SAFETY: `handle` is writable, and the properties have the driver's layout.
        unsafe { cuda!(driver, cuMemPoolCreate(&mut handle, &properties)) }?;
        Ok(Self { context, handle })
    }

    /// Reads a `CUmemPool_attribute`.
    pub fn attribute(&self, driver: Current<'_>, name: c_int) -> Result<usize> {
        let mut value = 0usize;
        let out = (&raw mut value).cast();
        // SAFETY: the pool is alive, and `value` holds an attribute of either width.
        unsafe { cuda!(driver, cuMemPoolGetAttribute(self.handle, name, out)) }?;
        Ok(value)
    }

    /// Sets a `CUmemPool_attribute`. One that is an `int` takes the low half of `value`.
    pub fn set_attribute(&self, driver: Current<'_>, name: c_int, mut value: u64) -> Result<()> {
        let value = (&raw mut value).cast();
        // SAFETY: the pool is alive, and `value` holds an attribute of either width.
        unsafe { cuda!(driver, cuMemPoolSetAttribute(self.handle, name, value)) }
    }

    /// Allocates memory that may be used once `stream` has reached this point.
    pub fn allocate(&self, bytes: usize, stream: &CudaStream) -> Result<u64> {
        let (mut address, pool, stream) = (0, self.handle, stream.raw());
        // SAFETY: `address` is writable, and the pool and the stream are alive.
        self.context.with(|driver| unsafe {
            cuda!(
                driver,
                cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream)
            )
        })?;
        Ok(address)
    }

    /// Frees an allocation after the work on `stream`.
    pub fn free(&self, address: u64, stream: &CudaStream) {
        // SAFETY: the stream is alive. No host memory is touched.
        (self.context)
            .clean_up(|driver| unsafe { cuda!(driver, cuMemFreeAsync(address, stream.raw())) });
    }

    /// Returns the pool's unused memory to the driver.
    pub fn trim(&self) -> Result<()> {
        // SAFETY: the pool is alive.
        (self.context).with(|driver| unsafe { cuda!(driver, cuMemPoolTrimTo(self.handle, 0)) })
    }
}

impl Drop for MemoryPool {
    fn drop(&mut self) {
        // SAFETY: the pool is not used again. The driver lets enqueued frees finish.
        (self.context).clean_up(|driver| unsafe { cuda!(driver, cuMemPoolDestroy(self.handle)) });
    }
}
