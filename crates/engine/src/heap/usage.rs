//! Tells what a module does with the heap, by looking at its compiled code.

use nestra_backend::compile::Binary;
use nestra_backend::error;
use nestra_backend::error::Result;
use object::{Object, ObjectSymbol, SymbolKind};

/// What a module does with the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapUse {
    /// Containers own all of the module's blocks, so between launches every block is reachable from
    /// an upload.
    Containers,
    /// The module calls `malloc`, so pointers to its blocks may be anywhere.
    Malloc,
    /// The module calls `malloc`, and the program launches its kernels without telling the engine.
    External,
}

impl HeapUse {
    /// Tells what compiled code does from the allocator's functions that are left in it. Returns
    /// `None` if the code does not use the heap.
    pub fn of(binary: &Binary) -> Result<Option<Self>> {
        // Only functions count, because NVRTC keeps every constant whether it is used or not.
        let file = object::File::parse(binary.code());
        let names: Vec<_> = match (&file, str::from_utf8(binary.code())) {
            (Ok(file), _) => file
                .symbols()
                .filter(|it| it.kind() == SymbolKind::Text)
                .filter_map(|it| it.name().ok())
                .collect(),
            (_, Ok(ptx)) => ptx.lines().filter(|line| line.contains(".func")).collect(),
            (Err(cause), _) => {
                return Err(error!(
                    Compile,
                    "the code is neither a cubin nor PTX: {cause}"
                ));
            }
        };
        let has = |part: &str| names.iter().any(|name| name.contains(part));
        Ok(if has("N6nestra6detail4heap9raw_block") {
            Some(Self::Malloc)
        } else {
            has("N6nestra6detail4heap").then_some(Self::Containers)
        })
    }
}
