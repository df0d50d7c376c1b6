//! The C++ definitions of Rust types, with assertions of every size, alignment and offset.
//!
//! Structs go in `nestra::types`, and refer to each other by full name, so that no field or type
//! can hide another. A generic struct is a template with one specialisation for each use.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nestra_engine::error;

use super::{names, text};
use crate::Result;
use crate::shape::{Argument, Kind, Type, TypeFn, short_name};

/// The structs and tuples that some types reach.
pub(super) struct Definitions {
    /// Each comes after those that lie inside it.
    records: Vec<Type>,
    /// The C++ name for each struct's Rust path.
    names: BTreeMap<&'static str, String>,
}

/// A struct's path without its generic arguments.
fn path(ty: &Type) -> &'static str {
    ty.rust_name.split('<').next().unwrap_or_default()
}

impl Definitions {
    pub fn of(roots: impl Iterator<Item = TypeFn>) -> Self {
        let (mut records, mut seen) = (Vec::new(), HashSet::new());
        let mut later: Vec<_> = roots.collect();
        while let Some(ty) = later.pop() {
            gather(ty(), &mut seen, &mut records, &mut later);
        }

        let named = records
            .iter()
            .filter(|ty| matches!(ty.kind, Kind::Record { named: true, .. }));
        let paths: BTreeSet<_> = named.map(path).collect();
        let names = paths.iter().map(|&path| {
            // As many parts of the path as it takes to tell it from the others.
            let parts: Vec<_> = path.split("::").collect();
            let unique = |from: &usize| {
                let ending = format!("::{}", parts[*from..].join("::"));
                !paths
                    .iter()
                    .any(|other| *other != path && other.ends_with(&ending))
            };
            let from = (0..parts.len()).rev().find(unique).unwrap_or(0);
            (
                path,
                names::record(&parts[from..].join("_").replace(['{', '}'], "")),
            )
        });
        let names = names.collect();
        Self { records, names }
    }

    /// How C++ writes `ty`.
    pub fn spell(&self, ty: &Type) -> String {
        match &ty.kind {
            Kind::Scalar(name) => (*name).into(),
            Kind::Text => "::nestra::String".into(),
            Kind::Sequence(of) => format!("::nestra::Vec<{}>", self.spell(&of())),
            Kind::Array(of, len) => format!("::nestra::Array<{}, {len}>", self.spell(&of())),
            Kind::Record {
                named, arguments, ..
            } => {
                let each = arguments.iter().map(|argument| match argument {
                    Argument::Type(ty) => self.spell(&ty()),
                    Argument::Const(_, value @ 0..=0x7fff_ffff) => value.to_string(),
                    Argument::Const(ty, value) => {
                        format!("({}){}ull", self.spell(&ty()), *value as u64)
                    }
                });
                let list = each.collect::<Vec<_>>().join(", ");
                match (named, arguments.is_empty()) {
                    (false, _) => format!("::nestra::Tuple<{list}>"),
                    (true, true) => format!("::nestra::types::{}", self.names[path(ty)]),
                    (true, false) => format!("::nestra::types::{}<{list}>", self.names[path(ty)]),
                }
            }
        }
    }

    /// The declarations of all structs, then their definitions.
    pub fn text(&self) -> Result<String> {
        let declarations: BTreeSet<_> = self
            .records
            .iter()
            .filter_map(|ty| self.declare(ty))
            .collect();
        let mut out = text::line(1, "nestra's generated types") + "namespace nestra::types {\n";
        out.extend(declarations);
        out += "}\n";

        // `Pair<u64>` and `Pair<usize>` are one type in C++.
        let mut defined = BTreeMap::new();
        for ty in &self.records {
            let definition = self.define(ty);
            match defined.insert(self.spell(ty), definition.clone()) {
                None => out += &definition,
                Some(earlier) if earlier == definition => {}
                Some(_) => {
                    return Err(error!(
                        Compile,
                        "two different types would both be `{}` in C++; rename one of them",
                        short_name(ty.rust_name)
                    ));
                }
            }
        }
        Ok(out + "using namespace nestra::types;\n")
    }

    fn declare(&self, ty: &Type) -> Option<String> {
        let Kind::Record {
            named: true,
            arguments,
            ..
        } = &ty.kind
        else {
            return None;
        };
        let parameters = arguments.iter().map(|argument| match argument {
            Argument::Type(_) => "class".into(),
            Argument::Const(ty, _) => self.spell(&ty()),
        });
        let name = &self.names[path(ty)];
        Some(match parameters.collect::<Vec<_>>().join(", ").as_str() {
            "" => format!("struct {name};\n"),
            list => format!("template <{list}> struct {name};\n"),
        })
    }

    fn define(&self, ty: &Type) -> String {
        let Kind::Record {
            named,
            arguments,
            fields,
        } = &ty.kind
        else {
            return String::new();
        };
        let (name, size, align) = (self.spell(ty), ty.element.size, ty.element.align);
        let template = if *named && arguments.is_empty() {
            ""
        } else {
            "template <> "
        };
        let mut body = format!("{template}struct alignas({align}) {} {{\n", &name[2..]);
        let mut checks =
            format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {align});\n");
        let siblings: Vec<_> = fields.iter().map(|field| field.name).collect();
        for field in fields {
            let member = names::field(field.name, &siblings);
            body += &format!("    {} {member};\n", self.spell(&(field.ty)()));
            checks += &format!(
                "NESTRA_ASSERT_OFFSET({}, {member}, {name});\n",
                field.offset
            );
        }
        body + "};\n" + &checks
    }
}

/// Adds the records that lie in `ty` to `records`, and what it only points to to `later`.
fn gather(
    ty: Type,
    seen: &mut HashSet<std::any::TypeId>,
    records: &mut Vec<Type>,
    later: &mut Vec<TypeFn>,
) {
    if !seen.insert(ty.id) {
        return;
    }
    match &ty.kind {
        Kind::Scalar(_) | Kind::Text => {}
        Kind::Sequence(of) | Kind::Array(of, 0) => later.push(*of),
        Kind::Array(of, _) => gather(of(), seen, records, later),
        Kind::Record {
            arguments, fields, ..
        } => {
            for field in fields {
                gather((field.ty)(), seen, records, later);
            }
            later.extend(
                arguments
                    .iter()
                    .map(|(Argument::Type(ty) | Argument::Const(ty, _))| *ty),
            );
            records.push(ty);
        }
    }
}
