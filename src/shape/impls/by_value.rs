//! Lets kernels take a type by value.

/// Implements `Value` and `Parameter` for a type that holds no pointer. The generic parameters come
/// first, in square brackets.
macro_rules! by_value {
    ([$($generics:tt)*] $type:ty) => {
        // SAFETY: the macro is used only for types without pointers that nestra follows.
        #[allow(unsafe_code)]
        unsafe impl<$($generics)*> $crate::Value for $type {}

        // SAFETY: this is the impl for values.
        #[allow(unsafe_code)]
        unsafe impl<$($generics)*> $crate::Parameter for $type {
            $crate::__by_value!();
        }
    };
}
pub(super) use by_value;
