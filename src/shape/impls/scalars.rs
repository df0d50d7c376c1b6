//! Numbers, `bool` and `char`.

use nestra_schema::{Kind, Scalar, TypeIx, ValidationError};

use super::by_value::by_value;
use crate::shape::{Form, Internal, Nested, Pack, Types, Unpack};

/// A scalar, and what a schema calls it.
pub(super) trait Number {
    const SCALAR: Scalar;
}

/// `$raw` is the number that stands for `$type` on the device, and `$check` turns it back.
macro_rules! scalar {
    ($type:ty as $raw:ty, $scalar:ident, pod: $pod:literal, $check:expr) => {
        // SAFETY: only numbers are POD, and they have no padding and no invalid bytes.
        #[allow(unsafe_code)]
        unsafe impl Nested for $type {
            const __FORM: Form = Form::scalar::<$raw>($pod);

            fn __schema(types: &mut Types) -> TypeIx {
                types.builtin::<Self>(|_| Kind::Scalar(Self::SCALAR))
            }

            #[inline(always)]
            fn __placeholder(_: Internal) -> Self {
                Self::default()
            }

            #[inline(always)]
            fn __pack<'v>(this: &'v Self, out: &mut [u8], _: &mut Pack<'_, 'v>) {
                out.copy_from_slice(&<$raw>::from(*this).to_le_bytes());
            }

            #[inline(always)]
            fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, _: bool) {
                let raw = <$raw>::from_le_bytes(bytes.try_into().expect("a field has its size"));
                match $check(raw) {
                    Some(value) => *this = value,
                    None => cx.reject(ValidationError::not_a(raw as u64, stringify!($type))),
                }
            }
        }

        impl Number for $type {
            const SCALAR: Scalar = Scalar::$scalar;
        }

        by_value!([] $type);
    };
}

macro_rules! numbers {
    ($($type:ty => $scalar:ident,)*) => { $(scalar!($type as $type, $scalar, pod: true, Some);)* };
}

numbers! {
    u8 => U8,
    u16 => U16,
    u32 => U32,
    u64 => U64,
    u128 => U128,
    usize => U64,
    i8 => I8,
    i16 => I16,
    i32 => I32,
    i64 => I64,
    i128 => I128,
    isize => I64,
    f32 => F32,
    f64 => F64,
}

scalar!(bool as u8, Bool, pod: false, |raw| (raw < 2).then_some(raw == 1));
scalar!(char as u32, Char, pod: false, char::from_u32);
