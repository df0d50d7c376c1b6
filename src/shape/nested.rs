//! The trait that every supported type implements, and the traits that narrow it.

use std::cmp::Ordering;

use nestra_engine::walk::Element;
use nestra_schema::TypeIx;

use super::form::Form;

use super::types::Types;
use super::walk::{
    CurrentUpload, DeepWalk, Discarded, DropQueue, GraphVisitor, HostField, Inspect, Measure, Pack,
    Prefetch, Row, Unpack, Visit, VisitMut,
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
#[allow(unsafe_code)]
pub unsafe trait Nested: Sized + 'static {
    // An implementation promises that:
    // 1. `__FORM`, `__schema` and `__columns` describe the type truly.
    // 2. Each walk passes on the value's own parts, once each, and nothing else.
    //
    // The lifetime `'v` is that of the whole transfer. The engine may keep a part that is borrowed for
    // `'v`, and walk it later on another thread. Code outside this crate cannot call a walk, because
    // each takes a context or an `Internal` that only this crate can make.

    /// How the type lies on the device.
    #[doc(hidden)]
    const __FORM: Form;

    /// Adds the type to a schema, unless it is there already.
    #[doc(hidden)]
    fn __schema(types: &mut Types) -> TypeIx;

    /// Any cheap value, for `__unpack` to overwrite.
    #[doc(hidden)]
    fn __placeholder(internal: Internal) -> Self;

    /// Shows `visit` the parts that lie inside the value. Most walks below default to visiting those.
    #[doc(hidden)]
    #[inline(always)]
    fn __parts<'v>(_this: &'v Self, _visit: &mut impl Visit<'v>) {}

    /// Like `__parts`, for a walk that changes the value.
    #[doc(hidden)]
    #[inline(always)]
    fn __parts_mut<'v>(_this: &'v mut Self, _visit: &mut impl VisitMut<'v>) {}

    /// `visit.part(this)`, in a form for which the compiler reports a missing impl only once.
    #[doc(hidden)]
    #[inline(always)]
    fn __visit<'v>(this: &'v Self, visit: &mut impl Visit<'v>) {
        visit.part(this);
    }

    /// Like `__visit`, for a walk that changes the value.
    #[doc(hidden)]
    #[inline(always)]
    fn __visit_mut<'v>(this: &'v mut Self, visit: &mut impl VisitMut<'v>) {
        visit.part(this);
    }

    /// Prefetches the value's children.
    #[doc(hidden)]
    #[inline(always)]
    fn __prefetch(this: &Self, mut which: Prefetch) {
        Self::__parts(this, &mut which);
    }

    /// Finds shared objects and takes locks, before the value is measured.
    #[doc(hidden)]
    #[inline(always)]
    fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
        Self::__parts(this, cx);
    }

    /// Reports the value's children to the size pass.
    #[doc(hidden)]
    #[inline(always)]
    fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
        Self::__parts(this, cx);
    }

    /// Writes the value's device bytes to `out`, and its children through `cx`.
    #[doc(hidden)]
    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>);

    /// Overwrites the value from its device bytes. `is_placeholder` says that `this` came from
    /// `__placeholder`, and so was never a value of the user's.
    #[doc(hidden)]
    fn __unpack<'a, 'v>(
        this: &'v mut Self,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, 'v>,
        is_placeholder: bool,
    );

    /// Adds the columns that the SoA layout has for a value at `offset` in its struct.
    #[doc(hidden)]
    fn __columns(columns: &mut Vec<HostField>, offset: usize) {
        columns.push(HostField::of::<Self>(offset));
    }

    /// If the type is a row of POD values, how each of those lies on the device.
    #[doc(hidden)]
    const __POD_ROW: Option<Element> = None;

    /// The bytes of that row.
    #[doc(hidden)]
    fn __row_bytes(_this: &Self, _: Internal) -> &[u8] {
        &[]
    }

    /// The bytes of that row, for overwriting.
    #[doc(hidden)]
    fn __row_bytes_mut(_this: &mut Self, _: Internal) -> &mut [u8] {
        &mut []
    }

    /// The elements, if the value is a row that an update can overwrite in place.
    #[doc(hidden)]
    fn __row<'v>(_this: &'v Self, _: CurrentUpload<'v>) -> Option<Row<'v>> {
        None
    }

    /// Describes a value that is not pointer-free to a slow walk that only reads.
    #[doc(hidden)]
    fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
        Self::__parts(this, walk);
    }

    /// Shows a slow walk all that the value owns.
    #[doc(hidden)]
    fn __walk_deep<'v>(this: &'v mut Self, walk: &mut DeepWalk<'_, 'v>) {
        Self::__parts_mut(this, walk);
    }

    /// Moves the deep parts of a value that is about to be dropped to `queue`.
    #[doc(hidden)]
    #[inline(always)]
    fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
        Self::__parts_mut(this, queue);
    }

    /// Frees a placeholder, without running a `Drop` of the user's on a value that they never made.
    #[doc(hidden)]
    #[inline(always)]
    fn __discard(this: Discarded<'_, Self>) {
        this.discard_parts();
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
#[allow(unsafe_code)]
pub unsafe trait Value: Nested {}

/// An argument that only nestra can make. It keeps other code from calling a hidden member.
#[derive(Clone, Copy)]
pub struct Internal(pub(super) ());

/// Any cheap `T`, for a download to overwrite.
#[inline(always)]
pub(super) fn placeholder<T: Nested>() -> T {
    T::__placeholder(Internal(()))
}

/// A [`Nested`] type that a kernel can look up in a map or a set.
///
/// Integers, `bool`, `char` and `String` are keys, as are vectors of those but strings, and arrays
/// and tuples of keys. The derive makes keys of structs of keys, and of enums without data. A
/// kernel compares them part by part, whatever their own `Eq` and `Ord` say.
///
/// # Safety
/// Only the derive may implement it. Its members are hidden, and change between releases.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot look up a `{Self}` in a map or a set",
    note = "use integers, strings, enums without data, or tuples or derived structs of those"
)]
#[allow(unsafe_code)]
pub unsafe trait Key: Nested {
    // An implementation promises that the type holds no cell and no shared pointer, and that
    // `__compare` is the order in which kernels search.

    #[doc(hidden)]
    fn __compare(this: &Self, other: &Self) -> Ordering;
}
