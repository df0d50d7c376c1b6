//! The error for memory that a device does not have.

use nestra_backend::Backend;
use nestra_backend::error::{self, Error, Result};

/// Refuses a size that even the empty device could not hold.
pub(crate) fn check_size(backend: &dyn Backend, bytes: usize) -> Result<()> {
    if bytes > backend.info().memory_bytes {
        return Err(out_of_memory(backend, bytes));
    }
    Ok(())
}

/// Says how much is needed and how much is free. `usize::MAX` stands for a size that overflowed.
pub(crate) fn out_of_memory(backend: &dyn Backend, needed: usize) -> Error {
    let (name, total) = (&backend.info().name, backend.info().memory_bytes);
    let over = if needed == usize::MAX { "over " } else { "" };
    let describe = |free| {
        let message = format!(
            "out of memory on {name}: {over}{needed} bytes are needed, and {free} of {total} are free"
        );
        error::out_of_memory(needed, message)
    };
    backend.free_bytes().map_or_else(|error| error, describe)
}
