//! Makes a run of values that lie side by side on the device, but anywhere on the host: the shared
//! objects of a pool, and the entries of a map.
//!
//! Invariant: the target of an [`Indirect`] is alive, and nothing else changes it, for as long as the
//! `Indirect` is walked. In a download nothing else reads the target either, and the address may be
//! zero, which stands for a value that nothing leads to.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;

use nestra_engine::walk::memory::prefetch_child;
use nestra_schema::TypeIx;

use super::{CurrentUpload, Pack, Prefetch, Unpack, Visit};
use crate::shape::{Form, Internal, Key, Nested, Types};

/// The address of a `T`, which is walked in its place.
#[repr(transparent)]
pub struct Indirect<T>(usize, PhantomData<fn() -> T>);

impl<T> Indirect<T> {
    /// # Safety
    /// Each address has its provenance exposed, and keeps the invariant of an upload.
    pub(super) unsafe fn all(addresses: &[usize]) -> &[Self] {
        // SAFETY: `Self` is a transparent `usize`.
        unsafe { &*(ptr::from_ref(addresses) as *const [Self]) }
    }

    /// # Safety
    /// Each address has its provenance exposed, and keeps the invariant of a download.
    pub(super) unsafe fn all_mut(addresses: &mut [usize]) -> &mut [Self] {
        // SAFETY: `Self` is a transparent `usize`.
        unsafe { &mut *(ptr::from_mut(addresses) as *mut [Self]) }
    }

    fn new(value: &T) -> Self {
        Self(ptr::from_ref(value).expose_provenance(), PhantomData)
    }

    fn pointer(&self) -> *mut T {
        ptr::with_exposed_provenance_mut(self.0)
    }

    fn get(&self) -> &T {
        // SAFETY: by the invariant. Only an upload calls this, so the address is not zero.
        unsafe { &*self.pointer() }
    }
}

// SAFETY: the type has the device form of its target, which is all that its walks pass on.
unsafe impl<T: Nested> Nested for Indirect<T> {
    const __FORM: Form = T::__FORM.opaque();

    fn __schema(types: &mut Types) -> TypeIx {
        types.same_as::<Self, T>()
    }

    fn __placeholder(_: Internal) -> Self {
        Self(0, PhantomData)
    }

    #[inline(always)]
    fn __parts<'v>(this: &'v Self, visit: &mut impl Visit<'v>) {
        visit.part(this.get());
    }

    #[inline(always)]
    fn __prefetch(this: &Self, _: Prefetch) {
        prefetch_child(this.pointer().cast(), size_of::<T>());
    }

    #[inline(always)]
    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        T::__pack(this.get(), out, cx);
    }

    #[inline(always)]
    fn __unpack<'a, 'v>(
        this: &'v mut Self,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, 'v>,
        is_placeholder: bool,
    ) {
        // SAFETY: by the invariant. Only `all_mut` gives a download an address that is not zero.
        if let Some(value) = unsafe { this.pointer().as_mut() } {
            T::__unpack(value, bytes, cx, is_placeholder);
        }
    }
}

/// One entry of a map. Unlike a tuple, it has the same form whether or not its fields are indirect.
pub struct Entry<K, V> {
    pub key: K,
    pub value: V,
}

// These keep the invariant, because the collection is borrowed for the whole upload.
impl<'v> CurrentUpload<'v> {
    /// What is uploaded in place of `map`: its entries, in the order of their keys.
    pub(crate) fn map_entries<M: Nested, K: Key, V: Nested>(
        self,
        map: &'v M,
    ) -> &'v Vec<Entry<Indirect<K>, Indirect<V>>>
    where
        &'v M: IntoIterator<Item = (&'v K, &'v V)>,
    {
        self.proxy(map, || {
            let mut entries = Vec::from_iter(map.into_iter().map(|(key, value)| Entry {
                key: Indirect::new(key),
                value: Indirect::new(value),
            }));
            entries.sort_unstable_by(|a, b| K::__compare(a.key.get(), b.key.get()));
            entries
        })
    }

    /// What is uploaded in place of `set`: its keys, in order.
    pub(crate) fn set_entries<S: Nested, K: Key>(self, set: &'v S) -> &'v Vec<Indirect<K>>
    where
        &'v S: IntoIterator<Item = &'v K>,
    {
        self.proxy(set, || {
            let mut keys = Vec::from_iter(set.into_iter().map(Indirect::new));
            keys.sort_unstable_by(|a, b| K::__compare(a.get(), b.get()));
            keys
        })
    }
}
