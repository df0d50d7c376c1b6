//! Device allocations, from a small-allocation cache in front of a stream-ordered memory pool.

use std::sync::Mutex;

use super::allocation_cache::AllocationCache;
use super::raii::{Context, CudaStream, Device, MemoryPool};
use super::sys::{POOL_INTERNAL_DEPENDENCIES, POOL_RELEASE_THRESHOLD, POOL_RESERVED, POOL_USED};
use crate::error::{ErrorKind, Result};
use crate::lock;
use crate::settings::is_sanitized;

/// Keeps freed memory for the next upload. nestra creates a pool of its own, because the settings
/// of the device's default pool belong to the user's program.
pub(super) struct Pool {
    memory: MemoryPool,
    /// The stream of all allocations. It never holds a launch, so an upload does not wait for one.
    stream: CudaStream,
    cache: Mutex<AllocationCache>,
    /// False under compute-sanitizer. That tool sees a cached allocation as live memory, which
    /// would hide an overrun or a use after free.
    is_caching: bool,
}

impl Pool {
    pub fn new(context: Context, device: Device) -> Result<Self> {
        let stream = CudaStream::new(context)?;
        context.with(|driver| {
            let pool = Self {
                memory: MemoryPool::new(driver, device)?,
                stream,
                cache: Mutex::default(),
                is_caching: !is_sanitized(),
            };
            // The pool keeps all freed memory until it is trimmed.
            (pool.memory).set_attribute(driver, POOL_RELEASE_THRESHOLD, u64::MAX)?;
            // An allocation must not wait for a free that is enqueued behind a launch.
            (pool.memory).set_attribute(driver, POOL_INTERNAL_DEPENDENCIES, 0)?;
            Ok(pool)
        })
    }

    /// Allocates memory that any stream may use at once. Returns `None` if the device is full.
    pub fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        if let Some(address) = lock(&self.cache).take(bytes) {
            return Ok(Some(address));
        }
        match self.memory.allocate(bytes, &self.stream) {
            Ok(address) => {
                lock(&self.cache).register(address, bytes);
                self.stream.synchronize().map(|()| Some(address))
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Frees an allocation after the work on `stream`. A small one is cached instead, if
    /// `is_unused` says that no launch can still be using it.
    pub fn free(&self, address: u64, stream: &CudaStream, is_unused: impl FnOnce() -> bool) {
        let to_free = lock(&self.cache).put(address, || self.is_caching && is_unused());
        if let Some(address) = to_free {
            self.memory.free(address, stream);
        }
    }

    fn flush_cache(&self) -> Result<()> {
        for address in lock(&self.cache).drain() {
            self.memory.free(address, &self.stream);
        }
        self.stream.synchronize()
    }

    /// Returns all unused memory to the driver.
    pub fn trim(&self) -> Result<()> {
        self.flush_cache()?;
        self.memory.trim()
    }

    /// Returns the bytes that are free on the device, plus those that the pool holds unused.
    pub fn free_bytes(&self) -> Result<usize> {
        self.stream.context().with(|driver| {
            let free = driver.free_bytes()?;
            let reserved = self.memory.attribute(driver, POOL_RESERVED)?;
            let used = self.memory.attribute(driver, POOL_USED)?;
            Ok(free + reserved.saturating_sub(used))
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stream.context().clean_up(|_| self.flush_cache());
    }
}
