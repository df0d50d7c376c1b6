//! Puts together the translation unit for a source: nestra's headers, the definitions of the types,
//! the user's text, and the checks of what the front end expects of that text.
//!
//! This folder uses `interface` and `source`, and never touches a device.

mod checks;
mod prelude;
mod standalone;
mod symbols;
mod text;

use std::path::Path;

use nestra_backend::compile::{Unit, headers};
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::fault::LINK_SYMBOL;
use nestra_schema::cpp::Definitions;

pub(crate) use self::checks::WRAPPER_ARGUMENTS;
use self::prelude::prelude;
pub(crate) use self::standalone::fingerprint;
pub use self::standalone::header;
use crate::interface::{EntryPoint, Interface};
use crate::source::{Source, UNCHECKED};

/// The unit's symbols are those of `interface`, followed by its link.
pub(crate) fn unit(source: &Source, interface: &Interface) -> Result<Unit> {
    let (schema, entries) = (&*interface.schema, &interface.entries[..]);
    let types = entries.iter().flat_map(EntryPoint::types);
    let definitions = Definitions::of(schema, types.chain(interface.declared.iter().copied()));
    let (file, line) = &interface.written_at;
    let given_at = || format!("the source given at {file}:{line}");
    let unchecked = source.defines.iter().any(|it| it.0 == UNCHECKED);
    let mut unit = Unit {
        name: source.file.clone().unwrap_or_else(given_at),
        text: prelude(schema, entries, &definitions, unchecked)?,
        headers: headers(),
        include_dirs: source.include_dirs.clone(),
        ..Unit::default()
    };
    if let Some(at) = source.text.find('\0') {
        let line = source.first_line + source.text[..at].matches('\n').count();
        return Err(error!(
            InvalidArgument,
            "line {line} of {} holds a NUL", unit.name
        ));
    }

    // Macros come after the definitions, so that a macro may have the name of a field.
    for (name, value) in source.defines.iter().filter(|it| it.0 != UNCHECKED) {
        unit.text += &text::define(name, &symbols::marked(value, interface))?;
    }
    unit.text += &text::line(
        source.first_line,
        source.file.as_deref().unwrap_or("source"),
    );
    unit.text += &symbols::marked(&source.text, interface);
    // The second line break ends a last line that ends in a backslash.
    unit.text += "\n\n#include <nestra/detail/postlude.cuh>\n";
    for entry in entries {
        checks::add(&mut unit, entry, &definitions.spelling, interface)?;
    }
    unit.symbols.push(LINK_SYMBOL.into());
    if let Some(folder) = std::env::var_os("NESTRA_DUMP_DIR").filter(|set| !set.is_empty()) {
        dump(&unit, Path::new(&folder))?;
    }
    Ok(unit)
}

/// Writes the unit to a file named after its contents.
fn dump(unit: &Unit, folder: &Path) -> Result<()> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&unit.text);
    let path = folder.join(format!("{hash:016x}.cu"));
    (std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, &unit.text)))
        .map_err(|cause| error!(InvalidArgument, "cannot write {}: {cause}", path.display()))
}
