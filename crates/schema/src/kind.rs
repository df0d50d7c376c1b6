//! What a front end says about one type: its name, and what kind of type it is.

use std::sync::Arc;

use crate::scalar::Scalar;

/// The index of a type in its [`Schema`](crate::Schema).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeIx(pub(crate) usize);

impl TypeIx {
    /// The position of the type among those of its schema, in the order of their declaration.
    pub fn index(self) -> usize {
        self.0
    }
}

/// What messages and kernels call a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// The name in messages, in the language of the front end: `Vec<Point>` or `list[Point]`.
    pub shown: Arc<str>,
    /// For a struct or an enum that the user declared, its path without generic arguments, such as
    /// `geometry::Tree`. Kernels see as much of the path's end as tells it from the other types. A
    /// struct without a path is a tuple.
    pub path: Option<String>,
    /// The name that kernels see instead of the path.
    pub renamed: Option<String>,
    /// The generic arguments, which make the C++ type an instance of a template.
    pub arguments: Vec<Argument>,
}

impl Name {
    /// The name of a scalar, a container or a tuple, which kernels know by a name of nestra's.
    pub fn builtin(shown: &str) -> Self {
        Self {
            shown: shown.into(),
            path: None,
            renamed: None,
            arguments: Vec::new(),
        }
    }

    /// The name of a struct or an enum that the user declared.
    pub fn declared(name: &str) -> Self {
        Self {
            path: Some(name.into()),
            ..Self::builtin(name)
        }
    }
}

/// A generic argument of a struct or an enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// A type.
    Type(TypeIx),
    /// A constant of this type.
    Const(TypeIx, i128),
}

impl Argument {
    pub(crate) fn ty(self) -> TypeIx {
        let (Self::Type(ty) | Self::Const(ty, _)) = self;
        ty
    }
}

/// The structure of a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A number, a `bool` or a `char`.
    Scalar(Scalar),
    /// One of CUDA's vector types, with 2, 3 or 4 numbers.
    Vector(Scalar, usize),
    /// An enum without data, which is stored as its discriminant.
    Enum {
        /// The size of the integer: 1, 2, 4, 8 or 16.
        bytes: usize,
        /// The values that the integer may have.
        variants: Vec<Discriminant>,
    },
    /// UTF-8 text.
    String,
    /// A fixed number of values, stored inline.
    Array(TypeIx, usize),
    /// A struct or a tuple, laid out by the rules of C.
    Struct {
        /// The fields, in the order in which they are stored.
        fields: Vec<Field>,
        /// The least alignment, which the fields may raise.
        align: usize,
    },
    /// An enum with data, which is stored as a tagged union.
    Union {
        /// The variants. The tag is an index into them.
        variants: Vec<Variant>,
        /// The least alignment, which the fields may raise.
        align: usize,
    },
    /// A value or nothing. An optional pointer is stored as a pointer that may be null.
    Option(TypeIx),
    /// Any number of values, stored behind a header.
    List {
        /// The type of the innermost elements.
        item: TypeIx,
        /// How those are arranged.
        layout: ListLayout,
    },
    /// A list of entries that are sorted by key.
    Map {
        /// A tuple with the two fields `key` and `value`.
        entry: TypeIx,
    },
    /// A sorted list of keys.
    Set(TypeIx),
    /// A pointer to one value.
    Pointer {
        /// The type of that value.
        to: TypeIx,
        /// How the pointer holds it.
        owner: Owner,
    },
    /// A pointer to memory that other code owns. nestra copies the address and never follows it.
    Foreign {
        /// The type of the target.
        to: TypeIx,
        /// Whether kernels see a pointer to `const`.
        constant: bool,
    },
}

/// How the elements of a list are arranged on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ListLayout {
    /// The elements lie side by side. This is the default layout.
    Rows,
    /// Ragged rows lie end to end, and an array of offsets says where each begins.
    Csr,
    /// Rows of one length lie at a fixed distance. The number is that of the axes: 2 or 3.
    Pitched(usize),
    /// The elements of neighbouring ragged rows alternate.
    Interleaved,
    /// The elements are structs, and each field has a column of its own.
    Soa,
}

/// How a pointer holds its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// The pointer is the only one to its target, like a `Box`.
    Unique,
    /// Any number of pointers may lead to the target, which lies in the pool of this pointer type.
    Shared,
    /// The pointer is null, or leads into the pool of the given `Shared` pointer type.
    Weak(TypeIx),
}

/// A field of a struct or of a variant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// The name in paths. In a tuple it is the field's number.
    pub name: Arc<str>,
    /// The name that kernels see instead.
    pub renamed: Option<String>,
    /// The field's type.
    pub ty: TypeIx,
    /// Whether the SoA layout keeps the field in one column even if it is a struct.
    pub unsplit: bool,
    pub(crate) offset: usize,
}

impl Field {
    /// A field that kernels know by `name` too.
    pub fn new(name: &str, ty: TypeIx) -> Self {
        Self {
            name: name.into(),
            renamed: None,
            ty,
            unsplit: false,
            offset: 0,
        }
    }

    /// The distance from the start of the struct or the variant. It is known once the schema has
    /// been finished.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }
}

/// A variant of an enum with data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// The name in paths.
    pub name: Arc<str>,
    /// The name that kernels see instead.
    pub renamed: Option<String>,
    /// The variant's data, which is laid out as a struct.
    pub fields: Vec<Field>,
}

/// A variant of an enum without data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Discriminant {
    /// The name that kernels see.
    pub name: String,
    /// The integer that stands for the variant.
    pub value: i128,
}

impl Kind {
    /// The types that lie inside a value of this kind, with no pointer between.
    pub fn inline_types(&self) -> Vec<TypeIx> {
        let types = |fields: &[Field]| fields.iter().map(|field| field.ty).collect::<Vec<_>>();
        match self {
            &Self::Array(of, 1..) | &Self::Option(of) => vec![of],
            Self::Struct { fields, .. } => types(fields),
            Self::Union { variants, .. } => {
                variants.iter().flat_map(|it| types(&it.fields)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The type that a value of this kind names without holding it inline.
    pub fn target_type(&self) -> Option<TypeIx> {
        match *self {
            Self::Array(of, 0)
            | Self::List { item: of, .. }
            | Self::Map { entry: of }
            | Self::Set(of)
            | Self::Pointer { to: of, .. }
            | Self::Foreign { to: of, .. } => Some(of),
            _ => None,
        }
    }
}
