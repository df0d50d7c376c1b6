//! nestra's own stream-ordered memory pool.

use std::ffi::c_int;
use std::sync::Mutex;

use super::context::{Context, CudaStream};
use super::driver::{
    POOL_INTERNAL_DEPENDENCIES, POOL_RELEASE_THRESHOLD, POOL_RESERVED, POOL_USED, PoolProperties,
};
use super::spares::Spares;
use crate::Handle;
use crate::cuda;
use crate::error::{ErrorKind, Result};
use crate::lock;
use crate::settings::is_sanitized;

/// Keeps what is freed for the next upload. It is not the device's default pool, whose settings
/// belong to the program.
pub(super) struct Pool {
    handle: Handle,
    /// Never has a launch in it, so an upload does not wait for one.
    stream: CudaStream,
    spares: Mutex<Spares>,
    /// To compute-sanitizer a spare is live memory, which would hide an overrun or a use after free.
    keeps_spares: bool,
}

impl Pool {
    pub fn new(context: Context, device: c_int) -> Result<Self> {
        let stream = CudaStream::new(context)?;
        context.with(|d| {
            let mut handle = Handle::NULL;
            // SAFETY: `handle` is writable, and the properties have the driver's layout.
            unsafe { cuda!(d, cuMemPoolCreate(&mut handle, &PoolProperties::on(device))) }?;
            let pool = Self {
                handle,
                stream,
                spares: Mutex::default(),
                keeps_spares: !is_sanitized(),
            };
            // The second keeps an allocation from waiting for a free that is behind a launch.
            for (name, mut value) in [
                (POOL_RELEASE_THRESHOLD, u64::MAX),
                (POOL_INTERNAL_DEPENDENCIES, 0),
            ] {
                // SAFETY: these attributes take a `u64` and an `int`; eight bytes hold either.
                unsafe {
                    cuda!(
                        d,
                        cuMemPoolSetAttribute(handle, name, (&raw mut value).cast())
                    )
                }?;
            }
            Ok(pool)
        })
    }

    /// `None` means that the device is full.
    pub fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if let Some(address) = lock(&self.spares).take(bytes) {
            return Ok(Some(address));
        }
        let (mut address, stream) = (0, &self.stream);
        // SAFETY: `address` is writable, and the pool and the stream are alive.
        let allocated = stream.context.with(|d| unsafe {
            cuda!(
                d,
                cuMemAllocFromPoolAsync(&mut address, bytes, self.handle, stream.handle)
            )
        });
        match allocated {
            Ok(()) => {
                lock(&self.spares).note(address, bytes);
                stream.wait().map(|()| Some(address))
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Frees an allocation behind the work in `stream`, unless it `is_unused` and worth keeping.
    pub fn free(&self, address: u64, stream: Handle, is_unused: impl FnOnce() -> bool) {
        let freed = lock(&self.spares).keep(address, || self.keeps_spares && is_unused());
        freed.inspect(|&address| self.give_back(address, stream));
    }

    fn give_back(&self, address: u64, stream: Handle) {
        // SAFETY: only device memory is concerned, and the stream is alive.
        (self.stream.context).release(|d| unsafe { cuda!(d, cuMemFreeAsync(address, stream)) });
    }

    fn free_spares(&self) -> Result<()> {
        (lock(&self.spares).release())
            .for_each(|address| self.give_back(address, self.stream.handle));
        self.stream.wait()
    }

    /// Gives all unused memory back to the driver.
    pub fn trim(&self) -> Result<()> {
        self.free_spares()?;
        // SAFETY: the pool is alive.
        (self.stream.context).with(|d| unsafe { cuda!(d, cuMemPoolTrimTo(self.handle, 0)) })
    }

    /// What is free on the device, and in the pool.
    pub fn free_bytes(&self) -> Result<usize> {
        self.stream.context.with(|d| {
            let read = |name| {
                let mut value = 0usize;
                let out = (&raw mut value).cast();
                // SAFETY: both attributes are 64-bit numbers.
                unsafe { cuda!(d, cuMemPoolGetAttribute(self.handle, name, out)) }.map(|()| value)
            };
            let (mut free, mut total) = (0, 0);
            // SAFETY: both are writable.
            unsafe { cuda!(d, cuMemGetInfo_v2(&mut free, &mut total)) }?;
            Ok(free + read(POOL_RESERVED)?.saturating_sub(read(POOL_USED)?))
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stream.context.release(|_| self.free_spares());
        // SAFETY: the pool is not used again. The driver lets queued frees finish.
        (self.stream.context).release(|d| unsafe { cuda!(d, cuMemPoolDestroy(self.handle)) });
    }
}
