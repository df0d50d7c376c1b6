//! Declares what nestra uses of NVIDIA's headers. A test compares all that is declared here with
//! the headers themselves.

#[cfg(test)]
pub(super) mod check;

/// Declares a table of C functions that all return an `int`, and a way to fill it.
macro_rules! bind {
    ($(#[$doc:meta])* $vis:vis struct $table:ident { $($name:ident($($type:ty),*);)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case, missing_docs)]
        $vis struct $table {
            $(pub $name: unsafe extern "C" fn($($type),*) -> std::ffi::c_int,)*
        }

        impl $table {
            /// The library stays loaded for good, since the table's pointers lead into it.
            fn bind(library: libloading::Library) -> Result<Self, libloading::Error> {
                let library = std::mem::ManuallyDrop::new(library);
                Ok(Self {
                    // SAFETY: the signature is the one in NVIDIA's header.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }?,)*
                })
            }

            #[cfg(test)]
            pub(super) fn claims() -> String {
                use super::declare::check::{CType, function};
                [$(function(stringify!($name), &[$(<$type>::spell),*])),*].concat()
            }
        }
    };
}

/// Declares constants, each followed by its name in the header.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal, $theirs:ident;)*) => {
        $(pub(super) const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, i64)] = &[$((stringify!($theirs), $name as i64)),*];
    };
}

/// Says which struct of the header a type stands for, and which members its fields do.
macro_rules! mirror {
    ($type:ty, $theirs:literal { $($($field:ident).+: $member:literal),* }) => {
        #[cfg(test)]
        impl super::declare::check::CType for $type {
            fn spell(claims: &mut String) -> String {
                let members = [$(($member, std::mem::offset_of!(Self, $($field).+))),*];
                super::declare::check::layout::<Self>($theirs, &members, claims)
            }
        }
    };
}

pub(super) use {bind, constants, mirror};
