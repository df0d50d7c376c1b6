//! Sources, their settings, and what goes wrong with them.

use std::fs;

use nestra::{ErrorKind, Kernel, Launch, Nested, Source};

use crate::support::{assert_fails, device, launched};

fn result_of(source: impl Into<Source>) -> i32 {
    launched(&0, Launch::new(1, 1), source).download().unwrap()
}

/// NVRTC writes `file(line)`, and g++ `file:line`.
#[track_caller]
fn assert_blames(source: impl Into<Source>, file: &str, line: u32) {
    let error = device().kernel::<()>(source, "run").unwrap_err();
    let message = error.to_string();
    let places = [format!("{file}({line})"), format!("{file}:{line}:")];
    assert!(
        places.iter().any(|place| message.contains(place)),
        "{message}"
    );
    assert!(
        error.kind() == ErrorKind::Compile && message.contains("oops"),
        "{message}"
    );
}

#[test]
fn a_compile_error_has_the_users_file_and_line() {
    let text = "__global__ void run() {\n\n    oops();\n}";
    assert_blames(text, "source", 3);
    assert_blames(
        Source::named("my kernel.cu", text).define("A", 1),
        "my kernel.cu",
        3,
    );
    let inline = nestra::source!(
        "__global__ void run() {
            oops();
        }"
    );
    assert_blames(inline, file!(), line!() - 3);
}

#[test]
fn a_misspelt_name_gives_a_short_error() {
    let source = "__global__ void scale(float*, int, int, int) {}";
    for name in ["scael", "other::scale"] {
        let compiled = device().kernel::<(&mut f32, i32, i32, i32)>(source, name);
        let message = compiled.err().unwrap().to_string();
        assert!(message.contains(&name[..5]), "{message}");
        assert!(message.matches(" error: ").count() <= 2, "{message}");
    }
}

#[test]
fn a_parameter_of_the_wrong_type_is_a_compile_error() {
    let compile = |parameters: &str| {
        let source = format!("__global__ void run({parameters}) {{}}");
        device().kernel::<(&mut Vec<u64>, &f32, i64)>(source, "run")
    };
    compile("nestra::Vec<size_t>*, const float*, long").unwrap();
    for (parameters, complaint) in [
        (
            "nestra::Vec<size_t>*, const float*",
            "must have 3 parameters",
        ),
        (
            "size_t*, const float*, long",
            "`nestra::Vec<unsigned long long>*`, to match `&mut Vec<u64>`",
        ),
        (
            "nestra::Vec<size_t>*, float*, long",
            "parameter 2 of `run` must be `const float*`",
        ),
        ("nestra::Vec<size_t>*, const float*, int", "parameter 3"),
        ("nestra::Vec<size_t>*, const float*, size_t", "parameter 3"),
        ("nestra::Vec<size_t>*, const float*, double", "parameter 3"),
        (
            "nestra::Vec<size_t>*, const float*, const long&",
            "parameter 3",
        ),
    ] {
        assert_fails(
            compile(parameters),
            ErrorKind::Compile,
            &[complaint, file!()],
        );
    }
}

#[test]
fn a_missing_kernel_or_a_device_function_is_a_compile_error() {
    let source = "__global__ void run() {} __device__ int helper() { return 1; }";
    assert_fails(
        device().kernel::<()>(source, "rnu"),
        ErrorKind::Compile,
        &["rnu"],
    );
    assert_fails(
        device().kernel::<()>(source, "helper"),
        ErrorKind::Compile,
        &["helper"],
    );
}

#[test]
fn one_source_gives_several_kernels_and_instances() {
    let source = r#"
        __device__ int calls;
        namespace math { template <class T, int K> __global__ void add(T* x) { *x += K; calls++; } }
        extern "C" __global__ void tally(int* x) { *x = calls; }"#;
    let entries = (
        Kernel::<(&mut f32,)>::named("math::add<float, 2>"),
        vec![
            Kernel::<(&mut i32,)>::named("::math::add<int, -5>"),
            Kernel::named("tally"),
        ],
    );
    let (floats, ints) = device().compile(source, entries).unwrap();
    let mut real = device().upload(&0.5).unwrap();
    // SAFETY: one thread.
    unsafe { floats.launch(Launch::new(1, 1), (&mut real,)) }.unwrap();
    let results = ints.iter().map(|kernel| {
        let mut whole = device().upload(&1).unwrap();
        // SAFETY: one thread.
        unsafe { kernel.launch(Launch::new(1, 1), (&mut whole,)) }.unwrap();
        whole.download().unwrap()
    });
    assert_eq!(results.collect::<Vec<_>>(), [-4, 2]);
    assert_eq!(real.download().unwrap(), 2.5);
}

#[test]
fn defines_and_declared_types_reach_the_source() {
    #[derive(Nested)]
    struct Helper {
        count: i32,
    }
    let text = "\u{feff}#include <stdint.h>\r\n#include <math.h>\r\n\
                __global__ void run(int32_t* x) { *x = sizeof(Helper) * count; } // \\";
    assert_eq!(
        result_of(
            Source::new(text)
                .declare::<Helper>()
                .define("count", "(1 + 2)")
        ),
        12
    );
}

#[test]
fn editing_an_included_header_misses_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::create_dir_all(path("more headers/sub")).unwrap();
    fs::write(
        path("main.cu"),
        "#include \"near.cuh\"\n__global__ void run(int* x) { *x = VALUE; }",
    )
    .unwrap();
    fs::write(path("near.cuh"), "#include <sub/far.cuh>\n").unwrap();
    fs::write(path("more headers/sub/far.cuh"), "#include \"value.cuh\"\n").unwrap();
    for value in [1, 2] {
        fs::write(
            path("more headers/sub/value.cuh"),
            format!("#define VALUE {value}\n"),
        )
        .unwrap();
        let source = Source::file(path("main.cu")).unwrap();
        assert_eq!(result_of(source.include_dir(path("more headers"))), value);
    }
    assert_fails(
        Source::file(path("absent.cu")),
        ErrorKind::InvalidArgument,
        &["absent.cu"],
    );
}

#[test]
fn users_strings_stay_text() {
    let text = "__global__ void run(int* x) { *x = 1; }";
    assert_eq!(result_of(Source::named("a\"\n#error no\\", text)), 1);
    let refused = |source: Source, name: &str, phrase: &str| {
        let result = device().kernel::<(&mut i32,)>(source, name);
        assert_fails(result, ErrorKind::InvalidArgument, &[phrase]);
    };
    for name in [
        "",
        "run); int x(",
        "run\n#error",
        "run<1>>",
        "run, run",
        "run/*",
        "1",
    ] {
        refused(text.into(), name, "is not a C++ name");
    }
    for value in ["1\n#error", "1 \\", "/*"] {
        refused(
            Source::new(text).define("A", value),
            "run",
            "must be one line",
        );
    }
    refused(
        Source::new(text).define("A B", 1),
        "run",
        "not an identifier",
    );
    refused(format!("{text}\n\0").into(), "run", "line 2");
}
