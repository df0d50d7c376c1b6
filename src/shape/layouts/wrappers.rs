//! The wrapper types that the derive uses for a field with a layout attribute.

macro_rules! wrapper {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name<C>(pub C);

        impl<C> $name<C> {
            /// Borrows a container in this layout, to upload it without giving it up.
            #[inline(always)]
            pub fn of(container: &C) -> &Self {
                // SAFETY: `Self` is a transparent `C`.
                unsafe { &*std::ptr::from_ref(container).cast() }
            }

            /// Borrows a container in this layout, to download into it.
            #[inline(always)]
            pub fn of_mut(container: &mut C) -> &mut Self {
                // SAFETY: `Self` is a transparent `C`.
                unsafe { &mut *std::ptr::from_mut(container).cast() }
            }
        }
    };
}

wrapper! {
    /// A `Vec` of structs with one column for each field: a `nestra::Soa<T>` in a kernel.
    Soa
}

wrapper! {
    /// A `Vec<Vec<T>>` with rows of one length, or an ndarray array, as aligned rows without headers:
    /// a `nestra::Pitched<T>` in a kernel.
    Pitched
}

wrapper! {
    /// A `Vec<Vec<T>>` in which the elements of neighbouring rows alternate: a
    /// `nestra::Interleaved<T>` in a kernel.
    Interleaved
}
