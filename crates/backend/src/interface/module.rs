//! Loaded code, and what a launch of it takes.

use super::handle::Handle;
use crate::error::Result;

/// The most parameters that a kernel may have.
pub const MAX_PARAMETERS: usize = 24;

/// The most bytes that a kernel's parameters may take together.
pub const MAX_PARAMETER_BYTES: usize = 4096;

/// The dimensions of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    /// The number of blocks in the grid, along x, y and z.
    pub grid: [u32; 3],
    /// The number of threads in a block, along x, y and z.
    pub block: [u32; 3],
    /// The dynamic shared memory of each block.
    pub shared_bytes: usize,
}

/// The largest block that one kernel can be launched with.
#[derive(Clone, Copy, Debug)]
pub struct KernelLimits {
    /// The most threads in a block.
    pub threads: u32,
    /// The most dynamic shared memory in a block.
    pub shared_bytes: usize,
}

/// The bytes of one argument of a launch, as the device sees them.
pub type Argument<'a> = &'a [u8];

/// Code that is loaded on a device. Its kernels and symbols are identified by their indices in the
/// [`Unit`](crate::compile::Unit) that it was compiled from.
pub trait Module: Send + Sync {
    /// Returns the largest block that `kernel` can be launched with.
    fn limits(&self, kernel: usize) -> KernelLimits;

    /// Enqueues a launch of `kernel` on `stream`, or on the main stream for `None`. `config` must
    /// be within the kernel's [limits](Module::limits).
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters in number and size, and the kernel must write
    /// no host memory. `stream` must be the handle of a live stream of the same device.
    #[allow(unsafe_code)]
    unsafe fn launch(
        &self,
        stream: Option<Handle>,
        kernel: usize,
        config: &LaunchConfig,
        arguments: &[Argument<'_>],
    ) -> Result<()>;

    /// Enqueues on the main stream a copy from the device address `address` into `symbol`. `bytes`
    /// must be the symbol's size.
    fn set_symbol(&self, symbol: usize, address: u64, bytes: usize) -> Result<()>;
}
