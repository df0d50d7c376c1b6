//! The C++ definitions of Rust types, with assertions of every size, alignment and offset.
//!
//! Structs and enums go in `nestra::types`, and refer to each other by full name, so that no field
//! or type can hide another. A generic one is a template with one specialisation for each use.

mod columns;
mod gather;
mod spell;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use nestra_backend::error;

use super::text;
use crate::Result;
use crate::shape::{Kind, Type, TypeFn, short_name};

/// The types that some roots reach.
pub(super) struct Definitions {
    /// Each comes after those that lie inside it.
    types: Vec<Type>,
    /// The C++ name for the Rust path of each struct and enum.
    names: BTreeMap<&'static str, String>,
    /// Whether there is a map or a set, so that structs may need their order.
    keyed: bool,
}

impl Definitions {
    pub fn of(roots: impl Iterator<Item = TypeFn>) -> Self {
        let types = gather::all(roots);
        Self {
            names: spell::names(&types),
            keyed: types.iter().any(|ty| matches!(ty.kind, Kind::Map { .. })),
            types,
        }
    }

    /// The declarations of all structs and enums, then their definitions.
    pub fn text(&self) -> Result<String> {
        let declarations: BTreeSet<_> = self
            .types
            .iter()
            .filter_map(|ty| self.declare(ty))
            .collect();
        let mut out = "#include <nestra/types.cuh>\n".to_owned();
        if self
            .types
            .iter()
            .any(|ty| matches!(ty.kind, Kind::Laid(..)))
        {
            out += "#include <nestra/layouts.cuh>\n";
        }
        out += &(text::line(1, "nestra's generated types") + "namespace nestra::types {\n");
        out.extend(declarations);
        out += "}\n";

        // `Pair<u64>` and `Pair<usize>` are one type in C++.
        let mut defined = BTreeMap::new();
        for (ty, definition) in self
            .types
            .iter()
            .filter_map(|ty| Some((ty, self.define(ty)?)))
        {
            match defined.insert(self.spell(ty), definition.clone()) {
                None => out += &definition,
                Some(earlier) if earlier == definition => {}
                Some(_) => {
                    return Err(error!(
                        Compile,
                        "two different types would both be `{}` in C++; rename one of them, or \
                         make the parameters in which they differ `Nested`",
                        ty.renamed
                            .map_or_else(|| short_name(ty.rust_name), String::from)
                    ));
                }
            }
        }
        let mut columns = BTreeSet::new();
        (self.types.iter()).for_each(|ty| self.define_columns(ty, &mut columns));
        out.extend(columns);
        out.extend(
            self.types
                .iter()
                .map(|ty| self.assert_layout(ty))
                .collect::<BTreeSet<_>>(),
        );
        Ok(out + "using namespace nestra::types;\n")
    }
}
