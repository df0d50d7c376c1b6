//! Checks and completes a compiled module by reading its symbol table.

use std::fmt::Write;

use object::{Object, ObjectSymbol, SymbolKind};

use super::unsupported;
use crate::compile::Unit;
use crate::error;
use crate::error::Result;

const MAX_STATIC_SHARED_BYTES: u64 = 48 << 10;

/// Fails if a `__shared__` variable is too large for a GPU. A GPU limits the sum for each kernel,
/// but the symbols do not say which kernel uses which variable, so each is checked alone.
pub(super) fn check_shared_sizes(unit: &Unit, file: &object::File<'_>) -> Result<()> {
    let shared = file
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Tls);
    let fixed = shared.filter(|symbol| symbol.name() != Ok("nestra_dynamic_shared"));
    match fixed.map(|symbol| symbol.size()).max() {
        Some(bytes) if bytes > MAX_STATIC_SHARED_BYTES => Err(error!(
            Compile,
            "cannot compile {}: a `__shared__` variable takes {bytes} bytes, over a GPU's limit \
             of {MAX_STATIC_SHARED_BYTES}; make it `extern` and use `Launch::shared_bytes`",
            unit.name
        )),
        _ => Ok(()),
    }
}

/// Returns source lines that define the `extern __shared__` arrays, which `file` leaves as
/// undefined symbols. The lines make all such arrays aliases of one buffer, as they are on a GPU.
///
/// Fails if the module uses the C++ library's `new`.
pub(super) fn alias_undefined(unit: &Unit, file: &object::File<'_>) -> Result<String> {
    let mut aliases = String::new();
    for symbol in file
        .dynamic_symbols()
        .filter(|symbol| symbol.is_undefined())
    {
        let name = symbol.name().unwrap_or_default();
        let target = match symbol.kind() {
            SymbolKind::Tls if !name.starts_with("nestra_") => "nestra_dynamic_shared",
            // This is an array's thread-local initialiser. g++ calls it from templates, although it
            // does not exist.
            _ if name.starts_with("_ZTH") => "nestra_no_op",
            // The C++ library's `new` would hand out the runner's own memory.
            _ if name.starts_with("_Znw") || name.starts_with("_Zna") => {
                let log = unsupported::explain("error: operator new(size_t) is not defined");
                return Err(error!(Compile, "cannot compile {}:\n{log}", unit.name));
            }
            _ => continue,
        };
        let _ = writeln!(aliases, "asm(\".set {name}, {target}\");");
    }
    Ok(aliases)
}
