//! Puts together the translation unit for a source: nestra's headers, the definitions of the
//! Rust types, the user's text, and the checks of what Rust expects of it.

mod checks;
mod definitions;
mod names;
mod standalone;
mod symbols;
mod text;

use std::panic::Location;
use std::path::Path;

use nestra_backend::compile::Unit;
use nestra_backend::error;
use nestra_engine::fault::LINK_SYMBOL;

use self::definitions::Definitions;
pub(crate) use self::standalone::{fingerprint, header};
use crate::kernel::{UNCHECKED, Wanted};
use crate::{Result, Source};
pub(crate) use nestra_backend::compile::headers;

/// The unit's symbols are those that are `wanted`, and then its link.
pub(crate) fn unit(source: &Source, wanted: &[Wanted], caller: &Location<'_>) -> Result<Unit> {
    let definitions = Definitions::of(
        wanted
            .iter()
            .flat_map(checks::types)
            .chain(source.declared.clone()),
    );
    let given_at = || format!("the source given at {}:{}", caller.file(), caller.line());
    let mut unit = Unit {
        name: source.file.clone().unwrap_or_else(given_at),
        text: prelude(wanted, source.defines.iter().any(|it| it.0 == UNCHECKED)),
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

    unit.text += &definitions.text()?;
    // After the definitions, so that a macro may have the name of a field.
    for (name, value) in source.defines.iter().filter(|it| it.0 != UNCHECKED) {
        unit.text += &text::define(name, &symbols::marked(value, wanted))?;
    }
    unit.text += &text::line(
        source.first_line,
        source.file.as_deref().unwrap_or("source"),
    );
    unit.text += &symbols::marked(&source.text, wanted);
    // The second line break ends a last line that ends in a backslash.
    unit.text += "\n\n#include <nestra/detail/postlude.cuh>\n";
    for entry in wanted {
        checks::add(&mut unit, entry, &definitions, caller)?;
    }
    unit.symbols.push(LINK_SYMBOL.into());
    if let Some(folder) = std::env::var_os("NESTRA_DUMP_DIR").filter(|set| !set.is_empty()) {
        dump(&unit, Path::new(&folder))?;
    }
    Ok(unit)
}

/// What comes first: the settings of nestra's headers, and those headers.
fn prelude(wanted: &[Wanted], unchecked: bool) -> String {
    /// Up to this size it costs little that a thread copies a parameter.
    const SMALL_BYTES: usize = 64;

    let mut parameters = wanted.iter().flat_map(Wanted::parameters);
    let large = parameters.any(|passing| passing.element().size > SMALL_BYTES);
    let settings = [
        (UNCHECKED, unchecked),
        ("NESTRA_DETAIL_LARGE_PARAMETERS", large),
    ];
    let set = settings.iter().filter(|(_, set)| *set);
    let defines = set.map(|(name, _)| format!("#define {name} 1\n"));
    defines.collect::<String>() + "#include <nestra/detail/prelude.cuh>\n"
}

/// Writes the unit to a file named after its contents.
fn dump(unit: &Unit, folder: &Path) -> Result<()> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&unit.text);
    let path = folder.join(format!("{hash:016x}.cu"));
    (std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, &unit.text)))
        .map_err(|cause| error!(InvalidArgument, "cannot write {}: {cause}", path.display()))
}
