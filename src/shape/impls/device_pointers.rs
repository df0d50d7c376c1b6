//! Device pointers that other code owns.

use std::fmt;
use std::marker::PhantomData;

use nestra_schema::{Kind, TypeIx};

use super::by_value::by_value;
use crate::shape::{Form, Internal, Nested, Pack, Types, Unpack};

macro_rules! pointer {
    ($(#[$doc:meta])* $name:ident, $constant:literal) => {
        $(#[$doc])*
        #[repr(transparent)]
        pub struct $name<T>(u64, PhantomData<fn() -> T>);

        impl<T> $name<T> {
            /// Wraps a `CUdeviceptr`.
            pub fn new(address: u64) -> Self {
                Self(address, PhantomData)
            }

            /// The `CUdeviceptr`.
            pub fn address(self) -> u64 {
                self.0
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> PartialEq for $name<T> {
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        impl<T> Eq for $name<T> {}

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }

        // SAFETY: the type is a transparent number.
        #[allow(unsafe_code)]
        unsafe impl<T: Nested> Nested for $name<T> {
            const __FORM: Form = u64::__FORM;

            fn __schema(types: &mut Types) -> TypeIx {
                types.builtin::<Self>(|types| Kind::Foreign { to: T::__schema(types), constant: $constant })
            }

            fn __placeholder(_: Internal) -> Self {
                Self::new(0)
            }

            fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
                u64::__pack(&this.0, out, cx);
            }

            fn __unpack<'a, 'v>(this: &'v mut Self, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>, is_placeholder: bool) {
                u64::__unpack(&mut this.0, bytes, cx, is_placeholder);
            }
        }

        by_value!([T: Nested] $name<T>);
    };
}

pointer! {
    /// A `T*` into device memory that other code owns, as an argument or in a field. nestra copies
    /// the address, and neither follows nor frees it.
    DevicePtr, false
}

pointer! {
    /// Like [`DevicePtr`], for a `const T*`.
    ConstDevicePtr, true
}
