//! The Rust front: tells the engine what each supported type looks like.
//!
//! `impls` has the types, `layouts` the other ways to arrange them, and `walk` what their walks share. [`Type`] describes a type at run
//! time, and `schema` boils that down to what a walk over bare device bytes needs.

mod form;
mod impls;
pub(crate) mod layouts;
mod privacy;
mod transfer;
pub(crate) mod type_info;
mod types;
mod walk;

use nestra_schema::{Element, Kind, Owner, TypeIx};

pub use form::{Cursor, Form};
pub use impls::{ConstDevicePtr, DevicePtr, Key, Otherwise, Probe, Tags, Variants, Via, enums};
pub use layouts::HostField;
pub(crate) use transfer::{
    Origin, Upload, download, download_many, download_new, pools_of, upload,
};
pub use types::{Derived, SchemaFn, Types};
pub(crate) use types::{Traits, short_name};
pub(crate) use walk::Pools;
pub use walk::{
    Discard, DropQueue, GraphVisitor, Measure, Pack, Reach, Row, Unpack, Visit, VisitMut,
};

/// A type that can go to a device and come back, with all that it owns or shares.
///
/// It is implemented for numbers, `bool`, `char`, `String` and the [vector types](crate::vector),
/// and for arrays, tuples, `Vec`, `Box`, `Option`, `Rc`, `Arc`, `Weak`, `RefCell`, `Mutex`, maps
/// and sets of such types. Give it to your own structs and enums with
/// [`#[derive(Nested)]`](macro@crate::Nested).
///
/// # Safety
/// Only the derive may implement it. Its members are hidden, and change between releases.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be copied to a device",
    label = "this type does not implement `nestra::Nested`",
    note = "if `{Self}` is a type of yours, put `#[derive(Nested)]` on it",
    note = "otherwise mark the field `#[nestra(skip)]`, or `#[nestra(via = T)]` to send it as a `T`"
)]
pub unsafe trait Nested: Sized + 'static {
    // An implementation promises that `__FORM` and `__schema` are true, and that what it passes to
    // the walks of its parts is those parts themselves, which live as long as `this`.

    #[doc(hidden)]
    const __FORM: Form;

    #[doc(hidden)]
    /// Adds the type to a schema, unless it is there already.
    fn __schema(types: &mut Types) -> TypeIx;

    /// Any cheap value, for `__unpack` to overwrite.
    #[doc(hidden)]
    fn __placeholder() -> Self;

    /// Shows `visit` the parts that lie inside the value. The walks below default to theirs.
    #[doc(hidden)]
    #[inline(always)]
    fn __parts(_this: &Self, _visit: &mut impl Visit) {}

    #[doc(hidden)]
    #[inline(always)]
    fn __parts_mut(_this: &mut Self, _visit: &mut impl VisitMut) {}

    /// `visit.part(this)`, in a form for which the compiler reports a missing impl only once.
    #[doc(hidden)]
    #[inline(always)]
    fn __show(this: &Self, visit: &mut impl Visit) {
        visit.part(this);
    }

    #[doc(hidden)]
    #[inline(always)]
    fn __show_mut(this: &mut Self, visit: &mut impl VisitMut) {
        visit.part(this);
    }

    #[doc(hidden)]
    #[inline(always)]
    fn __prefetch(this: &Self, mut reach: Reach) {
        Self::__parts(this, &mut reach);
    }

    /// Finds shared objects and takes locks, before the value is measured.
    #[doc(hidden)]
    #[inline(always)]
    fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
        Self::__parts(this, cx);
    }

    #[doc(hidden)]
    #[inline(always)]
    fn __measure(this: &Self, cx: &mut Measure) {
        Self::__parts(this, cx);
    }

    #[doc(hidden)]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>);

    /// `placeholder` says that `this` came from `__placeholder`, and so was never a value of the user's.
    #[doc(hidden)]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, placeholder: bool);

    /// Adds the columns that a `soa` has for a value at `offset` in its struct.
    #[doc(hidden)]
    fn __columns(columns: &mut Vec<HostField>, offset: usize) {
        columns.push(HostField::of::<Self>(offset));
    }

    /// If this is a pointer and a length of flat values: how those lie on the device.
    #[doc(hidden)]
    const __LEAF: Option<Element> = None;

    /// The bytes of those values.
    #[doc(hidden)]
    fn __leaves(_this: &Self) -> &[u8] {
        &[]
    }

    #[doc(hidden)]
    fn __leaves_mut(_this: &mut Self) -> &mut [u8] {
        &mut []
    }

    /// The elements, if this is a row that an update can overwrite where it is.
    ///
    /// # Safety
    /// The result is used only during the current upload, which is of `this`.
    #[doc(hidden)]
    unsafe fn __row(_this: &Self) -> Option<Row> {
        None
    }

    /// Moves what lies deep in a value that is about to be dropped to `queue`.
    #[doc(hidden)]
    #[inline(always)]
    fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
        Self::__parts_mut(this, queue);
    }

    /// Frees a blank in place, without running a `Drop` of the user's on what they never made.
    ///
    /// # Safety
    /// `this` is not used or dropped afterwards.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
        Self::__parts_mut(this, discard);
    }
}

/// A [`Nested`] type with no pointer inside, which a kernel can take by value.
///
/// # Safety
/// Only the derive may implement it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed by value, since it holds a pointer or is not `Nested`",
    note = "upload the value, and write `&T` or `&mut T` in the signature"
)]
pub unsafe trait Value: Nested {}
