//! Numbers, `bool` and `char`.

use nestra_engine::walk::Problem;

use crate::Parameter;
use crate::shape::{Form, Kind, Nested, Pack, Type, Unpack, Value};

/// `$raw` is the number that stands for `$type` on the device, and `$check` turns it back.
macro_rules! scalar {
    ($type:ty as $raw:ty, $cpp:literal, pod: $pod:literal, $check:expr) => {
        // SAFETY: only numbers are flat, and they have no padding and no invalid bytes.
        unsafe impl Nested for $type {
            const __FORM: Form = Form::scalar::<$raw>($pod);

            fn __type() -> Type {
                let check = |bytes: &[u8]| {
                    let raw = <$raw>::from_le_bytes(bytes.try_into().ok()?);
                    $check(raw)
                        .is_none()
                        .then(|| invalid(raw as u64, stringify!($type)))
                };
                Type::new::<Self>(if $pod {
                    Kind::Scalar($cpp)
                } else {
                    Kind::Checked($cpp, check)
                })
            }

            #[inline(always)]
            fn __placeholder() -> Self {
                Self::default()
            }

            #[inline(always)]
            fn __pack(this: &Self, out: &mut [u8], _: &mut Pack<'_>) {
                out.copy_from_slice(&<$raw>::from(*this).to_le_bytes());
            }

            #[inline(always)]
            fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
                let raw = <$raw>::from_le_bytes(bytes.try_into().expect("a field has its size"));
                match $check(raw) {
                    Some(value) => *this = value,
                    None => cx.reject(invalid(raw as u64, stringify!($type))),
                }
            }
        }

        // SAFETY: a scalar holds no pointer.
        unsafe impl Value for $type {}

        // SAFETY: this is the by-value impl.
        unsafe impl Parameter for $type {
            crate::__by_value!();
        }
    };
}

macro_rules! numbers {
    ($($type:ty => $cpp:literal,)*) => { $(scalar!($type as $type, $cpp, pod: true, Some);)* };
}

numbers! {
    u8 => "unsigned char",
    u16 => "unsigned short",
    u32 => "unsigned int",
    u64 => "unsigned long long",
    u128 => "unsigned __int128",
    usize => "unsigned long long",
    i8 => "signed char",
    i16 => "short",
    i32 => "int",
    i64 => "long long",
    i128 => "__int128",
    isize => "long long",
    f32 => "float",
    f64 => "double",
}

scalar!(bool as u8, "bool", pod: false, |raw| (raw < 2).then_some(raw == 1));
scalar!(char as u32, "char32_t", pod: false, char::from_u32);

#[cold]
fn invalid(raw: u64, name: &str) -> Problem {
    Problem::Value(format!("{raw:#x} is not a `{name}`"))
}
