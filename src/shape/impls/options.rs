//! `Option<T>`: a flag and then the value, or a pointer that may be null.

use nestra_engine::walk::MAX_DEPTH;

use super::boxes::pointer;
use super::enums::no_variant;
use crate::Parameter;
use crate::shape::walk::replace;
use crate::shape::{
    DropQueue, Form, Kind, Nested, Pack, TypeIx, Types, Unpack, Value, Visit, VisitMut,
};

/// The offsets of the value in the device bytes of an `Option<T>`.
const fn value<T: Nested>() -> std::ops::Range<usize> {
    let start = if T::__FORM.pointer {
        0
    } else {
        T::__FORM.element.align
    };
    start..start + T::__FORM.element.size
}

// SAFETY: an option is not flat, and its walks pass on its own value.
unsafe impl<T: Nested> Nested for Option<T> {
    const __FORM: Form = {
        let mut form = T::__FORM.opaque();
        form.element.size = value::<T>().end;
        (form.pointer, form.boxed) = (false, false);
        form
    };

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::Option(T::__schema(types)))
    }

    #[inline(always)]
    fn __placeholder() -> Self {
        None
    }

    #[inline(always)]
    fn __parts(this: &Self, visit: &mut impl Visit) {
        if let Some(value) = this {
            visit.part(value);
        }
    }

    #[inline(always)]
    fn __parts_mut(this: &mut Self, visit: &mut impl VisitMut) {
        if let Some(value) = this {
            visit.part(value);
        }
    }

    #[inline(always)]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        if !T::__FORM.pointer {
            out[0] = this.is_some().into();
        }
        match this {
            Some(some) => T::__pack(some, &mut out[value::<T>()], cx),
            None if T::__FORM.pointer => out.fill(0),
            None => {}
        }
    }

    #[inline]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, placeholder: bool) {
        let flag = if T::__FORM.pointer {
            u8::from(pointer(bytes) != 0)
        } else {
            bytes[0]
        };
        let some = &bytes[value::<T>()];
        match (flag, &mut *this) {
            (0, None) => {}
            (0, Some(_)) => replace(this, None, placeholder),
            (1, Some(value)) => T::__unpack(value, some, cx, placeholder),
            // A blank may allocate, and only valid bytes bound how often.
            (1, None) if cx.failed() => {}
            (1, None) => T::__unpack(this.insert(T::__placeholder()), some, cx, true),
            _ => cx.reject(no_variant(&bytes[..1], std::any::type_name::<Self>())),
        }
    }

    #[inline]
    fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
        match this.take_if(|_| queue.depth() >= MAX_DEPTH) {
            Some(value) => queue.keep_value(value),
            None => Self::__parts_mut(this, queue),
        }
    }
}

// SAFETY: the value holds no pointer.
unsafe impl<T: Value> Value for Option<T> {}

// SAFETY: this is the by-value impl.
unsafe impl<T: Value> Parameter for Option<T> {
    crate::__by_value!();
}
