//! Fields marked `#[nestra(via = P)]`.

use std::marker::PhantomData;

use nestra_schema::TypeIx;

use crate::shape::nested::placeholder;
use crate::shape::type_info::TypeInfo;
use crate::shape::walk::{
    CurrentUpload, Discarded, DownloadState, GraphVisitor, Measure, Prefetch, children, proxy,
    transparent,
};
use crate::shape::{
    DeepWalk, Form, Inspect, Internal, Nested, Pack, Traits, Types, Unpack, Value, Visit,
};

transparent! {
    /// An `F` that is a `P` on the device.
    pub struct Via<F, P>;
    /// Borrows a field, to upload it.
    fn of(field);
    /// Borrows a field, to download into it.
    fn of_mut;
}

impl<F: Clone + Into<P> + 'static, P: Nested> Via<F, P> {
    /// The converted value, which the upload keeps.
    fn proxy<'v>(&'v self, upload: impl Into<CurrentUpload<'v>>) -> &'v P {
        upload.into().proxy(self, || self.convert())
    }

    fn convert(&self) -> P {
        self.0.clone().into()
    }

    /// Whether the proxy can hold skipped fields.
    fn has_skipped() -> bool {
        P::__FORM.skips
            || (!P::__FORM.pointer_free
                && TypeInfo::of::<P>().is_ok_and(|info| info.has(Traits::SKIP)))
    }
}

// SAFETY: the type has the device form of its proxy, which is all that its walks pass on.
#[allow(unsafe_code)]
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
    fn __placeholder(_: Internal) -> Self {
        Self(placeholder::<P>().into(), PhantomData)
    }

    #[inline(always)]
    fn __prefetch(_: &Self, _: Prefetch) {}

    #[inline]
    fn __discover<'v>(this: &'v Self, cx: &mut GraphVisitor<'_, 'v>) {
        let proxy = this.proxy(&mut *cx);
        cx.part(proxy);
    }

    #[inline]
    fn __measure<'v>(this: &'v Self, cx: &mut Measure<'v>) {
        let proxy = this.proxy(&mut *cx);
        cx.part(proxy);
    }

    #[inline]
    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        if P::__FORM.pointer_free {
            children::pack_temporary(&this.convert(), out, cx);
        } else {
            P::__pack(this.proxy(&mut *cx), out, cx);
        }
    }

    #[inline]
    fn __unpack<'a, 'v>(
        this: &'v mut Self,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, 'v>,
        is_placeholder: bool,
    ) {
        let apply = |this: &mut Self, proxy: P| this.0 = proxy.into();
        let may_skip = P::__FORM.skips || !P::__FORM.pointer_free;
        if may_skip && !is_placeholder && DownloadState::keeps_skipped() && Self::has_skipped() {
            let old = this.convert();
            return proxy::overwrite(this, old, false, bytes, cx, apply);
        }
        proxy::unpack(this, bytes, cx, apply);
    }

    fn __inspect<'v>(this: &'v Self, walk: &mut impl Inspect<'v>) {
        walk.proxy(|| this.convert());
    }

    fn __walk_deep<'v>(this: &'v mut Self, walk: &mut DeepWalk<'_, 'v>) {
        if let Some(changed) = walk.proxy(|| Self::has_skipped().then(|| this.convert())) {
            this.0 = changed.into();
        }
    }

    fn __discard(this: Discarded<'_, Self>) {
        drop(this.into_inner());
    }
}

// SAFETY: `P` holds no pointer.
#[allow(unsafe_code)]
unsafe impl<F: Clone + Into<P> + 'static, P: Value + Into<F>> Value for Via<F, P> {}
