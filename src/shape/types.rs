//! Types described at run time, for generating C++ and for naming places in errors.

use std::any::{TypeId, type_name};

use nestra_engine::walk::Element;

use super::Nested;

/// Types refer to each other through functions, so that they can be recursive.
pub(crate) type TypeFn = fn() -> Type;

/// One level of a type's structure.
pub struct Type {
    pub(crate) id: TypeId,
    /// With module paths, as the compiler spells it.
    pub(crate) rust_name: &'static str,
    pub(crate) element: Element,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    /// With its C++ name.
    Scalar(&'static str),
    Text,
    Sequence(TypeFn),
    Array(TypeFn, usize),
    Record {
        /// False for tuples, which have no name of their own.
        named: bool,
        arguments: Vec<Argument>,
        fields: Vec<Field>,
    },
}

/// A generic argument of a struct.
pub enum Argument {
    /// A type.
    Type(TypeFn),
    /// A constant, with its type.
    Const(TypeFn, i128),
}

pub(crate) struct Field {
    /// As in Rust: a number for tuples and tuple structs.
    pub name: &'static str,
    pub ty: TypeFn,
    pub offset: usize,
}

impl Type {
    pub(crate) fn new<T: Nested>(kind: Kind) -> Self {
        Self {
            id: TypeId::of::<T>(),
            rust_name: type_name::<T>(),
            element: T::__FORM.element,
            kind,
        }
    }

    /// Describes the struct `T`.
    pub fn record<T: Nested>(
        arguments: Vec<Argument>,
        fields: Vec<(&'static str, TypeFn)>,
    ) -> Self {
        Self::with_fields::<T>(true, arguments, fields)
    }

    pub(crate) fn tuple<T: Nested>(fields: Vec<(&'static str, TypeFn)>) -> Self {
        let arguments = fields.iter().map(|field| Argument::Type(field.1)).collect();
        Self::with_fields::<T>(false, arguments, fields)
    }

    fn with_fields<T: Nested>(
        named: bool,
        arguments: Vec<Argument>,
        fields: Vec<(&'static str, TypeFn)>,
    ) -> Self {
        let mut end = 0;
        let fields = fields.into_iter().map(|(name, ty)| {
            let span = ty().element.place(end, 1);
            end = span.end;
            let offset = span.start;
            Field { name, ty, offset }
        });
        Self::new::<T>(Kind::Record {
            named,
            arguments,
            fields: fields.collect(),
        })
    }
}

/// A type's name without module paths: `Vec<Point>`.
pub(crate) fn short_name(rust_name: &str) -> String {
    let pieces = rust_name.split_inclusive(['<', '(', '[', ' ', '&']);
    pieces
        .filter_map(|piece| piece.rsplit("::").next())
        .collect()
}
