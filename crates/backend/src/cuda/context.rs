//! A GPU's primary context, which nestra shares with all other CUDA code in the process.

use std::ffi::c_int;

use super::Driver;
use super::driver::STREAM_NON_BLOCKING;
use crate::Handle;
use crate::cuda;
use crate::error::Result;

/// It is never released: creating it takes a third of a second, and other code may rely on it.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub driver: &'static Driver,
    handle: Handle,
}

impl Context {
    pub fn primary(driver: &'static Driver, device: c_int) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: `handle` is writable.
        unsafe { cuda!(driver, cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Self { driver, handle })
    }

    /// Runs `calls` with this context current. If the thread had another, it gets that back.
    #[inline]
    pub fn with<T>(&self, calls: impl FnOnce(&'static Driver) -> Result<T>) -> Result<T> {
        let mut before = Handle::NULL;
        // SAFETY: `before` is writable.
        unsafe { cuda!(self.driver, cuCtxGetCurrent(&mut before)) }?;
        if before != self.handle {
            // SAFETY: the context is retained for good.
            unsafe { cuda!(self.driver, cuCtxSetCurrent(self.handle)) }?;
        }
        let result = calls(self.driver);
        if before != self.handle && before != Handle::NULL {
            // SAFETY: the driver has just called this context the current one.
            unsafe { cuda!(self.driver, cuCtxSetCurrent(before)) }?;
        }
        result
    }

    /// Runs the calls of a destructor. They fail only on a lost device, which the next wait
    /// reports, and whose resources are gone anyway.
    pub fn release(&self, calls: impl FnOnce(&'static Driver) -> Result<()>) {
        if let Err(error) = self.with(calls) {
            tracing::debug!("while releasing: {error}");
        }
    }
}

/// A stream. Those that nestra makes do not wait for the default stream.
pub(super) struct CudaStream {
    pub context: Context,
    pub handle: Handle,
    /// If not, other code made it and destroys it.
    pub owned: bool,
}

impl CudaStream {
    pub fn new(context: Context) -> Result<Self> {
        let mut handle = Handle::NULL;
        // SAFETY: `handle` is writable.
        context.with(|d| unsafe { cuda!(d, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING)) })?;
        Ok(Self {
            context,
            handle,
            owned: true,
        })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        (self.context).with(|d| unsafe { cuda!(d, cuStreamSynchronize(self.handle)) })
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is not used again. The driver lets its queued work finish.
            (self.context).release(|d| unsafe { cuda!(d, cuStreamDestroy_v2(self.handle)) });
        }
    }
}
