//! Kernels that nvcc builds ahead of time from the generated header.

use std::process::Command;

use nestra::{Entry, ErrorKind, Kernel, Launch, Nested, Symbol};

use crate::support::{assert_fails, device, on_gpu};

#[derive(Nested, Debug, PartialEq)]
enum Cell {
    Number(f32),
    Row(Vec<f32>),
}

type Scale = Kernel<(&'static mut Vec<Cell>, f32)>;

fn entry() -> Entry<Scale> {
    Kernel::named("scale")
}

/// `body` is the kernel's, for one `cell`. `kind` is `-cubin` or `-ptx`.
fn build(parameters: &str, body: &str, kind: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(
        "#include \"cells.cuh\"\n__global__ void scale({parameters}) {{ for (Cell& cell : *cells) {body} }}"
    );
    std::fs::write(
        folder.path().join("cells.cuh"),
        nestra::header(&entry()).unwrap(),
    )
    .unwrap();
    std::fs::write(folder.path().join("scale.cu"), source).unwrap();
    let architecture = if on_gpu() {
        "-arch=native"
    } else {
        "-arch=sm_90"
    };
    let mut nvcc = Command::new("nvcc");
    nvcc.args(["-std=c++17", architecture, kind, "scale.cu", "-o", "code"]);
    assert!(nvcc.current_dir(&folder).status().unwrap().success());
    std::fs::read(folder.path().join("code")).unwrap()
}

const PARAMETERS: &str = "nestra::Vec<Cell>* cells, float k";

#[test]
#[ignore = "takes nvcc"]
fn a_cubin_and_ptx_load_and_run_where_there_is_a_gpu() {
    let multiply = "if (auto* number = cell.as<Cell::Number>()) number->_0 *= k;";
    let append =
        "if (auto* row = cell.as<Cell::Row>()) row->_0.insert(0, k), nestra::sort(row->_0);";
    for (body, kind, number, row) in [
        (multiply, "-cubin", 6.0, vec![1.0]),
        (append, "-cubin", 2.0, vec![1.0, 3.0]),
        (append, "-ptx", 2.0, vec![1.0, 3.0]),
    ] {
        // SAFETY: nvcc has just written it.
        let loaded = unsafe { device().load(&build(PARAMETERS, body, kind), entry()) };
        if !on_gpu() {
            assert_fails(loaded, ErrorKind::Unavailable, &["emulator"]);
            continue;
        }
        let mut cells = device()
            .upload(&vec![Cell::Number(2.0), Cell::Row(vec![1.0])])
            .unwrap();
        // SAFETY: there is one thread.
        unsafe { loaded.unwrap().launch(Launch::new(1, 1), (&mut cells, 3.0)) }.unwrap();
        assert_eq!(
            cells.download().unwrap(),
            [Cell::Number(number), Cell::Row(row)]
        );
    }
}

#[test]
#[ignore = "takes nvcc"]
fn code_for_another_signature_is_refused() {
    let code = build("nestra::Vec<Cell>* cells, double", "(void)cell;", "-cubin");
    // SAFETY: nvcc has just written it.
    let (other, same) = unsafe {
        (
            device().load(&code, Kernel::<(&mut Vec<Cell>, f64)>::named("scale")),
            device().load(&code, entry()),
        )
    };
    assert_fails(other, ErrorKind::Compile, &["header for `scale`"]);
    if on_gpu() {
        assert_fails(
            same,
            ErrorKind::Compile,
            &["scale", "exactly those in the header"],
        );
    }
}

#[test]
fn the_header_needs_no_file_of_nestras_and_takes_only_plain_kernels() {
    let header = nestra::header(&entry()).unwrap();
    assert!(header.contains("void scale(::nestra::Vec<::nestra::types::Cell>*, float);"));
    assert!(!header.contains("#include <nestra/types") && header.contains("class Vec"));
    for name in ["scale<int>", "a(); int b"] {
        assert_fails(
            nestra::header(&Kernel::<()>::named(name)),
            ErrorKind::InvalidArgument,
            &[name],
        );
    }
    assert_fails(
        nestra::header(&Symbol::<u8>::named("K")),
        ErrorKind::InvalidArgument,
        &["only kernels"],
    );
    // SAFETY: it is refused before the driver sees it.
    assert_fails(
        unsafe { device().load(b"", entry()) },
        ErrorKind::Compile,
        &["`scale`"],
    );
}
