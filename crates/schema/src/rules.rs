//! The rules that a type must keep, whoever describes it. The Rust compiler and the derive enforce
//! most of them already, but a type that is built at run time has only these checks.

use std::collections::HashSet;

use crate::kind::{Discriminant, Field, Kind, ListLayout, Name, Owner, TypeIx};

/// The greatest alignment, which is also the greatest that Rust allows.
const MAX_ALIGN: usize = 1 << 29;

/// Checks one type. `of` gives the name and the kind of any other. The error is the end of a
/// sentence about the type.
pub(crate) fn check<'a>(
    name: &Name,
    kind: &Kind,
    of: impl Fn(TypeIx) -> (&'a Name, &'a Kind),
) -> Result<(), String> {
    let last_segment = name.path.as_deref().and_then(|it| it.rsplit("::").next());
    (last_segment.into_iter().chain(name.renamed.as_deref())).try_for_each(check_identifier)?;
    let needs = |holds: bool, what: &str| holds.then_some(()).ok_or(format!("it must {what}"));
    let is_enum = matches!(kind, Kind::Enum { .. } | Kind::Union { .. });
    needs(!is_enum || name.path.is_some(), "have a declared name")?;
    needs(
        is_enum || name.path.is_none() || matches!(kind, Kind::Struct { .. }),
        "have a builtin name, since it is neither a struct nor an enum",
    )?;
    match kind {
        Kind::Vector(scalar, len) => needs(
            scalar.vector_prefix().is_some() && (2..=4).contains(len),
            "be a vector of 2, 3 or 4 numbers of up to 64 bits",
        ),
        Kind::Enum { bytes, variants } => {
            needs(
                matches!(bytes, 1 | 2 | 4 | 8 | 16),
                "be 1, 2, 4, 8 or 16 bytes",
            )?;
            needs(!variants.is_empty(), "have a variant")?;
            check_discriminants(*bytes, variants)?;
            check_members(variants.iter().map(|it| it.name.as_str()))
        }
        Kind::Struct { fields, align } => check_align(*align).and(check_fields(fields)),
        Kind::Union { variants, align } => {
            check_align(*align)?;
            needs(!variants.is_empty(), "have a variant")?;
            check_members((variants.iter()).map(|it| it.renamed.as_deref().unwrap_or(&it.name)))?;
            variants.iter().try_for_each(|it| check_fields(&it.fields))
        }
        Kind::List { item, layout } => match layout {
            ListLayout::Pitched(rank) => needs(matches!(rank, 2 | 3), "have 2 or 3 axes"),
            ListLayout::Soa => needs(
                matches!(of(*item).1, Kind::Struct { fields, .. } if !fields.is_empty()),
                "hold structs with at least one field, since it has the SoA layout",
            ),
            _ => Ok(()),
        },
        Kind::Map { entry } => needs(
            matches!(of(*entry), (Name { path: None, .. }, Kind::Struct { fields, align: 1 })
                if fields.iter().map(|it| &*it.name).eq(["key", "value"])),
            "have entries that are tuples with the fields `key` and `value`",
        ),
        &Kind::Pointer {
            to,
            owner: Owner::Weak(shared),
        } => {
            let owner = Owner::Shared;
            needs(
                *of(shared).1 == Kind::Pointer { to, owner },
                "name a shared pointer to the same type",
            )
        }
        _ => Ok(()),
    }
}

fn check_align(align: usize) -> Result<(), String> {
    match align.is_power_of_two() && align <= MAX_ALIGN {
        true => Ok(()),
        false => Err(format!(
            "its alignment of {align} is not a power of two up to {MAX_ALIGN}"
        )),
    }
}

fn check_discriminants(bytes: usize, variants: &[Discriminant]) -> Result<(), String> {
    let signed = variants.iter().any(|variant| variant.value < 0);
    let mut seen = HashSet::new();
    for Discriminant { name, value } in variants {
        let magnitude = if *value < 0 { !value } else { *value };
        if i128::BITS - magnitude.leading_zeros() + u32::from(signed) > 8 * bytes as u32 {
            return Err(format!("`{name}` = {value} does not fit {bytes} bytes"));
        } else if !seen.insert(value) {
            return Err(format!("two variants have the value {value}"));
        }
    }
    Ok(())
}

fn check_fields(fields: &[Field]) -> Result<(), String> {
    check_members((fields.iter()).map(|field| field.renamed.as_deref().unwrap_or(&field.name)))
}

/// Checks the names that kernels see of some fields or variants. Those of a tuple are numbers.
fn check_members<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashSet::new();
    for name in names {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_digit()) {
            check_identifier(name)?;
        }
        if !seen.insert(name) {
            return Err(format!("two of its members are called `{name}`"));
        }
    }
    Ok(())
}

/// Names go into generated C++, so nothing but an identifier may pass. Characters outside ASCII
/// are safe, because they are written as escapes.
fn check_identifier(name: &str) -> Result<(), String> {
    let allowed = |c: char| c == '_' || c.is_ascii_alphanumeric() || !c.is_ascii();
    match name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(allowed) {
        true => Ok(()),
        false => Err(format!("{name:?} is not an identifier")),
    }
}
