//! A module on a device, which all its kernels, functions and symbols share.

use std::sync::Arc;

use nestra_backend::Module;
use nestra_backend::compile::{Binary, Unit};
use nestra_backend::error::Result;
use nestra_engine::Engine;
use nestra_engine::fault::Link;
use nestra_engine::heap::HeapUse;

use crate::variables::Variable;

/// How the mangled name of the marker in `include/nestra/detail/moves.cuh` begins. `_ZZ` stands for a
/// function's static variable, so the function itself does not match.
const MOVE_MARKER: &[u8] = b"_ZZN6nestra6detail9mark_move";

pub(crate) struct LoadedModule {
    pub module: Box<dyn Module>,
    pub link: Link,
    /// Whether the code moves or swaps anything that owns memory.
    pub moves_containers: bool,
    pub variables: Vec<Variable>,
    pub engine: Arc<Engine>,
}

impl LoadedModule {
    /// Loads `binary`, and connects it to the fault record and, if it allocates, to the heap. The
    /// symbols of `unit` are those of `variables`, and then its link. `has_other_owners` tells whether
    /// further variables can own heap blocks.
    pub fn new(
        engine: &Arc<Engine>,
        unit: &Unit,
        binary: &Binary,
        variables: Vec<Variable>,
        has_other_owners: bool,
    ) -> Result<Self> {
        let module = engine.backend().load(unit, binary)?;
        let mut link = engine.link(unit.kernels.len())?;
        if let Some(usage) = HeapUse::of(binary)? {
            // Blocks in such variables are as unknown to the host as those from `malloc`.
            let usage = if has_other_owners {
                HeapUse::Malloc
            } else {
                usage
            };
            link = engine.link_heap(link, usage)?;
        }
        link.write(engine.transfers(), &*module, variables.len())?;
        let has = |marker: &[u8]| binary.code().windows(marker.len()).any(|it| it == marker);
        Ok(Self {
            module,
            link,
            moves_containers: has(MOVE_MARKER),

            variables,
            engine: engine.clone(),
        })
    }
}
