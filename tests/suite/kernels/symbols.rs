//! Nested values in `__constant__` and `__device__` variables.

use nestra::{Device, ErrorKind, Function, Nested, Source, Symbol};

use crate::support::{assert_fails, device, on_gpu};

#[derive(Nested)]
struct Optics {
    gain: f32,
    tubes: Vec<Vec<f32>>,
}

fn optics(gain: f32, tubes: usize) -> Optics {
    let tubes = (0..tubes).map(|i| vec![0.0, i as f32]).collect();
    Optics { gain, tubes }
}

fn compile(
    device: &Device,
    declaration: &str,
    read: &str,
) -> nestra::Result<(Symbol<Optics>, impl Fn() -> f32 + use<>)> {
    let text = "DECLARATION;
        __device__ float last(size_t) { auto& o = READ; return o.tubes.empty() ? -1 : o.gain * o.tubes[o.tubes.size() - 1][1]; }";
    let source = Source::new(text)
        .define("DECLARATION", declaration)
        .define("READ", read);
    let (symbol, last) = device.compile(
        source,
        (Symbol::named("OP"), Function::<(), f32>::named("last")),
    )?;
    // SAFETY: it only reads a row that exists.
    Ok((symbol, move || unsafe { last.call(1, ()) }.unwrap()[0]))
}

#[test]
fn kernels_read_a_value_through_any_kind_of_symbol() {
    for (declaration, read) in [
        ("__constant__ Optics OP", "OP"),
        ("__device__ Optics OP", "OP"),
        ("__constant__ Optics OP[1]", "OP[0]"),
    ] {
        let (symbol, last) = compile(&device(), declaration, read).unwrap();
        assert_eq!(last(), -1.0);
        symbol
            .set(&device().upload(&optics(2.0, 4)).unwrap())
            .unwrap();
        assert_eq!(last(), 6.0);
    }
}

#[test]
fn a_variable_that_no_symbol_names_needs_the_mark_under_nvrtc() {
    let text =
        "__constant__ nestra::Vec<int> ALL; __device__ size_t count(size_t) { return ALL.size(); }";
    let compile = |mark| device().function::<(), usize>(format!("{mark} {text}"), "count");
    // SAFETY: it only reads a length.
    let counts = unsafe { compile("NESTRA_SYMBOL").unwrap().call(1, ()) };
    assert_eq!(counts.unwrap(), [0]);
    if on_gpu() || std::env::var("NESTRA_ALSO_COMPILE").is_ok_and(|it| !it.is_empty()) {
        let cure = "name it as a `Symbol` in this `compile`, or write NESTRA_SYMBOL before";
        assert_fails(compile(""), ErrorKind::Compile, &[cure]);
    }
}

#[test]
fn a_symbol_follows_updates_and_keeps_its_value_alive() {
    let device = Device::auto().unwrap();
    let (symbol, last) = compile(&device, "__constant__ Optics OP", "OP").unwrap();
    let mut first = device.upload(&optics(1.0, 4)).unwrap();
    symbol.set(&first).unwrap();
    for (gain, tubes) in [(3.0, 4), (1.0, 90_001)] {
        first.update(&optics(gain, tubes)).unwrap();
        assert_eq!(last(), gain * (tubes - 1) as f32);
    }

    symbol
        .set(&device.upload(&optics(5.0, 2)).unwrap())
        .unwrap();
    first.update(&optics(0.0, 2)).unwrap();
    drop((first, symbol));
    assert!(device.uploaded_bytes() > 0);
    assert_eq!(last(), 5.0);
    drop(last);
    assert_eq!(device.uploaded_bytes(), 0);
}

#[test]
fn a_symbol_of_another_type_is_a_compile_error() {
    let result = compile(&device(), "__constant__ Optics OP[2]", "OP[0]");
    assert_fails(
        result,
        ErrorKind::Compile,
        &["the type of `OP` must be `Optics`"],
    );
}
