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
    F32,
    F64,
    /// One byte, which is 0 or 1.
    Bool,
    /// A Unicode scalar value in 32 bits.
    Char,
}

impl Scalar {
    /// The size in bytes, which is also the alignment.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::Char => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
            Self::U128 | Self::I128 => 16,
        }
    }

    /// What C++ calls the type.
    pub(crate) fn cpp_name(self) -> &'static str {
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
            Self::Bool => "bool",
            Self::Char => "char32_t",
        }
    }

    /// The start of the names of CUDA's vectors of this type, such as `uint` for `uint3`. It is
    /// `None` if CUDA has no such vectors.
    pub(crate) fn vector_prefix(self) -> Option<&'static str> {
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
            Self::U128 | Self::I128 | Self::Bool | Self::Char => return None,
        })
    }

    /// How CUDA lays out a vector of `len` such numbers.
    pub(crate) fn vector(self, len: usize) -> Element {
        let size = len * self.size();
        Element::leaf(size, if len == 3 { self.size() } else { size.min(16) })
    }
}
