//! Types described at run time, for generating C++ and for walking device bytes.

use std::any::{TypeId, type_name};

use nestra_engine::walk::{Element, Problem};

use super::layouts::Layout;
use super::walk::SharedType;
use super::{Form, Nested, Tags};

/// Types refer to each other through functions, so that they can be recursive.
pub(crate) type TypeFn = fn() -> Type;

/// What Rust calls something, and what `rename` calls it in a kernel.
pub type Names = (&'static str, Option<&'static str>);

/// One level of a type's structure.
pub struct Type {
    pub(crate) id: TypeId,
    /// With module paths, as the compiler spells it.
    pub(crate) rust_name: &'static str,
    pub(crate) renamed: Option<&'static str>,
    pub(crate) form: Form,
    pub(crate) traits: Traits,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    /// Numbers, with their C++ name.
    Scalar(&'static str),
    /// A scalar that not all bytes are a value of.
    Checked(&'static str, fn(&[u8]) -> Option<Problem>),
    Text,
    Sequence(TypeFn),
    Array(TypeFn, usize),
    Record {
        /// False for tuples, which have no name of their own.
        named: bool,
        arguments: Vec<Argument>,
        fields: Vec<Field>,
    },
    /// An enum without data: each variant with its discriminant.
    Tags(Vec<(Names, i128)>),
    Enum {
        arguments: Vec<Argument>,
        variants: Vec<Variant>,
    },
    Option(TypeFn),
    Pointer(Owner, TypeFn),
    /// A sequence of `entry`, sorted by key. A set has no `value`.
    Map {
        key: TypeFn,
        value: Option<TypeFn>,
        entry: TypeFn,
    },
    /// A pointer that is never followed, and whether its target is `const`.
    Raw(TypeFn, bool),
    /// A container of these, in a layout of its own.
    Laid(Layout, TypeFn),
    /// On the device it is this other type.
    Like(TypeFn),
}

/// How a pointer holds its target.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Box,
    Strong(SharedType),
    Weak(SharedType),
}

bitflags::bitflags! {
    /// What a type asks of the transfers of any value that can reach it.
    #[derive(Clone, Copy, Default)]
    pub(crate) struct Traits: u8 {
        /// An `Rc`, an `Arc` or a `Weak`.
        const SHARED = 1;
        /// It is locked or kept alive during an upload, which only the calling thread can do.
        const HELD = 1 << 1;
        /// An `Rc` or a `RefCell`.
        const UNSYNC = 1 << 2;
        /// It has a field that is skipped or converted, and not known to be `Send` and `Sync`.
        const FOREIGN = 1 << 3;
        /// It is converted by the user's code.
        const VIA = 1 << 4;
        /// It has a `Drop` of the user's.
        const DROP = 1 << 5;
        /// A download replaces it, rather than overwrites its parts.
        const REPLACED = 1 << 6;
    }
}

/// A generic argument of a struct or an enum.
pub enum Argument {
    /// A type.
    Type(TypeFn),
    /// A constant, with its type.
    Const(TypeFn, i128),
}

pub(crate) struct Field {
    /// Its Rust name is a number in tuples, tuple structs and tuple variants.
    pub names: Names,
    pub ty: TypeFn,
    /// From the start of the struct, or of the variant.
    pub offset: usize,
}

pub(crate) struct Variant {
    pub names: Names,
    pub fields: Vec<Field>,
}

type Fields = Vec<(Names, TypeFn)>;

fn lay_out(fields: Fields) -> Vec<Field> {
    let mut end = 0;
    let fields = fields.into_iter().map(|(names, ty)| {
        let span = ty().element().place(end, 1);
        end = span.end;
        let offset = span.start;
        Field { names, ty, offset }
    });
    fields.collect()
}

impl Type {
    pub(crate) fn new<T: Nested>(kind: Kind) -> Self {
        Self {
            id: TypeId::of::<T>(),
            rust_name: type_name::<T>(),
            renamed: None,
            form: T::__FORM,
            traits: Traits::empty(),
            kind,
        }
    }

    pub(crate) fn with(mut self, traits: Traits) -> Self {
        self.traits |= traits;
        self
    }

    pub(crate) fn element(&self) -> Element {
        self.form.element
    }

    /// The generic arguments that C++ has too.
    pub(crate) fn arguments(&self) -> &[Argument] {
        match &self.kind {
            Kind::Record { arguments, .. } | Kind::Enum { arguments, .. } => arguments,
            _ => &[],
        }
    }

    /// Describes the struct `T`.
    pub fn record<T: Nested>(arguments: Vec<Argument>, fields: Fields) -> Self {
        Self::new::<T>(Kind::Record {
            named: true,
            arguments,
            fields: lay_out(fields),
        })
    }

    pub(crate) fn tuple<T: Nested>(fields: Fields) -> Self {
        Self::new::<T>(Kind::Record {
            named: false,
            arguments: fields.iter().map(|field| Argument::Type(field.1)).collect(),
            fields: lay_out(fields),
        })
    }

    /// Describes the enum `T`, which has data.
    pub fn choice<T: Nested>(arguments: Vec<Argument>, variants: Vec<(Names, Fields)>) -> Self {
        let variants = variants.into_iter().map(|(names, fields)| Variant {
            names,
            fields: lay_out(fields),
        });
        let variants = variants.collect();
        Self::new::<T>(Kind::Enum {
            arguments,
            variants,
        })
        .with(Traits::REPLACED)
    }

    /// Describes the enum `T`, which has no data.
    pub fn tags<T: Tags>(variants: Vec<Names>) -> Self {
        let discriminants = T::DISCRIMINANTS.iter().copied();
        Self::new::<T>(Kind::Tags(
            variants.into_iter().zip(discriminants).collect(),
        ))
        .with(Traits::REPLACED)
    }

    /// Adds what the derive knows of any struct or enum.
    pub fn derived(mut self, renamed: Option<&'static str>, drop: bool, shareable: bool) -> Self {
        self.renamed = renamed;
        self.traits.set(Traits::DROP, drop);
        self.traits.set(Traits::FOREIGN, !shareable);
        self
    }
}

/// A type's name without module paths: `Vec<Point>`.
pub(crate) fn short_name(rust_name: &str) -> String {
    let pieces = rust_name.split_inclusive(['<', '(', '[', ' ', '&']);
    pieces
        .filter_map(|piece| piece.rsplit("::").next())
        .collect()
}
