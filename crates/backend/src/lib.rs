//! What the engine needs of a device: memory, copies, compiling and launching.
//!
//! Backends are thin. Everything above them, the lanes included, runs the same on all of them.

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little"
)))]
compile_error!("nestra supports 64-bit little-endian Linux only");

pub mod compile;
pub mod cuda;
pub mod emulator;
pub mod error;
mod select;
pub mod settings;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use select::DeviceChoice;

use crate::compile::{Binary, Unit};
use crate::error::Result;

/// Every allocation starts at a multiple of this.
pub const ALLOCATION_ALIGN: usize = 256;

/// The unit in which a [`Reservation`] gets memory.
pub const GRANULE: usize = 2 << 20;

/// The most bytes that a kernel's parameters may take.
pub const MAX_PARAMETER_BYTES: usize = 4096;

/// The facts about a device that never change.
#[derive(Debug)]
pub struct DeviceInfo {
    /// What to call it in messages.
    pub name: String,
    /// Its total memory.
    pub memory_bytes: usize,
    /// Its number, if it is a GPU.
    pub ordinal: Option<usize>,
}

/// A device.
pub trait Backend: Send + Sync {
    /// The facts about it.
    fn info(&self) -> &DeviceInfo;

    /// Allocates memory that any lane or launch may use at once. `None` means that it is full.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>>;

    /// Frees an allocation once the launches so far of a queue, or of the main one, have ended.
    /// No lane is using it.
    fn free(&self, stream: Option<Handle>, address: u64);

    /// The memory that could be allocated now.
    fn free_bytes(&self) -> Result<usize>;

    /// Gives back to the driver what freed allocations still hold. It does not wait for launches.
    fn trim(&self) -> Result<()>;

    /// Reserves addresses, in whole granules, for a little more than the device's memory at most.
    /// `None` if it cannot give them memory later. One reservation exists at a time.
    fn reserve(&self, bytes: usize) -> Result<Option<Box<dyn Reservation>>>;

    /// Makes `count` words of zero that the host and running kernels can both use.
    fn mapped_words(&self, count: usize) -> Result<Box<dyn MappedWords>>;

    /// Makes a lane with a buffer of `bytes`.
    fn staging_buffer(&self, bytes: usize) -> Result<Box<dyn StagingBuffer>>;

    /// The queue of launches that name no other, and of copies into symbols.
    fn main_stream(&self) -> &dyn Stream;

    /// Makes another queue, or puts one around the stream `adopted`.
    ///
    /// # Safety
    /// `adopted` is a stream of the device's primary context, and outlives the queue.
    unsafe fn stream(&self, adopted: Option<Handle>) -> Result<Arc<dyn Stream>>;

    /// Waits for every launch of every queue, and reports a crash.
    fn wait(&self) -> Result<()>;

    /// Whether [`Backend::wait`] would succeed at once.
    fn is_idle(&self) -> bool;

    /// Sets the stack size of each thread in later launches.
    fn set_stack_limit(&self, bytes: usize) -> Result<()>;

    /// Compiles `unit`, or finds it in the disk cache.
    fn compile(&self, unit: &Unit) -> Result<Binary>;

    /// Loads what [`Backend::compile`] gave for `unit`.
    fn load(&self, unit: &Unit, binary: &Binary) -> Result<Box<dyn Module>>;
}

/// Launches that run one after the other.
pub trait Stream: Send + Sync {
    /// What [`Module::launch`] and [`Backend::free`] know it by.
    fn handle(&self) -> Handle;

    /// Waits for its launches, and reports a crash.
    fn wait(&self) -> Result<()>;

    /// Whether [`Stream::wait`] would succeed at once.
    fn is_idle(&self) -> bool;

    /// The point behind its launches so far.
    fn record_event(&self) -> Result<Arc<dyn Event>>;

    /// Makes its later launches come after `mark`, which is of the same device.
    fn wait_event(&self, mark: &dyn Event) -> Result<()>;
}

/// A point in a [`Stream`].
pub trait Event: Send + Sync {
    /// The driver's event.
    fn handle(&self) -> Handle;

    /// Waits until the queue has got there, and reports a crash.
    fn wait(&self) -> Result<()>;
}

/// Device addresses that get their memory piece by piece, even under a running kernel. Its owner
/// unmaps each piece before dropping it.
pub trait Reservation: Send {
    /// The first address, a multiple of [`GRANULE`].
    fn address(&self) -> u64;

    /// Puts memory behind these offsets, which are whole granules. False if the device is full.
    fn map(&mut self, piece: Range<usize>) -> Result<bool>;

    /// Undoes one [`Reservation::map`]. Nothing is using the piece.
    fn unmap(&mut self, piece: Range<usize>);
}

/// Host memory that kernels can read and write. It can still be read when the device is lost. No
/// kernel is using it when it is dropped.
pub trait MappedWords: Send + Sync {
    /// Where kernels find it.
    fn address(&self) -> u64;

    /// The words.
    fn words(&self) -> &[AtomicU64];
}

/// One copy between a lane and the device.
#[derive(Clone, Debug)]
pub struct Span {
    /// The device address.
    pub address: u64,
    /// The bytes of the lane's buffer.
    pub staging: Range<usize>,
}

/// A host buffer that copies travel from and to while the thread does something else.
/// Lanes are not ordered with launches. Dropping one waits for it.
pub trait StagingBuffer: Send {
    /// Waits for the copies under way and gives the buffer.
    fn buffer(&mut self) -> Result<&mut [u8]>;

    /// Starts copies to the device.
    fn send(&mut self, spans: &[Span]) -> Result<()>;

    /// Starts copies from the device.
    fn fetch(&mut self, spans: &[Span]) -> Result<()>;
}

/// The dimensions of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory in a block.
    pub shared_bytes: usize,
}

/// The most that one kernel can be launched with.
#[derive(Clone, Copy, Debug)]
pub struct KernelLimits {
    /// Threads in a block.
    pub threads: u32,
    /// Dynamic shared memory in a block.
    pub shared_bytes: usize,
}

/// One argument of a launch: its bytes as the device sees them.
pub type Argument<'a> = &'a [u8];

/// Loaded code. Kernels and symbols are numbered as in its [`Unit`].
pub trait Module: Send + Sync {
    /// What `kernel` can be launched with.
    fn limits(&self, kernel: usize) -> KernelLimits;

    /// Puts a launch within those limits on a queue of the device, or on its main one.
    ///
    /// # Safety
    /// `arguments` match the kernel's parameters in number and size, and the kernel writes no
    /// host memory.
    unsafe fn launch(
        &self,
        stream: Option<Handle>,
        kernel: usize,
        geometry: &LaunchConfig,
        arguments: &[Argument<'_>],
    ) -> Result<()>;

    /// Queues a copy of `bytes`, the size of `symbol`, from `address` into it.
    fn set_symbol(&self, symbol: usize, address: u64, bytes: usize) -> Result<()>;
}

/// The most parameters that a kernel may have.
pub const MAX_PARAMETERS: usize = 24;

/// An opaque handle of a C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: the pointer is never followed here, and the CUDA driver's handles may be used from any
// thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null_mut());
}

impl Default for Handle {
    fn default() -> Self {
        Self::NULL
    }
}

/// Locks `mutex`, and ignores poisoning: a panic leaves nothing that nestra guards half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
