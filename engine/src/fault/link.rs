//! The host's end of `include/nestra/detail/link.cuh`.

use std::sync::Arc;

use crate::backend::Module;
use crate::error::Result;
use crate::{Engine, steps};

/// The C++ name of the variable that holds a module's [`Link`].
pub const LINK_SYMBOL: &str = "::nestra::detail::module_link";

/// What a module's kernels must know to record a fault or to use the heap.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub(super) faults: u64,
    pub(super) module: u64,
    pub(crate) heap: [u64; 7],
}

impl Link {
    /// The bytes of the variable.
    pub fn words(&self) -> [u64; 9] {
        let [a, b, c, d, e, f, g] = self.heap;
        [self.faults, self.module, a, b, c, d, e, f, g]
    }

    /// Writes the variable, which is the symbol `index` of `module`, for later launches.
    pub fn write(&self, engine: &Arc<Engine>, module: &dyn Module, index: usize) -> Result<()> {
        let words = self.words();
        let staged = engine.allocate(size_of_val(&words), 8)?;
        steps::write(engine, staged.address(), bytemuck::bytes_of(&words))?;
        module.set_symbol(index, staged.address(), size_of_val(&words))
    }
}
