//! The Rust front: tells the engine what each supported type looks like.

mod form;
mod path;
mod records;
mod runs;
mod scalars;
mod sequences;
mod shed;
mod text;
mod types;

pub use form::{Cursor, Form};
pub(crate) use path::explain;
pub use runs::{Reach, Reading, Writing};
pub(crate) use sequences::fit;
pub use shed::Pile;
pub(crate) use shed::loosen;
pub use types::{Argument, Type};
pub(crate) use types::{Kind, TypeFn, short_name};

/// The engine's contexts, for this front's runs.
pub type Measure = nestra_engine::walk::Measure<Reading>;
#[allow(missing_docs)]
pub type Pack<'a> = nestra_engine::walk::Pack<'a, Reading>;
#[allow(missing_docs)]
pub type Unpack<'a> = nestra_engine::walk::Unpack<'a, Writing>;

/// A type that can go to a device and come back, with all that it owns.
///
/// It is implemented for numbers, `bool`, `char`, `String`, and for arrays, tuples, `Vec<T>` and
/// `Box<[T]>` of such types. Give it to your own structs with
/// [`#[derive(Nested)]`](macro@crate::Nested).
///
/// # Safety
/// Only the derive may implement it. Its members are hidden, and change between releases.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be copied to a device",
    label = "this type does not implement `nestra::Nested`",
    note = "if `{Self}` is a struct of yours, put `#[derive(Nested)]` on it",
    note = "otherwise use numbers, `bool`, `char`, `String`, arrays, tuples, `Vec<T>` or `Box<[T]>`"
)]
pub unsafe trait Nested: Sized + 'static {
    // An implementation promises that `__FORM` is true, and that what it passes to the walks of
    // its fields is those fields themselves, which live as long as `this`.

    #[doc(hidden)]
    const __FORM: Form;

    #[doc(hidden)]
    fn __type() -> Type;

    /// Any cheap value, for `__unpack` to overwrite.
    #[doc(hidden)]
    fn __blank() -> Self;

    #[doc(hidden)]
    #[inline(always)]
    fn __prefetch(_this: &Self, _reach: Reach) {}

    #[doc(hidden)]
    #[inline(always)]
    fn __measure(_this: &Self, _cx: &mut Measure) {}

    #[doc(hidden)]
    fn __pack<'a>(this: &Self, out: &'a mut [u8], cx: &mut Pack<'a>);

    #[doc(hidden)]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>);

    #[doc(hidden)]
    #[inline(always)]
    fn __shed(_this: &mut Self, _pile: &mut Pile) {}
}

/// A [`Nested`] type with no pointer inside, which a kernel can take or return by value.
///
/// # Safety
/// Only the derive may implement it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed by value, since it holds a pointer or is not `Nested`",
    note = "upload the value, and write `&T` or `&mut T` in the signature"
)]
pub unsafe trait Value: Nested {}
