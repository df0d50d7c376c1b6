//! Lists types in an order in which C++ can define them.

use std::any::TypeId;
use std::collections::HashSet;

use crate::shape::{Argument, Kind, Type, TypeFn};

/// Every type that `roots` reach, each after those that lie inside it.
pub(super) fn all(roots: impl Iterator<Item = TypeFn>) -> Vec<Type> {
    let mut gatherer = Gatherer {
        later: roots.collect(),
        ..Gatherer::default()
    };
    while let Some(ty) = gatherer.later.pop() {
        gatherer.add(ty());
    }
    gatherer.types
}

#[derive(Default)]
struct Gatherer {
    seen: HashSet<TypeId>,
    types: Vec<Type>,
    /// Those that are only pointed to.
    later: Vec<TypeFn>,
}

impl Gatherer {
    fn add(&mut self, ty: Type) {
        if !self.seen.insert(ty.id) {
            return;
        }
        match &ty.kind {
            Kind::Scalar(_) | Kind::Checked(..) | Kind::Text | Kind::Tags(_) => {}
            Kind::Sequence(of) | Kind::Array(of, 0) | Kind::Pointer(_, of) | Kind::Raw(of, _) => {
                self.later.push(*of)
            }
            Kind::Laid(_, of) => self.later.push(*of),
            Kind::Map { key, value, .. } => self.later.extend([*key].into_iter().chain(*value)),
            Kind::Array(of, _) | Kind::Option(of) | Kind::Like(of) => self.add(of()),
            Kind::Record { fields, .. } => fields.iter().for_each(|field| self.add((field.ty)())),
            Kind::Enum { variants, .. } => {
                let fields = variants.iter().flat_map(|variant| &variant.fields);
                fields.for_each(|field| self.add((field.ty)()));
            }
        }
        let arguments = ty.arguments().iter();
        (self.later).extend(arguments.map(|(Argument::Type(ty) | Argument::Const(ty, _))| *ty));
        self.types.push(ty);
    }
}
