//! Follows a path such as `rows[3].name` through a value on the device, trusting no pointer on it.

use std::any::TypeId;
use std::fmt::Display;

use nestra_engine::error;
use nestra_engine::walk::Problem;

use super::Place;
use super::reader::Reader;
use crate::shape::{Kind, Owner, Pools, Type, TypeFn, enums, short_name};
use crate::{Error, ErrorKind, Result};

enum Step<'a> {
    /// A field or a variant.
    Name(&'a str),
    Index(usize),
}

fn steps(path: &str) -> Option<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    for piece in path.strip_prefix('.').unwrap_or(path).split('.') {
        let mut pieces = piece.split('[');
        let name = pieces.next()?;
        if !name.is_empty() || !steps.is_empty() {
            name.starts_with(|c: char| c == '_' || c.is_alphanumeric())
                .then_some(())?;
            steps.push(Step::Name(name));
        }
        for index in pieces {
            steps.push(Step::Index(index.strip_suffix(']')?.parse().ok()?));
        }
    }
    Some(steps)
}

/// The place that `path` leads to from `start`, which holds a `ty`. It must hold a `wanted`.
pub(super) fn follow(
    start: Place,
    ty: Type,
    pools: &Pools,
    path: &str,
    wanted: &Type,
    reader: &mut Reader,
) -> Result<Place> {
    let malformed = || {
        error!(
            InvalidArgument,
            "{path:?} is not a path such as `rows[3].name`"
        )
    };
    let mut walk = Walk {
        place: start,
        ty,
        pools,
        reader,
    };
    for step in steps(path).ok_or_else(malformed)? {
        while walk.unwrap()? {}
        match step {
            Step::Name(name) => walk.name(name)?,
            Step::Index(index) => walk.index(index)?,
        }
    }
    let found = walk.ty.rust_name;
    while walk.ty.id != wanted.id {
        if !walk.unwrap()? {
            return Err(walk.refuse(format!(
                "it is a `{}`, not a `{}`",
                short_name(found),
                short_name(wanted.rust_name)
            )));
        }
    }
    Ok(walk.place)
}

struct Walk<'a> {
    place: Place,
    ty: Type,
    pools: &'a Pools,
    reader: &'a mut Reader,
}

impl Walk<'_> {
    fn fail(&self, kind: ErrorKind, cause: impl Display) -> Error {
        error::new(
            kind,
            format!("the path ends at `{}`: {cause}", self.place.name),
        )
    }

    fn refuse(&self, cause: impl Display) -> Error {
        self.fail(ErrorKind::InvalidArgument, cause)
    }

    /// Goes to the `ty` that lies `offset` into the current value.
    fn enter(&mut self, offset: usize, ty: Type) {
        self.place.part = self.place.part.inside(offset, ty.element().size);
        self.ty = ty;
    }

    /// Goes to the first of the `len` values at `address`, and keeps them all in the part.
    fn jump(&mut self, address: u64, len: usize, of: TypeFn) -> Result<()> {
        let element = of().element();
        let problem = match self
            .place
            .part
            .elsewhere(address, len.saturating_mul(element.size))?
        {
            None => Problem::Outside { address, len },
            Some(_) if !address.is_multiple_of(element.align as u64) => Problem::Misaligned {
                address,
                align: element.align,
            },
            Some(part) => {
                (self.place.part, self.ty) = (part, of());
                return Ok(());
            }
        };
        Err(self.fail(ErrorKind::InvalidData, problem))
    }

    /// Goes into a box, option, cell or shared pointer, if this is one.
    fn unwrap(&mut self) -> Result<bool> {
        let part = &self.place.part;
        match self.ty.kind {
            Kind::Like(other) => self.ty = other(),
            Kind::Option(of) => {
                let of = of();
                let (flag_bytes, offset) = if of.form.pointer {
                    (8, 0)
                } else {
                    (1, of.element().align)
                };
                if self.reader.number(part, flag_bytes)? == 0 {
                    return Err(self.refuse("it is `None`"));
                }
                self.enter(offset, of);
            }
            Kind::Pointer(owner, to) => {
                let address = self.reader.number(part, 8)? as u64;
                if let Owner::Strong(class) | Owner::Weak(class) = owner {
                    self.pools
                        .find(class, address)
                        .ok_or_else(|| self.refuse("it points to no shared value"))?;
                    self.place.shared = true;
                }
                self.jump(address, 1, to)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn name(&mut self, name: &str) -> Result<()> {
        let (element, rust_name) = (self.ty.element(), self.ty.rust_name);
        let lacks = |known: Vec<&str>| match known.join("`, `").as_str() {
            "" => format!(
                "a `{}` has no `{name}` on the device",
                short_name(rust_name)
            ),
            known => format!("it has no `{name}` on the device, only `{known}`"),
        };
        match std::mem::replace(&mut self.ty.kind, Kind::Text) {
            Kind::Record { fields, named, .. } => {
                match fields.iter().find(|field| field.names.0 == name) {
                    Some(field) => {
                        // Of all that a map's entry leads to, only its own field has this name.
                        self.place.key &= named || name != "value";
                        self.enter(field.offset, (field.ty)());
                    }
                    None => {
                        return Err(
                            self.refuse(lacks(fields.iter().map(|it| it.names.0).collect()))
                        );
                    }
                }
            }
            Kind::Enum { mut variants, .. } => {
                let Some(wanted) = variants.iter().position(|variant| variant.names.0 == name)
                else {
                    return Err(self.refuse(lacks(variants.iter().map(|it| it.names.0).collect())));
                };
                let tag = self
                    .reader
                    .number(&self.place.part, enums::tag_bytes(element))?
                    as usize;
                if tag != wanted {
                    let found = variants
                        .get(tag)
                        .map_or("no variant".into(), |it| format!("`{}`", it.names.0));
                    return Err(self.refuse(format!("it is {found} now, not `{name}`")));
                }
                self.place.part = self
                    .place
                    .part
                    .inside(element.align, element.size - element.align);
                let (named, arguments, fields) =
                    (false, Vec::new(), variants.swap_remove(tag).fields);
                // A variant is no type that a part could have.
                (self.ty.id, self.ty.rust_name) = (TypeId::of::<Place>(), "variant");
                self.ty.kind = Kind::Record {
                    named,
                    arguments,
                    fields,
                };
            }
            _ => return Err(self.refuse(lacks(Vec::new()))),
        }
        self.place.name += &format!(".{name}");
        Ok(())
    }

    fn index(&mut self, index: usize) -> Result<()> {
        self.place.key |= matches!(self.ty.kind, Kind::Map { .. });
        let (of, address, len) = match self.ty.kind {
            Kind::Array(of, len) => (of, None, len),
            Kind::Sequence(of) | Kind::Map { entry: of, .. } => self
                .reader
                .header(&self.place.part)
                .map(|(address, len)| (of, Some(address), len))?,
            _ => {
                return Err(self.refuse(format!(
                    "a `{}` has no elements",
                    short_name(self.ty.rust_name)
                )));
            }
        };
        if index >= len {
            return Err(self.refuse(format!(
                "index {index} is out of bounds for its length of {len}"
            )));
        }
        if let Some(address) = address {
            self.jump(address, len, of)?;
        }
        self.enter(index * of().element().size, of());
        self.place.name += &format!("[{index}]");
        Ok(())
    }
}
