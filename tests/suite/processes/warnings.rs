//! A compiler's warnings about the user's source are printed, and no others.

use std::sync::{Arc, Mutex};

use crate::support::{child, child_output, device, in_child};

const UNSET: &str = "__device__ float run(size_t i) { float sum; return sum + i; }";

fn compile(source: &str) {
    device().function::<(), f32>(source, "run").unwrap();
}

#[test]
fn a_warning_is_printed_whether_or_not_the_kernel_is_cached() {
    if std::env::var_os("NESTRA_TEST_CHILD").is_some() {
        return compile(UNSET);
    }
    let cache = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let output = child_output(&mut child(&[(
            "NESTRA_CACHE_DIR",
            cache.path().to_str().unwrap(),
        )]));
        let has = |text| output.contains(text);
        assert!(
            has("nestra: the compiler warns about the source given at") && has("sum"),
            "{output}"
        );
    }
}

#[test]
fn an_unset_accumulator_is_named_on_every_backend() {
    let source = "__device__ float run(size_t i) {
        float sum;
        for (size_t k = 0; k < i; k++) sum += k;
        return sum;
    }";
    let output = in_child(&[], || compile(source));
    assert!(output.is_none_or(|output| output.contains("'sum'")));
}

#[test]
fn a_tracing_subscriber_gets_the_warning_instead() {
    struct Log(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let output = in_child(&[], || {
        let text = Arc::new(Mutex::default());
        let shared = text.clone();
        (tracing_subscriber::fmt().with_writer(move || Log(shared.clone()))).init();
        compile(UNSET);
        assert!(String::from_utf8_lossy(&text.lock().unwrap()).contains("sum"));
    });
    assert!(!output.unwrap_or_default().contains("warns about"));
}

#[test]
fn a_member_whose_type_is_deprecated_causes_no_warning() {
    #[derive(nestra::Nested)]
    struct Body {
        state: nestra::vector::Double4,
    }

    // CUDA 13 deprecates `double4`, which only the generated definition of `Body` names.
    let source = "__global__ void run(Body* body) { body->state.x = 1; }";
    let output = in_child(&[], || {
        device().kernel::<(&mut Body,)>(source, "run").unwrap();
    });
    let output = output.unwrap_or_default();
    assert!(!output.contains("warns about"), "{output}");
}

#[test]
fn an_ordinary_kernel_compiles_without_a_word() {
    let source = r#"
        static __device__ int twice(int x) { return 2 * x; }
        __device__ float run(size_t i) {
            __shared__ float tile[32];
            nestra::Vec<float> values;
            values.resize(4, 1.0f);
            float sum = 0;
            #pragma unroll
            for (int k = 0; k < values.size(); k++) sum += values[k] * twice(k);
            tile[threadIdx.x % 32] = sum;
            __syncthreads();
            if (i > 0 && sum > 1 || i == 7) sum += tile[0];
            return sum;
        }"#;
    let output = in_child(&[], || compile(source)).unwrap_or_default();
    assert!(!output.contains("warns about"), "{output}");
}
