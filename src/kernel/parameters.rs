//! Kernel signatures as Rust types, and the bytes of their arguments.

use std::sync::Arc;

use nestra_backend::{MAX_PARAMETER_BYTES, MAX_PARAMETERS};
use nestra_engine::walk::Element;
use nestra_engine::{Access, Engine};

use super::sealed::Sealed;
use crate::shape::{Pack, TypeFn};
use crate::{Nested, OnDevice, Result, Value};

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
    // An implementation promises that `__push` pushes one argument of the kind `__passing` gives.

    /// What a launch takes for this parameter.
    type Argument<'a>;

    #[doc(hidden)]
    fn __passing() -> Passing;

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
    fn __passing() -> Vec<Passing>;

    #[doc(hidden)]
    fn __push(arguments: Self::Arguments<'_>, to: &mut Arguments<'_>) -> Result<()>;
}

/// How a parameter is passed.
#[derive(Clone, Copy)]
pub enum Passing {
    /// As a `T`.
    Value(TypeFn),
    /// As a `const T*`.
    Shared(TypeFn),
    /// As a `T*`.
    Exclusive(TypeFn),
}

impl Passing {
    pub(crate) fn ty(self) -> TypeFn {
        let (Self::Value(ty) | Self::Shared(ty) | Self::Exclusive(ty)) = self;
        ty
    }

    /// How the argument itself lies in memory.
    pub(crate) fn element(self) -> Element {
        match self {
            Self::Value(ty) => ty().element(),
            Self::Shared(_) | Self::Exclusive(_) => Element::leaf(8, 8),
        }
    }
}

/// The arguments of one launch, back to back. Compiling a kernel checks that they will fit.
pub struct Arguments<'a> {
    engine: &'a Arc<Engine>,
    bytes: [u8; MAX_PARAMETER_BYTES],
    /// Argument `i` is between `bounds[i]` and `bounds[i + 1]`.
    bounds: [usize; MAX_PARAMETERS + 1],
    count: usize,
    /// The uploads that the kernel uses.
    pub(super) values: Vec<Access>,
}

impl<'a> Arguments<'a> {
    #[inline]
    pub(super) fn new(engine: &'a Arc<Engine>) -> Self {
        Self {
            engine,
            bytes: [0; MAX_PARAMETER_BYTES],
            bounds: [0; MAX_PARAMETERS + 1],
            count: 0,
            values: Vec::new(),
        }
    }

    /// Adds an argument that goes by value.
    #[inline]
    pub fn value<T: Value>(&mut self, value: &T) {
        let start = self.bounds[self.count];
        let end = start + T::__FORM.element.size;
        T::__pack(value, &mut self.bytes[start..end], &mut Pack::for_leaves());
        self.count += 1;
        self.bounds[self.count] = end;
    }

    #[inline]
    fn pointer<T: Nested>(&mut self, value: &OnDevice<T>, writes: bool) -> Result<()> {
        let buffer = value.buffer_on(self.engine)?;
        self.value(&value.address());
        if writes {
            value.end_parts();
        }
        self.values.push((buffer.clone(), writes));
        Ok(())
    }

    /// Shows `launch` the bytes of each argument.
    #[inline]
    pub(super) fn with<R>(&self, launch: impl FnOnce(&[&[u8]]) -> R) -> R {
        let mut each = [&[][..]; MAX_PARAMETERS];
        for (argument, bounds) in each.iter_mut().zip(self.bounds[..=self.count].windows(2)) {
            *argument = &self.bytes[bounds[0]..bounds[1]];
        }
        launch(&each[..self.count])
    }
}

/// The members of [`Parameter`] for a [`Value`]. One impl for all values would overlap `&mut T`.
#[doc(hidden)]
#[macro_export]
macro_rules! __by_value {
    () => {
        type Argument<'__a> = Self;

        fn __passing() -> $crate::__private::Passing {
            $crate::__private::Passing::Value(<Self as $crate::Nested>::__type)
        }

        #[inline]
        fn __push(
            __argument: <Self as $crate::Parameter>::Argument<'_>,
            __to: &mut $crate::__private::Arguments<'_>,
        ) -> $crate::Result<()> {
            __to.value::<Self>(&__argument);
            ::core::result::Result::Ok(())
        }
    };
}

// SAFETY: it pushes one pointer.
unsafe impl<T: Nested> Parameter for &T {
    type Argument<'a> = &'a OnDevice<T>;

    fn __passing() -> Passing {
        Passing::Shared(T::__type)
    }

    #[inline]
    fn __push(argument: &OnDevice<T>, to: &mut Arguments<'_>) -> Result<()> {
        to.pointer(argument, false)
    }
}

// SAFETY: it pushes one pointer.
unsafe impl<T: Nested> Parameter for &mut T {
    type Argument<'a> = &'a mut OnDevice<T>;

    fn __passing() -> Passing {
        Passing::Exclusive(T::__type)
    }

    #[inline]
    fn __push(argument: &mut OnDevice<T>, to: &mut Arguments<'_>) -> Result<()> {
        to.pointer(argument, true)
    }
}

macro_rules! signature {
    ($($T:ident $index:tt)*) => {
        impl<$($T),*> Sealed for ($($T,)*) {}

        impl<$($T: Parameter),*> Parameters for ($($T,)*) {
            type Arguments<'a> = ($($T::Argument<'a>,)*);

            fn __passing() -> Vec<Passing> {
                vec![$($T::__passing()),*]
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
