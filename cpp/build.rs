//! Checks that the C++ header has the crate's version, and sets two linker options.
//!
//! The shared library gets the soname under which it is installed. The C ABI may change with any
//! minor version, so the soname includes the minor version. The library is also never unloaded,
//! because its threads outlive a call.

const HEADER: &str = include_str!("../include/nestra/nestra.hpp");
const MAJOR: &str = env!("CARGO_PKG_VERSION_MAJOR");
const MINOR: &str = env!("CARGO_PKG_VERSION_MINOR");
const PATCH: &str = env!("CARGO_PKG_VERSION_PATCH");

fn main() {
    for (part, number) in [("MAJOR", MAJOR), ("MINOR", MINOR), ("PATCH", PATCH)] {
        let line = format!("#define NESTRA_VERSION_{part} {number}\n");
        assert!(HEADER.contains(&line), "nestra.hpp must have: {line}");
    }
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnestra.so.{MAJOR}.{MINOR},-z,nodelete");
}
