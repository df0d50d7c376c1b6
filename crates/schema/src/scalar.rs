//! Numbers, `bool` and `char`, and CUDA's vectors of numbers.

use crate::element::Element;

/// A type without parts. CUDA aligns each to its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are Rust's types of the same names")]
pub enum Scalar {
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an `F32`.
    BF16,
    F32,
    F64,
    /// One byte, which is 0 or 1.
    Bool,
    /// A Unicode scalar value in 32 bits.
    Char,
}

/// What a type stands for, beyond its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// A number that may have any value.
    #[default]
    Plain,
    /// An integer that is not zero.
    NonZero,
    /// An unsigned integer below this one.
    Below(u64),
    /// A `U64` by which the host recognises the struct that holds it, wherever a kernel moves that
    /// struct. It is the struct's last field. It is zero in a struct that a kernel has built, and
    /// comparisons leave it out.
    Origin,
    /// A tuple of one field, whose order is the opposite of that field's.
    Reversed,
}

impl Role {
    /// Whether a scalar with this role may have the bits `raw`.
    #[inline]
    pub const fn allows(self, raw: u128) -> bool {
        match self {
            Self::NonZero => raw != 0,
            Self::Below(end) => raw < end as u128,
            Self::Plain | Self::Origin | Self::Reversed => true,
        }
    }
}

impl Scalar {
    /// The size in bytes, which is also the alignment.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::Char => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
            Self::U128 | Self::I128 => 16,
        }
    }

    /// What C++ calls the type.
    pub fn cpp_name(self) -> &'static str {
        match self {
            Self::U8 => "unsigned char",
            Self::U16 => "unsigned short",
            Self::U32 => "unsigned int",
            Self::U64 => "unsigned long long",
            Self::U128 => "unsigned __int128",
            Self::I8 => "signed char",
            Self::I16 => "short",
            Self::I32 => "int",
            Self::I64 => "long long",
            Self::I128 => "__int128",
            Self::F32 => "float",
            Self::F64 => "double",
            Self::F16 => "::nestra::Half",
            Self::BF16 => "::nestra::BFloat16",
            Self::Bool => "bool",
            Self::Char => "char32_t",
        }
    }

    /// The start of the names of CUDA's vectors of this type, such as `uint` for `uint3`. It is
    /// `None` if CUDA has no such vectors.
    pub const fn vector_prefix(self) -> Option<&'static str> {
        Some(match self {
            Self::U8 => "uchar",
            Self::U16 => "ushort",
            Self::U32 => "uint",
            Self::U64 => "ulonglong",
            Self::I8 => "char",
            Self::I16 => "short",
            Self::I32 => "int",
            Self::I64 => "longlong",
            Self::F32 => "float",
            Self::F64 => "double",
            _ => return None,
        })
    }

    /// How CUDA lays out a vector of `len` such numbers.
    pub const fn vector(self, len: usize) -> Element {
        let size = len * self.size();
        let align = match len {
            3 => self.size(),
            _ if size > 16 => 16,
            _ => size,
        };
        Element::leaf(size, align)
    }
}
