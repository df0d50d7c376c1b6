//! Types whose parts lie inside them: structs, tuples and arrays.

use nestra_schema::{Kind, TypeIx};

use super::by_value::by_value;
use crate::shape::context::member;
use crate::shape::nested::placeholder;
use crate::shape::walk::loops;
use crate::shape::{
    Form, Internal, Nested, Pack, Prefetch, Types, Unpack, Value, Visit, VisitColumns, VisitMut,
};

/// The walks that go field by field. Each field is `[name Type]`.
macro_rules! record_walks {
    ($([$field:tt $of:ident])*) => {
        #[inline]
        fn __parts<'v>(_this: &'v Self, _visit: &mut impl $crate::shape::Visit<'v>) {
            $(_visit.part(&_this.$field);)*
        }

        #[inline]
        fn __parts_mut<'v>(_this: &'v mut Self, _visit: &mut impl $crate::shape::VisitMut<'v>) {
            $(_visit.part(&mut _this.$field);)*
        }

        #[inline]
        fn __pack<'v>(_this: &'v Self, _out: &mut [u8], _cx: &mut Pack<'_, 'v>) {
            let mut _fields = $crate::shape::Cursor::new(_out);
            $($of::__pack(&_this.$field, _fields.write($of::__FORM), _cx);)*
        }

        #[inline]
        fn __unpack<'a, 'v>(_this: &'v mut Self, _bytes: &'a [u8], _cx: &mut Unpack<'a, 'v>, _is_placeholder: bool) {
            let mut _fields = $crate::shape::Cursor::new(_bytes);
            $($of::__unpack(&mut _this.$field, _fields.read($of::__FORM), _cx, _is_placeholder);)*
        }
    };
}
pub(super) use record_walks;

macro_rules! splits {
    () => {};
    ($($T:ident)+) => {
        // SAFETY: the tuple has a field, and `__columns` splits it.
        #[allow(unsafe_code)]
        unsafe impl<$($T),+> crate::shape::layouts::Struct for ($($T,)+) {}
    };
}

macro_rules! tuple {
    ($($T:ident $index:tt)*) => {
        // SAFETY: the walks and the form come from the same list of fields.
        #[allow(unsafe_code)]
        unsafe impl<$($T: Nested),*> Nested for ($($T,)*) {
            const __FORM: Form = Form::EMPTY_STRUCT
                $(.field($T::__FORM, std::mem::offset_of!(Self, $index)))*
                .end::<Self>();

            fn __schema(types: &mut Types) -> TypeIx {
                types.tuple::<Self>(&[$(member::<$T>(stringify!($index))),*])
            }

            #[inline]
            #[allow(clippy::unused_unit)]
            fn __placeholder(_: Internal) -> Self {
                ($(placeholder::<$T>(),)*)
            }

            record_walks!($([$index $T])*);

            fn __columns(columns: &mut impl VisitColumns, offset: usize) {
                $($T::__columns(columns, offset + std::mem::offset_of!(Self, $index));)*
                if <[&str]>::is_empty(&[$(stringify!($index)),*]) {
                    columns.column::<Self>(offset);
                }
            }
        }

        splits!($($T)*);

        by_value!([$($T: Value),*] ($($T,)*));
    };
}
crate::for_each_tuple!(tuple);

// SAFETY: arrays have no padding of their own, on the host or on the device.
#[allow(unsafe_code)]
unsafe impl<T: Nested, const N: usize> Nested for [T; N] {
    const __FORM: Form = T::__FORM.array(N);

    fn __schema(types: &mut Types) -> TypeIx {
        types.builtin::<Self>(|types| Kind::Array(T::__schema(types), N))
    }

    #[inline]
    fn __placeholder(_: Internal) -> Self {
        std::array::from_fn(|_| placeholder::<T>())
    }

    #[inline(always)]
    fn __prefetch(this: &Self, which: Prefetch) {
        loops::prefetch_first(this, which);
    }

    #[inline]
    fn __parts<'v>(this: &'v Self, visit: &mut impl Visit<'v>) {
        this.iter().for_each(|value| visit.part(value));
    }

    #[inline]
    fn __parts_mut<'v>(this: &'v mut Self, visit: &mut impl VisitMut<'v>) {
        this.iter_mut().for_each(|value| visit.part(value));
    }

    #[inline]
    fn __pack<'v>(this: &'v Self, out: &mut [u8], cx: &mut Pack<'_, 'v>) {
        if N > 0 {
            loops::pack_each(this, out, cx, |_| {});
        }
    }

    #[inline]
    fn __unpack<'a, 'v>(
        this: &'v mut Self,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, 'v>,
        is_placeholder: bool,
    ) {
        if N > 0 {
            loops::unpack_each(this, if is_placeholder { 0 } else { N }, bytes, cx, |_| {});
        }
    }
}

by_value!([T: Value, const N: usize] [T; N]);
