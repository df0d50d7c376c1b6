//! The standard library's plain structs and enums: `Result`, `Range`, `Duration` and `PhantomData`.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::Range;
use std::time;

use nestra_schema::TypeIx;

use super::by_value::by_value;
use super::scalars::Nanoseconds;
use super::via::Conversion;
use super::wrappers::converted;
use crate::shape::{Form, Internal, Key, Nested, Pack, Types, Unpack};

nestra_derive::derive_for_foreign! {
    enum Result<T, E> {
        Ok(T),
        Err(E),
    }
}

nestra_derive::derive_for_foreign! {
    struct Range<T> {
        pub start: T,
        pub end: T,
    }
}

/// What kernels see of a `std::time::Duration`.
#[derive(nestra_derive::Nested)]
pub struct Duration {
    pub secs: u64,
    pub nanos: Nanoseconds,
}

impl Conversion<time::Duration> for Duration {
    type Proxy = Self;

    #[inline]
    fn to_proxy(value: &time::Duration) -> Self {
        let (secs, nanos) = (value.as_secs(), Nanoseconds(value.subsec_nanos()));
        Self { secs, nanos }
    }

    #[inline]
    fn from_proxy(proxy: Self) -> Result<time::Duration, String> {
        Ok(time::Duration::new(proxy.secs, proxy.nanos.0))
    }

    #[inline]
    fn placeholder() -> time::Duration {
        time::Duration::ZERO
    }
}

converted!([] time::Duration, Duration);
by_value!([] time::Duration);

// SAFETY: the type has the device form of an empty struct, and no parts.
#[allow(unsafe_code)]
unsafe impl<T: ?Sized + 'static> Nested for PhantomData<T> {
    const __FORM: Form = <()>::__FORM.opaque();

    fn __schema(types: &mut Types) -> TypeIx {
        types.same_as::<Self, ()>()
    }

    fn __placeholder(_: Internal) -> Self {
        Self
    }

    #[inline(always)]
    fn __pack<'v>(_: &'v Self, _: &mut [u8], _: &mut Pack<'_, 'v>) {}

    #[inline(always)]
    fn __unpack<'a, 'v>(_: &'v mut Self, _: &'a [u8], _: &mut Unpack<'a, 'v>, _: bool) {}
}

by_value!([T: ?Sized + 'static] PhantomData<T>);

// SAFETY: kernels find all empty structs equal.
#[allow(unsafe_code)]
unsafe impl<T: ?Sized + 'static> Key for PhantomData<T> {
    fn __compare(_: &Self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}
