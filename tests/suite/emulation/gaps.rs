//! What the emulator lacks, and what it leaves undefined.

use nestra::{Device, ErrorKind};

use crate::support::{assert_fails, in_child};

/// NVRTC, too, lacks some of these headers, and must not be the one to refuse them.
const EMULATOR_ONLY: &[(&str, &str)] = &[("NESTRA_ALSO_COMPILE", "")];

fn call(prelude: &str, body: &str) -> nestra::Result<i32> {
    let source =
        format!("{prelude}\n__device__ int run(size_t i) {{ int x = i; {body}; return x; }}");
    let function = Device::emulator()?.function::<(), i32>(source, "run")?;
    // SAFETY: the emulator's kernels cannot reach this process.
    Ok(unsafe { function.call(1, ()) }?[0])
}

#[test]
fn a_missing_feature_is_a_compile_error_that_names_it() {
    let cases = [
        (
            "",
            r#"asm("mov.u32 %0, %%laneid;" : "=r"(x))"#,
            "inline PTX",
        ),
        (
            "",
            r#"asm volatile("ld.u32 %0, [%1];" : "=r"(x) : "l"(i))"#,
            "inline PTX",
        ),
        ("", r#"asm volatile("exit;")"#, "inline PTX"),
        ("", "x = tex2D<float>(i, 0, 0)", "textures"),
        ("#include <mma.h>", "", "tensor cores"),
        ("#include <cooperative_groups.h>", "", "cooperative groups"),
        ("#include <cuda_fp16.h>", "", "floats of 16 bits"),
        ("#include <cub/cub.cuh>", "", "CUDA's libraries"),
        (
            "",
            "x = __shfl_down(x, 1)",
            "warp operations without a mask",
        ),
        (
            "",
            "x = __fadd_rd(x, 1)",
            "arithmetic with directed rounding",
        ),
        ("", "x = (size_t)malloc(4)", "CUDA's own heap"),
        ("", "x = (size_t) new int", "CUDA's own heap"),
        ("", "cudaDeviceSynchronize()", "launches from kernels"),
    ];
    in_child(EMULATOR_ONLY, || {
        for (prelude, body, feature) in cases {
            let phrases = [
                &format!("the emulator lacks {feature}"),
                "#ifdef NESTRA_EMULATOR",
            ];
            assert_fails(call(prelude, body), ErrorKind::Compile, &phrases);
        }
    });
}

#[test]
fn other_errors_and_a_users_own_names_are_not_blamed_on_the_emulator() {
    in_child(EMULATOR_ONLY, || {
        let error = call("", "x = my_tex2D(x) + mallok")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("my_tex2D") && !error.contains("lacks"),
            "{error}"
        );
        let own = "__device__ int tex2D(int x) { return x + 1; }";
        assert_eq!(
            call(own, r#"asm volatile("" ::: "memory"); x = tex2D(x)"#).unwrap(),
            1
        );
    });
}

#[test]
fn what_cuda_leaves_undefined_is_not_zero() {
    for body in [
        "__shared__ volatile int unset; x = unset",
        "x = __shfl_sync(1, x, 7)",
    ] {
        assert_eq!(call("", body).unwrap() as u32, 0xcdcd_cdcd);
    }
}

#[test]
fn variables_too_large_for_a_gpu_do_not_compile() {
    in_child(EMULATOR_ONLY, || {
        let array = |kind: &str, bytes: usize| {
            call(
                "",
                &format!("{kind} volatile char a[{bytes}]; a[x] = 3; x = a[x]"),
            )
        };
        for (kind, most, limit) in [("__shared__", 49_152, "49152"), ("", 500_000, "524288")] {
            assert_eq!(array(kind, most).unwrap(), 3);
            assert_fails(array(kind, most + most / 10), ErrorKind::Compile, &[limit]);
        }
    });
}
