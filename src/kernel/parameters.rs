//! Kernel signatures as Rust types, and the bytes of their arguments.

#![allow(unsafe_code)]

use std::any::type_name;

use nestra_kernel::{Arguments, Parameter as KernelParameter, Passing};

use super::sealed::Sealed;
use crate::Result;
use crate::on_device::OnDevice;
use crate::shape::{Nested, Types, Value, pack_value, short_name};

/// One parameter in the Rust signature of a kernel.
///
/// | in the signature | in the kernel | at launch |
/// |---|---|---|
/// | `&mut T` | `T*` | `&mut OnDevice<T>` |
/// | `&T` | `const T*` | `&OnDevice<T>` |
/// | a [`Value`] `T` | `T` | `T` |
///
/// # Safety
/// Only the derive may implement it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel parameter",
    note = "only values without pointers go by value; upload others, and write `&T` or `&mut T`"
)]
pub unsafe trait Parameter {
    // An implementation promises that `__push` pushes one argument of the kind that `__describe` gives.

    /// What a launch takes for this parameter.
    type Argument<'a>;

    #[doc(hidden)]
    fn __describe(types: &mut Types) -> KernelParameter;

    #[doc(hidden)]
    fn __push(argument: Self::Argument<'_>, to: &mut Arguments<'_>) -> Result<()>;
}

/// The Rust signature of a kernel: a tuple of up to 16 [`Parameter`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kernel signature",
    note = "a signature is a tuple of up to 16 parameters; write a single one as `(T,)`"
)]
pub trait Parameters: Sealed {
    /// What a launch takes: the tuple of each parameter's [`Argument`](Parameter::Argument).
    type Arguments<'a>;

    #[doc(hidden)]
    fn __describe(types: &mut Types) -> Vec<KernelParameter>;

    #[doc(hidden)]
    fn __push(arguments: Self::Arguments<'_>, to: &mut Arguments<'_>) -> Result<()>;
}

/// A parameter of the type `T`, which Rust writes with `borrow` in front.
fn describe<T: Nested>(types: &mut Types, passing: Passing, borrow: &str) -> KernelParameter {
    KernelParameter {
        ty: T::__schema(types),
        passing,
        written: format!("{borrow}{}", short_name(type_name::<T>())),
    }
}

/// A `T` that is passed, returned or stored by value.
pub fn by_value<T: Nested>(types: &mut Types) -> KernelParameter {
    describe::<T>(types, Passing::Value, "")
}

/// Adds an argument that goes by value.
#[inline]
pub fn push_value<T: Value>(value: &T, to: &mut Arguments<'_>) {
    pack_value(value, to.value());
}

#[inline]
fn push_pointer<T: Nested>(
    value: &OnDevice<T>,
    writes: bool,
    to: &mut Arguments<'_>,
) -> Result<()> {
    to.pointer(value.storage_on(to.engine())?, value.address(), writes);
    if writes {
        value.end_parts();
    }
    Ok(())
}

/// The members of [`Parameter`] for a [`Value`]. One impl for all values would overlap `&mut T`.
#[doc(hidden)]
#[macro_export]
macro_rules! __by_value {
    () => {
        type Argument<'__a> = Self;

        fn __describe(
            __types: &mut $crate::__private::Types,
        ) -> $crate::__private::KernelParameter {
            $crate::__private::by_value::<Self>(__types)
        }

        #[inline]
        fn __push(
            __argument: <Self as $crate::Parameter>::Argument<'_>,
            __to: &mut $crate::__private::Arguments<'_>,
        ) -> $crate::Result<()> {
            $crate::__private::push_value::<Self>(&__argument, __to);
            ::core::result::Result::Ok(())
        }
    };
}

// SAFETY: it pushes one pointer.
unsafe impl<T: Nested> Parameter for &T {
    type Argument<'a> = &'a OnDevice<T>;

    fn __describe(types: &mut Types) -> KernelParameter {
        describe::<T>(types, Passing::Const, "&")
    }

    #[inline]
    fn __push(argument: &OnDevice<T>, to: &mut Arguments<'_>) -> Result<()> {
        push_pointer(argument, false, to)
    }
}

// SAFETY: it pushes one pointer.
unsafe impl<T: Nested> Parameter for &mut T {
    type Argument<'a> = &'a mut OnDevice<T>;

    fn __describe(types: &mut Types) -> KernelParameter {
        describe::<T>(types, Passing::Mut, "&mut ")
    }

    #[inline]
    fn __push(argument: &mut OnDevice<T>, to: &mut Arguments<'_>) -> Result<()> {
        push_pointer(argument, true, to)
    }
}

macro_rules! signature {
    ($($T:ident $index:tt)*) => {
        impl<$($T),*> Sealed for ($($T,)*) {}

        impl<$($T: Parameter),*> Parameters for ($($T,)*) {
            type Arguments<'a> = ($($T::Argument<'a>,)*);

            fn __describe(_types: &mut Types) -> Vec<KernelParameter> {
                vec![$($T::__describe(_types)),*]
            }

            #[inline]
            fn __push(_arguments: Self::Arguments<'_>, _to: &mut Arguments<'_>) -> Result<()> {
                $($T::__push(_arguments.$index, _to)?;)*
                Ok(())
            }
        }
    };
}
crate::for_each_tuple!(signature);
