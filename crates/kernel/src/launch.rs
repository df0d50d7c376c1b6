//! How many threads a launch has, and whether a kernel can be launched with them.

use nestra_backend::{KernelLimits, LaunchConfig};

use self::sealed::Sealed;

/// Keeps other crates from implementing [`Dimensions`].
mod sealed {
    pub trait Sealed {}
}

/// The block size of [`Launch::threads`], unless the kernel allows only a smaller one.
const DEFAULT_BLOCK: u32 = 256;
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];

/// The threads and the dynamic shared memory of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    size: Size,
    shared_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    AtLeast(usize),
    Exactly { grid: [u32; 3], block: [u32; 3] },
}

/// The size of a grid or of a block: a `u32` or a `[u32; 3]`.
pub trait Dimensions: Sealed {
    #[doc(hidden)]
    fn __xyz(self) -> [u32; 3];
}

impl Sealed for u32 {}
impl Dimensions for u32 {
    fn __xyz(self) -> [u32; 3] {
        [self, 1, 1]
    }
}

impl Sealed for [u32; 3] {}
impl Dimensions for [u32; 3] {
    fn __xyz(self) -> [u32; 3] {
        self
    }
}

impl Launch {
    /// At least `count` threads, in one dimension. With 0, nothing is launched.
    pub fn threads(count: usize) -> Self {
        Self {
            size: Size::AtLeast(count),
            shared_bytes: 0,
        }
    }

    /// `grid` blocks of `block` threads, as in `<<<grid, block>>>`.
    pub fn new(grid: impl Dimensions, block: impl Dimensions) -> Self {
        let (grid, block) = (grid.__xyz(), block.__xyz());
        Self {
            size: Size::Exactly { grid, block },
            shared_bytes: 0,
        }
    }

    /// Gives each block `bytes` for its `extern __shared__` arrays, up to all that the GPU has.
    #[must_use]
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// What to launch, if anything; or why a kernel with these limits cannot be launched so.
    #[inline]
    pub(crate) fn config(self, limits: KernelLimits) -> Result<Option<LaunchConfig>, String> {
        let (grid, block) = match self.size {
            Size::AtLeast(0) => return Ok(None),
            Size::AtLeast(count) => {
                let block = DEFAULT_BLOCK.min(limits.threads);
                let most = MAX_GRID[0] as usize * block as usize;
                if count > most {
                    return Err(format!("{count} threads exceed the limit of {most}"));
                }
                ([count.div_ceil(block as usize) as u32, 1, 1], [block, 1, 1])
            }
            Size::Exactly { grid, block } => (grid, block),
        };
        for (what, size, most) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            if (0..3).any(|axis| !(1..=most[axis]).contains(&size[axis])) {
                return Err(format!(
                    "the {what} {size:?} is not between [1, 1, 1] and {most:?}"
                ));
            }
        }
        let (threads, shared_bytes) = (block.iter().product::<u32>(), self.shared_bytes);
        if threads > limits.threads {
            let most = limits.threads;
            return Err(format!(
                "{threads} threads in a block exceed its limit of {most}"
            ));
        }
        if shared_bytes > limits.shared_bytes {
            let most = limits.shared_bytes;
            return Err(format!(
                "{shared_bytes} bytes of shared memory exceed its limit of {most}"
            ));
        }
        Ok(Some(LaunchConfig {
            grid,
            block,
            shared_bytes,
        }))
    }
}
