//! Fields marked `#[nestra(via = P)]`.

use std::marker::PhantomData;

use super::proxy;
use crate::shape::walk::UploadState;
use crate::shape::{
    Discard, Form, Nested, Pack, Reach, Traits, TypeIx, Types, Unpack, Value, Visit, VisitMut,
};

/// An `F` that is a `P` on the device.
#[repr(transparent)]
pub struct Via<F, P>(pub F, PhantomData<fn() -> P>);

#[allow(missing_docs)]
impl<F, P> Via<F, P> {
    #[inline(always)]
    pub fn of(field: &F) -> &Self {
        // SAFETY: `Self` is a transparent `F`.
        unsafe { &*std::ptr::from_ref(field).cast() }
    }

    #[inline(always)]
    pub fn of_mut(field: &mut F) -> &mut Self {
        // SAFETY: `Self` is a transparent `F`.
        unsafe { &mut *std::ptr::from_mut(field).cast() }
    }
}

impl<F: Clone + Into<P> + 'static, P: Nested> Via<F, P> {
    /// The converted value, which the upload keeps.
    fn proxy(&self) -> &P {
        let kept = |upload: &UploadState| &raw const *upload.proxy(self, || self.0.clone().into());
        // SAFETY: it lasts until the upload ends, and so as long as any walk may use it.
        unsafe { &*UploadState::current(kept) }
    }
}

// SAFETY: it has the device form of the `P` that its walks pass on.
unsafe impl<F: Clone + Into<P> + 'static, P: Nested + Into<F>> Nested for Via<F, P> {
    const __FORM: Form = P::__FORM.opaque();

    fn __schema(types: &mut Types) -> TypeIx {
        let proxy = types
            .with(Traits::VIA | Traits::REPLACED)
            .same_as::<Self, P>();
        types.facts.converted.push(proxy);
        proxy
    }

    #[inline]
    fn __placeholder() -> Self {
        Self(P::__placeholder().into(), PhantomData)
    }

    #[inline]
    fn __parts(this: &Self, visit: &mut impl Visit) {
        visit.part(this.proxy());
    }

    #[inline(always)]
    fn __prefetch(_: &Self, _: Reach) {}

    #[inline]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        if P::__FORM.pointer_free {
            P::__pack(&this.0.clone().into(), out, cx);
        } else {
            P::__pack(this.proxy(), out, cx);
        }
    }

    #[inline]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        proxy::unpack(this, bytes, cx, |this, proxy: P| {
            this.0 = proxy.into();
        });
    }

    unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
        discard.skipped(this);
    }
}

// SAFETY: `P` holds no pointer.
unsafe impl<F: Clone + Into<P> + 'static, P: Value + Into<F>> Value for Via<F, P> {}
