//! Writes the C++ `static_assert`s which state that the bindings match NVIDIA's headers.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::Handle;

/// A type that a C function may take.
pub trait CType {
    /// Returns the type's name as `compatible.hpp` expects it. Appends to `assertions` whatever
    /// else must hold of the type, such as its layout.
    fn c_name(assertions: &mut String) -> String;
}

macro_rules! named {
    ($($type:ty: $name:literal),*) => {
        $(impl CType for $type {
            fn c_name(_: &mut String) -> String {
                $name.into()
            }
        })*
    };
}
named!(c_char: "char", c_int: "int", c_uint: "unsigned", c_void: "void");
named!(f32: "float");
named!(u8: "unsigned char", u64: "unsigned long long", usize: "size_t", Handle: "Handle");

impl<T: CType> CType for *mut T {
    fn c_name(assertions: &mut String) -> String {
        T::c_name(assertions) + "*"
    }
}

impl<T: CType> CType for *const T {
    fn c_name(assertions: &mut String) -> String {
        T::c_name(assertions) + " const*"
    }
}

/// Asserts that the header declares the function `name` with these parameter types.
pub fn function(name: &str, parameters: &[fn(&mut String) -> String]) -> String {
    // The header defines a plain name as a macro for the function's newest version, but the library
    // exports the oldest version under that name.
    let mut assertions = match name {
        // Drivers before CUDA 12.8 lack the later version, which has the same parameters.
        "cuEventElapsedTime" => String::new(),
        _ => format!("#ifdef {name}\n#error {name} has a later version\n#endif\n"),
    };
    let list: Vec<_> = parameters
        .iter()
        .map(|c_name| c_name(&mut assertions))
        .collect();
    let list = list.join(", ");
    assertions + &format!("static_assert(compatible<int({list}), decltype({name})>, \"{name}\");\n")
}

/// Appends assertions that the struct `name` has the size and alignment of `T`, and has `members`
/// at these offsets. Returns `name`.
pub fn layout<T>(name: &str, members: &[(&str, usize)], assertions: &mut String) -> String {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    *assertions +=
        &format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {align});\n");
    for (member, offset) in members {
        *assertions += &format!("static_assert(offsetof({name}, {member}) == {offset});\n");
    }
    name.into()
}
