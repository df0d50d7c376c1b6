//! Generates `include/nestra/host/abi.hpp` from the Rust side of the ABI, and compares the result
//! with the committed file. With `NESTRA_BLESS=1`, the test rewrites the file instead.
//!
//! The header is committed so that building nestra does not need cbindgen.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `src/exports.rs`, and then the `exports.rs` of each folder in `src`.
fn export_files() -> Vec<PathBuf> {
    let entries = fs::read_dir(in_crate("src")).unwrap();
    let mut files: Vec<_> = entries
        .map(|entry| entry.unwrap().path().join("exports.rs"))
        .filter(|file| file.exists())
        .collect();
    files.sort();
    files.insert(0, in_crate("src/exports.rs"));
    files
}

/// The C++ declarations of the ABI's types and functions. They leave the namespace open.
fn declarations() -> String {
    let mut builder = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(in_crate("tests/cbindgen.toml")).unwrap())
        .with_src(in_crate("src/abi.rs"));
    for file in export_files() {
        builder = builder.with_src(file);
    }
    let mut text = Vec::new();
    builder.generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

/// Rust expressions for the size, the alignment and the field offsets of each struct in `source`,
/// each paired with the C++ expression that must have the same value.
fn layout_expressions(source: &str) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for item in syn::parse_file(source).unwrap().items {
        let syn::Item::Struct(item) = item else {
            continue;
        };
        let name = &item.ident;
        pairs.push((format!("size_of::<{name}>()"), format!("sizeof({name})")));
        pairs.push((format!("align_of::<{name}>()"), format!("alignof({name})")));
        for field in item.fields.iter().filter_map(|field| field.ident.as_ref()) {
            pairs.push((
                format!("std::mem::offset_of!({name}, {field})"),
                format!("offsetof({name}, {field})"),
            ));
        }
    }
    pairs
}

/// A `static_assert` for each number in the layouts of the ABI's structs.
///
/// cbindgen computes no layouts, so this compiles `abi.rs` with a `main` that prints the assertions.
/// A new struct or field is covered without a change here.
fn layout_assertions() -> String {
    let mut program = fs::read_to_string(in_crate("src/abi.rs")).unwrap();
    let expressions = layout_expressions(&program);
    program += "fn main() {\n";
    for (rust, cpp) in expressions {
        let print = format!(r#"println!("static_assert({cpp} == {{}});", {rust});"#);
        writeln!(program, "{print}").unwrap();
    }
    program += "}\n";

    let executable = Path::new(env!("CARGO_TARGET_TMPDIR")).join("abi_layouts");
    let source = executable.with_extension("rs");
    fs::write(&source, program).unwrap();
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let flags = ["--edition=2024", "--cap-lints=allow", "-o"];
    stdout_of(Command::new(rustc).arg(source).args(flags).arg(&executable));
    stdout_of(&mut Command::new(executable))
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_committed_header_matches_the_rust_declarations() {
    let generated = format!(
        "{}\n/// The tag of MPI messages between two ranks.\ninline constexpr int mpi_tag = {:#X};\n\
         \n// The layouts as Rust computes them.\n{}\n}} // namespace nestra::detail::abi\n",
        declarations(),
        nestra_engine::packed::Ranks::TAG,
        layout_assertions(),
    );
    let header = in_crate("../include/nestra/host/abi.hpp");
    if env::var_os("NESTRA_BLESS").is_some_and(|value| value == "1") {
        fs::write(&header, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(header).unwrap() == generated,
        "abi.hpp is out of date. To rewrite it, run\n    \
         NESTRA_BLESS=1 cargo test -p nestra-cpp --test abi_header"
    );
}
