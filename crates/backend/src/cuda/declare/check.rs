//! Turns the declarations into `static_assert`s, and has nvcc check them against its headers.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::process::Command;

use crate::Handle;
use crate::cuda::{Driver, Nvrtc, driver};

/// A type that a C function may take.
pub trait CType {
    /// Its name in `fits.hpp`. It adds what else must hold of it to `claims`.
    fn spell(claims: &mut String) -> String;
}

macro_rules! named {
    ($($type:ty: $name:literal),*) => {
        $(impl CType for $type {
            fn spell(_: &mut String) -> String {
                $name.into()
            }
        })*
    };
}
named!(c_char: "char", c_int: "int", c_uint: "unsigned", c_void: "void");
named!(u64: "unsigned long long", usize: "size_t", Handle: "Handle");

impl<T: CType> CType for *mut T {
    fn spell(claims: &mut String) -> String {
        T::spell(claims) + "*"
    }
}

impl<T: CType> CType for *const T {
    fn spell(claims: &mut String) -> String {
        T::spell(claims) + " const*"
    }
}

pub fn function(name: &str, parameters: &[fn(&mut String) -> String]) -> String {
    // The headers map a plain name to its newest version, but the library keeps the oldest under it.
    let mut claims = format!("#ifdef {name}\n#error {name} has a later version\n#endif\n");
    let list: Vec<_> = parameters.iter().map(|spell| spell(&mut claims)).collect();
    let list = list.join(", ");
    claims + &format!("static_assert(fits<int({list}), decltype({name})>, \"{name}\");\n")
}

pub fn layout<T>(name: &str, members: &[(&str, usize)], claims: &mut String) -> String {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    *claims += &format!("static_assert(sizeof({name}) == {size} && alignof({name}) == {align});\n");
    for (member, offset) in members {
        *claims += &format!("static_assert(offsetof({name}, {member}) == {offset});\n");
    }
    name.into()
}

/// The compiler's complaints, if `claims` are false.
fn refute(claims: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let source = include_str!("fits.hpp").to_owned() + claims;
    std::fs::write(folder.path().join("claims.cpp"), source).unwrap();
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-std=c++17", "-c", "claims.cpp"]);
    let output = nvcc.current_dir(&folder).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

/// `NVCC_PREPEND_FLAGS=-I...` puts the headers of another version before the toolkit's.
#[test]
#[ignore = "takes nvcc"]
fn every_declaration_matches_nvidias_headers() {
    let constant = |(name, value): &(_, _)| format!("static_assert({name} == {value});\n");
    let constants: String = driver::CONSTANTS.iter().map(constant).collect();
    if let Some(complaints) = refute(&(Driver::claims() + &Nvrtc::claims() + &constants)) {
        panic!("{complaints}");
    }
}

#[test]
#[ignore = "takes nvcc"]
fn wrong_declarations_do_not_match_nvidias_headers() {
    let wrong = [
        ("cuInit", vec![c_int::spell as fn(&mut _) -> _]),
        ("cuCtxSynchronize", vec![Handle::spell]),
        ("cuMemFree", vec![u64::spell]),
        ("cuMemFree_v2", vec![c_uint::spell]),
        ("cuMemFreeHost", vec![<*const c_void>::spell]),
        ("cuCtxGetCurrent", vec![Handle::spell]),
        ("cuDeviceGetCount", vec![<*mut u64>::spell]),
    ];
    let claims = wrong.each_ref().map(|(name, list)| function(name, list));
    let complaints = refute(&claims.concat()).unwrap();
    for (name, _) in wrong {
        let said = [format!("failed: {name}\n"), format!("#error {name} ")];
        let is_named = said.iter().any(|said| complaints.contains(said));
        assert!(is_named, "{name} passed: {complaints}");
    }
}
