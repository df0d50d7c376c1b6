//! Follows a path such as `rows[3].name` through a value on the device, trusting no pointer on it.

mod laid;

use std::any::TypeId;
use std::fmt::Display;

use nestra_backend::error;
use nestra_engine::walk::{Element, Problem};

use super::Place;
use super::reader::Reader;
use crate::shape::layouts::PitchedHeader;
use crate::shape::{Field, Kind, Owner, Pools, Type, TypeFn, enums, short_name};
use crate::{Error, ErrorKind, Nested, Result};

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
    let mut steps = steps(path).ok_or_else(malformed)?.into_iter();
    while let Some(step) = steps.next() {
        while walk.unwrap()? {}
        match (step, &walk.ty.kind) {
            (Step::Name(name), _) => walk.name(name)?,
            (Step::Index(index), Kind::Laid(layout, of)) => {
                walk.laid(*layout, *of, index, &mut steps)?
            }
            (Step::Index(index), _) => walk.index(index)?,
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

/// The header of the pitched array of `cell`s at `place`, whose rows are the value's own memory.
pub(super) fn pitched(place: Place, cell: Element) -> Result<PitchedHeader> {
    let mut walk = Walk {
        place,
        ty: <()>::__type(),
        pools: &Pools::default(),
        reader: &mut Reader::default(),
    };
    walk.pitched_rows(cell)
}

/// Whether `ty` is the type `wanted`, or has its form on the device.
pub(super) fn is_or_travels_as(ty: Type, wanted: TypeId) -> bool {
    ty.id == wanted || matches!(ty.kind, Kind::Like(other) if is_or_travels_as(other(), wanted))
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
        self.reach(address, len, of().element())?;
        self.ty = of();
        Ok(())
    }

    /// Makes the part the `len` elements at `address`, if there are any.
    fn reach(&mut self, address: u64, len: usize, element: Element) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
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
                self.place.part = part;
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

    fn lacks(&self, name: &str, known: Vec<&str>) -> Error {
        self.refuse(match known.join("`, `").as_str() {
            "" => format!(
                "a `{}` has no `{name}` on the device",
                short_name(self.ty.rust_name)
            ),
            known => format!("it has no `{name}` on the device, only `{known}`"),
        })
    }

    fn position(&self, fields: &[Field], name: &str) -> Result<usize> {
        let names = || fields.iter().map(|field| field.names.0);
        (names().position(|known| known == name)).ok_or_else(|| self.lacks(name, names().collect()))
    }

    /// Adds `index` to the place's name, if it is below `len`.
    fn choose(&mut self, index: usize, len: usize) -> Result<()> {
        if index >= len {
            return Err(self.refuse(format!(
                "index {index} is out of bounds for its length of {len}"
            )));
        }
        self.place.name += &format!("[{index}]");
        Ok(())
    }

    fn name(&mut self, name: &str) -> Result<()> {
        let element = self.ty.element();
        match std::mem::replace(&mut self.ty.kind, Kind::Text) {
            Kind::Record { fields, named, .. } => {
                let field = &fields[self.position(&fields, name)?];
                // Of all that a map's entry leads to, only its own field has this name.
                self.place.key &= named || name != "value";
                self.enter(field.offset, (field.ty)());
            }
            Kind::Enum { mut variants, .. } => {
                let Some(wanted) = variants.iter().position(|variant| variant.names.0 == name)
                else {
                    return Err(self.lacks(name, variants.iter().map(|it| it.names.0).collect()));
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
            _ => return Err(self.lacks(name, Vec::new())),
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
        if let Some(address) = address.filter(|_| index < len) {
            self.jump(address, len, of)?;
        }
        self.choose(index, len)?;
        self.enter(index * of().element().size, of());
        Ok(())
    }
}
