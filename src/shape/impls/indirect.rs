//! Makes a run of values that lie side by side on the device, and anywhere on the host.

use std::marker::PhantomData;

use nestra_engine::walk::memory::prefetch_child;

use crate::shape::{Form, Nested, Pack, Reach, TypeIx, Types, Unpack, Visit};

/// The address of a `T`, which is walked in its place.
///
/// Invariant: the `T` lives, and nothing else changes it, for as long as this is walked. Zero is
/// allowed in a download, and stands for a value that nobody wants.
#[repr(transparent)]
pub struct Indirect<T>(usize, PhantomData<fn() -> T>);

impl<T> Indirect<T> {
    /// # Safety
    /// `value` keeps the invariant.
    pub unsafe fn new(value: &T) -> Self {
        Self(std::ptr::from_ref(value).expose_provenance(), PhantomData)
    }

    /// # Safety
    /// Each address has its provenance exposed, and keeps the invariant.
    pub unsafe fn all(addresses: &[usize]) -> &[Self] {
        // SAFETY: `Self` is a transparent `usize`.
        unsafe { &*(std::ptr::from_ref(addresses) as *const [Self]) }
    }

    /// # Safety
    /// As for [`all`](Self::all), and nothing else reads the values either.
    pub unsafe fn all_mut(addresses: &mut [usize]) -> &mut [Self] {
        // SAFETY: `Self` is a transparent `usize`.
        unsafe { &mut *(std::ptr::from_mut(addresses) as *mut [Self]) }
    }

    fn pointer(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    /// In an upload.
    pub fn get(&self) -> &T {
        // SAFETY: by the invariant.
        unsafe { &*self.pointer() }
    }
}

// SAFETY: it has the device form of the `T` that its walks pass on.
unsafe impl<T: Nested> Nested for Indirect<T> {
    const __FORM: Form = T::__FORM.opaque();

    fn __schema(types: &mut Types) -> TypeIx {
        types.same_as::<Self, T>()
    }

    fn __placeholder() -> Self {
        Self(0, PhantomData)
    }

    #[inline(always)]
    fn __parts(this: &Self, visit: &mut impl Visit) {
        visit.part(this.get());
    }

    #[inline(always)]
    fn __prefetch(this: &Self, _: Reach) {
        prefetch_child(this.pointer().cast(), size_of::<T>());
    }

    #[inline(always)]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        T::__pack(this.get(), out, cx);
    }

    #[inline(always)]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, placeholder: bool) {
        // SAFETY: only `all_mut` gives a download an address that is not zero.
        if let Some(value) = unsafe { this.pointer().as_mut() } {
            T::__unpack(value, bytes, cx, placeholder);
        }
    }
}
