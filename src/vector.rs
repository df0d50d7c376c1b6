//! CUDA's vector types, with the fields and the alignment that kernels know them by.
//!
//! ```
//! use nestra::vector::Float4;
//!
//! let point = Float4 { x: 1.0, y: 2.0, z: 3.0, w: 0.0 }; // a `float4` in a kernel
//! assert_eq!(point, [1.0, 2.0, 3.0, 0.0].into());
//! ```

/// Calls `$with!` on the name, C++ name, number, alignment and fields of every vector type.
macro_rules! for_all_vectors {
    ($with:ident) => {
        $with! {
            Char2 "char2" i8 2 [x y]
            Char3 "char3" i8 1 [x y z]
            Char4 "char4" i8 4 [x y z w]
            UChar2 "uchar2" u8 2 [x y]
            UChar3 "uchar3" u8 1 [x y z]
            UChar4 "uchar4" u8 4 [x y z w]
            Short2 "short2" i16 4 [x y]
            Short3 "short3" i16 2 [x y z]
            Short4 "short4" i16 8 [x y z w]
            UShort2 "ushort2" u16 4 [x y]
            UShort3 "ushort3" u16 2 [x y z]
            UShort4 "ushort4" u16 8 [x y z w]
            Int2 "int2" i32 8 [x y]
            Int3 "int3" i32 4 [x y z]
            Int4 "int4" i32 16 [x y z w]
            UInt2 "uint2" u32 8 [x y]
            UInt3 "uint3" u32 4 [x y z]
            UInt4 "uint4" u32 16 [x y z w]
            LongLong2 "longlong2" i64 16 [x y]
            LongLong3 "longlong3" i64 8 [x y z]
            LongLong4 "longlong4" i64 16 [x y z w]
            ULongLong2 "ulonglong2" u64 16 [x y]
            ULongLong3 "ulonglong3" u64 8 [x y z]
            ULongLong4 "ulonglong4" u64 16 [x y z w]
            Float2 "float2" f32 8 [x y]
            Float3 "float3" f32 4 [x y z]
            Float4 "float4" f32 16 [x y z w]
            Double2 "double2" f64 16 [x y]
            Double3 "double3" f64 8 [x y z]
            Double4 "double4" f64 16 [x y z w]
        }
    };
}
pub(crate) use for_all_vectors;

macro_rules! define {
    ($($name:ident $cpp:literal $number:ident $align:literal [$($field:ident)*])*) => {$(
        #[doc = concat!("CUDA's `", $cpp, "`.")]
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        #[repr(C, align($align))]
        #[allow(missing_docs)]
        pub struct $name {
            $(pub $field: $number,)*
        }

        impl From<[$number; size_of::<$name>() / size_of::<$number>()]> for $name {
            fn from([$($field),*]: [$number; size_of::<$name>() / size_of::<$number>()]) -> Self {
                Self { $($field),* }
            }
        }

        impl From<$name> for [$number; size_of::<$name>() / size_of::<$number>()] {
            fn from($name { $($field),* }: $name) -> Self {
                [$($field),*]
            }
        }
    )*};
}
for_all_vectors!(define);
