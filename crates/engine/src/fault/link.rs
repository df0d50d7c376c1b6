//! The host's end of `include/nestra/detail/link.cuh`.

use std::sync::Arc;

use crate::{Engine, steps};
use nestra_backend::Module;
use nestra_backend::error::Result;

/// The C++ name of the variable that holds a module's [`Link`].
pub const LINK_SYMBOL: &str = "::nestra::detail::module_link";

/// What a module's kernels must know to record a fault or to use the heap.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub(super) faults: u64,
    pub(super) module: u32,
    pub(crate) heap: [u64; 7],
}

/// What a fault tells a kernel by, and what to call it then.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its name in the source.
    pub name: Arc<str>,
    /// Whether its module uses the heap.
    pub allocates: bool,
    pub(super) number: u32,
    module: u32,
}

impl Identity {
    /// It records this.
    pub(super) fn numbers(&self) -> [u32; 1] {
        [self.number]
    }

    /// The identity of a launch with this much dynamic shared memory.
    pub fn with_shared_bytes(&self, bytes: usize) -> Self {
        let number = self.module.wrapping_add(1 + bytes as u32);
        Self {
            number,
            ..self.clone()
        }
    }
}

impl Link {
    /// The identity of the module's kernel `index`.
    pub fn kernel(&self, index: usize, name: Arc<str>) -> Identity {
        Identity {
            name,
            allocates: self.heap != [0; 7],
            number: self.module.wrapping_add(1 + index as u32),
            module: self.module,
        }
    }

    /// The bytes of the variable.
    pub fn words(&self) -> [u64; 9] {
        let [a, b, c, d, e, f, g] = self.heap;
        [self.faults, self.module.into(), a, b, c, d, e, f, g]
    }

    /// Writes the variable, which is the symbol `index` of `module`, for later launches.
    pub fn write(&self, engine: &Arc<Engine>, module: &dyn Module, index: usize) -> Result<()> {
        let words = self.words();
        let staged = engine.allocate(size_of_val(&words), 8)?;
        steps::write(engine, staged.address(), bytemuck::bytes_of(&words))?;
        module.set_symbol(index, staged.address(), size_of_val(&words))
    }
}
