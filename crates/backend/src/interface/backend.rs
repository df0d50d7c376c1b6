//! The device itself, which creates every other object of the interface.

use std::sync::Arc;

use super::handle::Handle;
use super::memory::{MappedWords, Reservation, StagingBuffer};
use super::module::Module;
use super::stream::Stream;
use crate::compile::{Binary, Unit};
use crate::error::Result;

/// The facts about a device that never change.
#[derive(Debug)]
pub struct DeviceInfo {
    /// The device's name in messages.
    pub name: String,
    /// The device's total memory.
    pub memory_bytes: usize,
    /// The CUDA device number, or `None` for the emulator.
    pub ordinal: Option<usize>,
}

impl DeviceInfo {
    /// Returns true for the emulator, and false for a GPU.
    pub fn is_emulator(&self) -> bool {
        self.ordinal.is_none()
    }
}

/// A GPU, or the emulator of one.
pub trait Backend: Send + Sync {
    /// Returns the device's name, size and number.
    fn info(&self) -> &DeviceInfo;

    /// Fails if the caller is a forked child of the process that opened the device.
    ///
    /// In such a child, every other fallible method of the device and of its objects fails in the
    /// same way, and nothing is released. Callers need this check only before they take a lock of
    /// their own, which may have been held at the fork.
    fn check_process(&self) -> Result<()>;

    /// Allocates device memory that any copy or launch may use at once. Returns `None` if the
    /// device is full.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>>;

    /// Frees an allocation once the launches already on `stream` have ended. `None` means the main
    /// stream. If the handle names no live stream of this device, the call waits for all streams.
    /// No staging buffer may still be copying to or from the allocation.
    fn free(&self, stream: Option<Handle>, address: u64);

    /// Returns a number that changes if other code frees the allocation at `address`, even if that
    /// address is then allocated again. No other code can free the emulator's memory.
    fn allocation_id(&self, _address: u64) -> Result<u64> {
        Ok(0)
    }

    /// Enqueues on the main stream the zeroing of `bytes` at `address`, which lie in one
    /// allocation.
    fn zero(&self, address: u64, bytes: usize) -> Result<()>;

    /// Returns where the host can reach the device's byte at `address`, if it can, as on the
    /// emulator.
    fn host_pointer(&self, _address: u64) -> Option<*mut u8> {
        None
    }

    /// Returns how many bytes could be allocated now.
    fn free_bytes(&self) -> Result<usize>;

    /// Returns to the driver the memory that is cached from freed allocations. This does not wait
    /// for launches.
    fn trim(&self) -> Result<()>;

    /// Reserves device addresses that have no memory behind them yet. Returns `None` if the device
    /// could not map memory to them later.
    ///
    /// `bytes` must be a multiple of [`GRANULE`](crate::GRANULE), and at most a little more than
    /// the device's memory. Only one reservation may exist at a time.
    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>>;

    /// Allocates `count` zeroed words that the host and running kernels can both use.
    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>>;

    /// Allocates a staging buffer of `bytes`.
    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>>;

    /// Returns the stream that takes copies into symbols, and the launches that name no other
    /// stream.
    fn main_stream(&self) -> &dyn Stream;

    /// Creates another stream, or wraps the CUDA stream `adopted` without taking ownership of it.
    ///
    /// # Safety
    /// `adopted` must be a stream of the device's primary context, and must outlive the result and
    /// its clones. Any thread that waits for the device holds a clone while it waits for this
    /// stream.
    #[allow(unsafe_code)]
    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>>;

    /// Creates another stream.
    #[allow(unsafe_code)]
    fn new_stream(&self) -> Result<Arc<dyn Stream>> {
        // SAFETY: no stream is adopted.
        unsafe { self.stream(None) }
    }

    /// Waits for every launch on every stream. Fails if a kernel has crashed.
    fn wait(&self) -> Result<()>;

    /// Returns true if [`Backend::wait`] would succeed without blocking.
    fn is_idle(&self) -> bool;

    /// Sets the stack size of each thread in later launches.
    fn set_stack_limit(&self, bytes: usize) -> Result<()>;

    /// Compiles `unit` for this device, or finds the result in the disk cache.
    fn compile(&self, unit: &Unit) -> Result<Binary>;

    /// Loads the binary that [`Backend::compile`] returned for `unit`. Loading a module, and
    /// dropping it, may wait for all running kernels.
    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>>;
}
