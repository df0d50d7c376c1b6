//! What C++ calls each type.

use std::collections::{BTreeMap, BTreeSet};

use super::Definitions;
use crate::codegen::names;
use crate::kernel::Passing;
use crate::shape::layouts::Layout;
use crate::shape::{Argument, Kind, Owner, Type};

/// The path without generic arguments, if `ty` is a struct or an enum.
pub(super) fn path(ty: &Type) -> Option<&'static str> {
    let named = matches!(
        ty.kind,
        Kind::Record { named: true, .. } | Kind::Tags(_) | Kind::Enum { .. }
    );
    // The path itself has angle brackets if the type is declared in an impl.
    let mut depth = 0;
    let mut outside = ty.rust_name.char_indices().rev().filter(|&(at, c)| {
        depth += i32::from(c == '>' && !ty.rust_name[..at].ends_with('-')) - i32::from(c == '<');
        depth == 0
    });
    let last = outside.next().filter(|_| ty.rust_name.ends_with('>'));
    let end = last.map_or(ty.rust_name.len(), |(at, _)| at);
    named.then(|| &ty.rust_name[..end])
}

/// `value` as a constant of the type `integer`.
pub(super) fn constant(integer: &str, value: i128) -> String {
    let (high, low) = ((value >> 64) as u64, value as u64);
    match i32::try_from(value) {
        Ok(small @ 0..) => small.to_string(),
        _ => format!("({integer})((unsigned __int128){high}ull << 64 | {low}ull)"),
    }
}

/// The C++ name for each path.
pub(super) fn names(types: &[Type]) -> BTreeMap<&'static str, String> {
    let plain: BTreeSet<_> = types
        .iter()
        .filter(|ty| ty.renamed.is_none())
        .filter_map(path)
        .collect();
    let shortest = |path: &str| {
        // As many parts of the path as it takes to tell it from the others.
        let parts: Vec<_> = path.split("::").collect();
        let unique = |from: &usize| {
            let ending = format!("::{}", parts[*from..].join("::"));
            !(plain.iter()).any(|other| *other != path && other.ends_with(&ending))
        };
        let from = (0..parts.len()).rev().find(unique).unwrap_or(0);
        parts[from..]
            .join("_")
            .replace(|c: char| c != '_' && !c.is_alphanumeric(), "")
    };
    let each = types.iter().filter_map(|ty| {
        let path = path(ty)?;
        Some((
            path,
            names::record(&ty.renamed.map_or_else(|| shortest(path), String::from)),
        ))
    });
    each.collect()
}

/// A pointer to a `const` one of `ty`.
fn to_constant(ty: &str) -> String {
    if ty.ends_with('*') {
        format!("{ty} const*")
    } else {
        format!("const {ty}*")
    }
}

impl Definitions {
    /// How C++ writes a parameter.
    pub fn spell_parameter(&self, passing: Passing) -> String {
        let ty = self.spell(&passing.ty()());
        match passing {
            Passing::Value(_) => ty,
            Passing::Shared(_) => to_constant(&ty),
            Passing::Exclusive(_) => ty + "*",
        }
    }

    /// How C++ writes `ty`.
    pub fn spell(&self, ty: &Type) -> String {
        let of = |template: &str, of: &fn() -> Type| {
            format!("::nestra::{template}<{}>", self.spell(&of()))
        };
        match &ty.kind {
            Kind::Scalar(name) | Kind::Checked(name, _) => (*name).into(),
            Kind::Text => "::nestra::String".into(),
            Kind::Like(other) => self.spell(&other()),
            Kind::Raw(target, true) => to_constant(&self.spell(&target())),
            Kind::Raw(target, false) => self.spell(&target()) + "*",
            Kind::Sequence(element) => of("Vec", element),
            Kind::Laid(Layout::Soa(_), element) => of("Soa", element),
            Kind::Laid(Layout::Interleaved, element) => of("Interleaved", element),
            Kind::Laid(Layout::Pitched(rank), element) => {
                format!("::nestra::Pitched<{}, {rank}>", self.spell(&element()))
            }
            Kind::Option(value) => of("Option", value),
            Kind::Pointer(Owner::Box, target) => of("Box", target),
            Kind::Pointer(Owner::Strong(_), target) => of("Rc", target),
            Kind::Pointer(Owner::Weak(_), target) => of("Weak", target),
            Kind::Map {
                key, value: None, ..
            } => of("Set", key),
            Kind::Map {
                key,
                value: Some(value),
                ..
            } => {
                format!(
                    "::nestra::Map<{}, {}>",
                    self.spell(&key()),
                    self.spell(&value())
                )
            }
            Kind::Array(of, len) => format!("::nestra::Array<{}, {len}>", self.spell(&of())),
            Kind::Record { .. } | Kind::Tags(_) | Kind::Enum { .. } => {
                let each = ty.arguments().iter().map(|argument| match argument {
                    Argument::Type(ty) => self.spell(&ty()),
                    Argument::Const(ty, value) => constant(&self.spell(&ty()), *value),
                });
                match (path(ty), each.collect::<Vec<_>>().join(", ").as_str()) {
                    (None, list) => format!("::nestra::Tuple<{list}>"),
                    (Some(path), "") => format!("::nestra::types::{}", self.names[path]),
                    (Some(path), list) => format!("::nestra::types::{}<{list}>", self.names[path]),
                }
            }
        }
    }
}
