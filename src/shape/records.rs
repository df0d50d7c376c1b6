//! Types whose parts lie inside them: structs, tuples and arrays.

use super::{Form, Kind, Measure, Nested, Pack, Pile, Reach, Type, Unpack, Value, runs};
use crate::Parameter;

/// The members of [`Nested`] that go field by field. Each field is `[name <Type as Nested>]`.
#[doc(hidden)]
#[macro_export]
macro_rules! __record_walks {
    ($([$field:tt $($of:tt)*])*) => {
        const __FORM: $crate::__private::Form = $crate::__private::Form::RECORD
            $(.field($($of)*::__FORM, ::core::mem::offset_of!(Self, $field)))*
            .end::<Self>();

        #[inline(always)]
        fn __prefetch(_this: &Self, _reach: $crate::__private::Reach) {
            $($($of)*::__prefetch(&_this.$field, _reach);)*
        }

        #[inline]
        fn __measure(_this: &Self, _cx: &mut $crate::__private::Measure) {
            $($($of)*::__measure(&_this.$field, _cx);)*
        }

        #[inline]
        fn __pack<'__a>(
            _this: &Self,
            _out: &'__a mut [u8],
            _cx: &mut $crate::__private::Pack<'__a>,
        ) {
            let mut _fields = $crate::__private::Cursor::new(_out);
            $($($of)*::__pack(&_this.$field, _fields.write($($of)*::__FORM), _cx);)*
        }

        #[inline]
        fn __unpack<'__a>(
            _this: &mut Self,
            _bytes: &'__a [u8],
            _cx: &mut $crate::__private::Unpack<'__a>,
        ) {
            let mut _fields = $crate::__private::Cursor::new(_bytes);
            $($($of)*::__unpack(&mut _this.$field, _fields.read($($of)*::__FORM), _cx);)*
        }

        #[inline]
        fn __shed(_this: &mut Self, _pile: &mut $crate::__private::Pile) {
            $($($of)*::__shed(&mut _this.$field, _pile);)*
        }
    };
}

macro_rules! tuple {
    ($($T:ident $index:tt)*) => {
        // SAFETY: the walks and the form come from the same list of fields.
        unsafe impl<$($T: Nested),*> Nested for ($($T,)*) {
            fn __type() -> Type {
                Type::tuple::<Self>(vec![$((stringify!($index), $T::__type)),*])
            }

            #[inline]
            #[allow(clippy::unused_unit)]
            fn __blank() -> Self {
                ($($T::__blank(),)*)
            }

            crate::__record_walks!($([$index $T])*);
        }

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

    fn __type() -> Type {
        Type::new::<Self>(Kind::Array(T::__type, N))
    }

    #[inline]
    fn __blank() -> Self {
        std::array::from_fn(|_| T::__blank())
    }

    #[inline(always)]
    fn __prefetch(this: &Self, reach: Reach) {
        runs::prefetch_first(this, reach);
    }

    #[inline]
    fn __measure(this: &Self, cx: &mut Measure) {
        runs::measure_each(this, cx);
    }

    #[inline]
    fn __pack<'a>(this: &Self, out: &'a mut [u8], cx: &mut Pack<'a>) {
        if N > 0 {
            runs::pack_each(this, out, cx, |_| {});
        }
    }

    #[inline]
    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        if N > 0 {
            runs::unpack_each(this, bytes, cx, |_| {});
        }
    }

    #[inline]
    fn __shed(this: &mut Self, pile: &mut Pile) {
        pile.each(this);
    }
}

// SAFETY: no element holds a pointer.
unsafe impl<T: Value, const N: usize> Value for [T; N] {}

// SAFETY: this is the by-value impl.
unsafe impl<T: Value, const N: usize> Parameter for [T; N] {
    crate::__by_value!();
}
