//! Names the shared library as it is installed, and keeps it loaded: its threads outlive a call.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnestra.so,-z,nodelete");
}
