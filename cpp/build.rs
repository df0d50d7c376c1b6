//! Names the shared library as it is installed, and keeps it loaded: its threads outlive a call.
//!
//! The interface beneath the header may change with any minor version, so that is in the name.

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
