//! Types whose parts lie inside them: structs, tuples and arrays.

use crate::Parameter;
use crate::shape::types::member;
use crate::shape::walk::loops;
use crate::shape::{
    Form, HostField, Kind, Nested, Pack, Reach, TypeIx, Types, Unpack, Value, Visit, VisitMut,
};

/// The walks that go field by field. Each field is `[name Type]`.
macro_rules! record_walks {
    ($([$field:tt $of:ident])*) => {
        #[inline]
        fn __parts(_this: &Self, _visit: &mut impl $crate::shape::Visit) {
            $(_visit.part(&_this.$field);)*
        }

        #[inline]
        fn __parts_mut(_this: &mut Self, _visit: &mut impl $crate::shape::VisitMut) {
            $(_visit.part(&mut _this.$field);)*
        }

        #[inline]
        fn __pack(_this: &Self, _out: &mut [u8], _cx: &mut Pack<'_>) {
            let mut _fields = $crate::shape::Cursor::new(_out);
            $($of::__pack(&_this.$field, _fields.write($of::__FORM), _cx);)*
        }

        #[inline]
        fn __unpack<'a>(_this: &mut Self, _bytes: &'a [u8], _cx: &mut Unpack<'a>, _blank: bool) {
            let mut _fields = $crate::shape::Cursor::new(_bytes);
            $($of::__unpack(&mut _this.$field, _fields.read($of::__FORM), _cx, _blank);)*
        }
    };
}
pub(super) use record_walks;

macro_rules! splits {
    () => {};
    ($($T:ident)+) => {
        // SAFETY: it has a field, and `__columns` splits it.
        unsafe impl<$($T),+> crate::layout::Struct for ($($T,)+) {}
    };
}

macro_rules! tuple {
    ($($T:ident $index:tt)*) => {
        // SAFETY: the walks and the form come from the same list of fields.
        unsafe impl<$($T: Nested),*> Nested for ($($T,)*) {
            const __FORM: Form = Form::RECORD
                $(.field($T::__FORM, std::mem::offset_of!(Self, $index)))*
                .end::<Self>();

            fn __schema(types: &mut Types) -> TypeIx {
                types.tuple::<Self>(&[$(member::<$T>(stringify!($index))),*])
            }

            #[inline]
            #[allow(clippy::unused_unit)]
            fn __placeholder() -> Self {
                ($($T::__placeholder(),)*)
            }

            record_walks!($([$index $T])*);

            fn __columns(columns: &mut Vec<HostField>, offset: usize) {
                $($T::__columns(columns, offset + std::mem::offset_of!(Self, $index));)*
                if <[&str]>::is_empty(&[$(stringify!($index)),*]) {
                    columns.push(HostField::of::<Self>(offset));
                }
            }
        }

        splits!($($T)*);

        // SAFETY: no field holds a pointer.
        unsafe impl<$($T: Value),*> Value for ($($T,)*) {}

        // SAFETY: this is the by-value impl.
        unsafe impl<$($T: Value),*> Parameter for ($($T,)*) {
            crate::__by_value!();
        }
    };
}
crate::for_each_tuple!(tuple);

// SAFETY: arrays have no padding of their own, on the host or on the device.
unsafe impl<T: Nested, const N: usize> Nested for [T; N] {
    const __FORM: Form = T::__FORM.array(N);

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::Array(T::__schema(types), N))
    }

    #[inline]
    fn __placeholder() -> Self {
        std::array::from_fn(|_| T::__placeholder())
    }

    #[inline(always)]
    fn __prefetch(this: &Self, reach: Reach) {
        loops::prefetch_first(this, reach);
    }

    #[inline]
    fn __parts(this: &Self, visit: &mut impl Visit) {
        this.iter().for_each(|value| visit.part(value));
    }

    #[inline]
    fn __parts_mut(this: &mut Self, visit: &mut impl VisitMut) {
        this.iter_mut().for_each(|value| visit.part(value));
    }

    #[inline]
    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        if N > 0 {
            loops::pack_each(this, out, cx, |_| {});
        }
    }

    #[inline]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, placeholder: bool) {
        if N > 0 {
            loops::unpack_each(this, if placeholder { 0 } else { N }, bytes, cx, |_| {});
        }
    }
}

// SAFETY: no element holds a pointer.
unsafe impl<T: Value, const N: usize> Value for [T; N] {}

// SAFETY: this is the by-value impl.
unsafe impl<T: Value, const N: usize> Parameter for [T; N] {
    crate::__by_value!();
}
