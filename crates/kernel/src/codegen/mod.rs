//! Puts together the translation unit for a source: nestra's headers, the definitions of the types,
//! the user's text, and the checks of what the front end expects of that text.
//!
//! This folder uses `interface`, `source`, `passes` and `variables`, and never touches a device.

mod checks;
mod guards;
mod lints;
mod prelude;
mod standalone;
mod symbols;
mod text;
mod tokens;

use std::path::Path;

use nestra_backend::compile::{Unit, headers};
use nestra_backend::error::Result;
use nestra_backend::{error, settings, warn};
use nestra_engine::fault::LINK_SYMBOL;
use nestra_schema::cpp::Definitions;

pub(crate) use self::checks::{WRAPPER_ARGUMENTS, explain_missing_entry};
use self::prelude::prelude;
pub(crate) use self::standalone::fingerprint;
pub use self::standalone::header;
use self::symbols::Declarations;
use crate::interface::{EntryPoint, Interface};
use crate::source::{Source, UNCHECKED};
use crate::variables::Uses;

/// A translation unit, and what its text says about its variables.
pub(crate) struct Generated {
    /// The unit's symbols are those of the interface, followed by the module's link.
    pub unit: Unit,
    /// What kernels do with each symbol.
    pub uses: Vec<Uses>,
    /// Whether variables that are no symbols can own heap blocks.
    pub has_other_owners: bool,
}

pub(crate) fn generate(source: &Source, interface: &Interface) -> Result<Generated> {
    let (schema, entries) = (&*interface.schema, &interface.entries[..]);
    let types = entries.iter().flat_map(EntryPoint::types);
    let definitions = Definitions::of(schema, types.chain(interface.declared.iter().copied()));
    let (file, line) = &interface.written_at;
    let given_at = || format!("the source given at {file}:{line}");
    let unchecked = source.defines.iter().any(|it| it.0 == UNCHECKED);
    let declarations = Declarations::of(source);
    let (name, code) = (
        source.file.clone().unwrap_or_else(given_at),
        declarations.code(),
    );
    let may_skip = guards::may_skip_loop(&code);
    let settings =
        match may_skip.map_err(|cause| error!(Compile, "cannot compile {name}: {cause}"))? {
            true => "#define NESTRA_COUNT_ARRIVALS 1\n",
            false => "",
        };
    let mut unit = Unit {
        name,
        text: settings.to_owned() + &prelude(schema, entries, &definitions, unchecked)?,
        options: source.options.clone(),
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

    let (variables, kernels): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.is_symbol());
    let uses = Vec::from_iter(variables.iter().map(|EntryPoint { name, .. }| {
        Uses {
            write_back: (!declarations.is_constant(name))
                .then(|| checks::add_write_back(&mut unit, name, interface)),
            by_kernel: Vec::from_iter(
                kernels
                    .iter()
                    .map(|it| symbols::may_use(&code, &it.name, name)),
            ),
        }
    }));
    if let Some(folder) = settings::variable("NESTRA_DUMP_DIR") {
        dump(&unit, Path::new(&folder))?;
    }
    Ok(Generated {
        unit,
        uses,
        has_other_owners: declarations.has_other_owners(interface),
    })
}

/// Warns of the variables that `source` uses before it sets them, unless the compiler's `warnings`
/// name them already.
pub(crate) fn warn_of_unset_variables(source: &Source, unit: &Unit, warnings: &str) {
    for (name, offset) in lints::unset_accumulators(&source.text) {
        let is_named = |quote| warnings.contains(&format!("{quote}{name}{quote}"));
        if !is_named('\'') && !is_named('"') {
            let line = source.first_line + source.text[..offset].matches('\n').count();
            warn(&format!(
                "line {line} of {} uses '{name}' before its value is set; give the variable an \
                 initial value",
                unit.name
            ));
        }
    }
}

/// Writes the unit to a file named after its contents.
fn dump(unit: &Unit, folder: &Path) -> Result<()> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&unit.text);
    let path = folder.join(format!("{hash:016x}.cu"));
    (std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, &unit.text)))
        .map_err(|cause| error!(InvalidArgument, "cannot write {}: {cause}", path.display()))
}
