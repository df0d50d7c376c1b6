//! What the algorithms refuse, and how they end when a thread fails.

use nestra::{ErrorKind, Kernel, Launch};

use super::with_library;
use crate::support::{assert_fails, device};

type Rows = Vec<Vec<u8>>;

#[test]
fn a_mistake_is_an_error_and_later_launches_are_right() {
    let source = with_library(
        r#"__global__ void run(nestra::Vec<nestra::Vec<unsigned char>>* rows, int mistake) {
            if (mistake == 1 && blockIdx.x == 1) return;
            if (mistake == 2 && threadIdx.x == 5) return;
            if (mistake == 3) nestra::for_each_element(*rows, [](unsigned char& x) { x = 0; });
            nestra::scan_rows(*rows, [=](int a, int b) {
                NESTRA_ASSERT(mistake != 4 || b != 2, "met {}", b);
                return mistake == 5 ? a + b : max(a, b);
            });
        }"#,
    );
    let run: Kernel<(&mut Rows, i32)> = device().kernel(source, "run").unwrap();
    let mut rows = vec![vec![1; 3]; 100];
    rows[40] = vec![1; 3000];
    rows[40][1500] = 2;
    let outcome = |mistake| {
        let mut uploaded = device().upload(&rows).unwrap();
        // SAFETY: each row has one owner at a time, or the launch fails.
        unsafe { run.launch(Launch::new(4, 32), (&mut uploaded, mistake)) }.unwrap();
        uploaded.download()
    };
    let messages = [
        "work was skipped",
        "only 31 of the block's 32",
        "use two kernels",
        "met 2",
        "does not fit in an unsigned integer of 8 bits",
    ];
    for (mistake, message) in (1..).zip(messages) {
        assert_fails(outcome(mistake), ErrorKind::Kernel, &[message]);
        assert_eq!(outcome(0).unwrap()[40][1499..1502], [1, 2, 2]);
    }
}

#[test]
fn rows_that_cannot_change_are_compile_errors() {
    let source = with_library(
        "__global__ void run(nestra::Pitched<int>* fixed, const nestra::Vec<nestra::Vec<int>>* read) {
            nestra::retain_rows(*fixed, [](int x) { return x > 0; });
            nestra::sort_rows(*read);
        }",
    );
    let refused = device()
        .kernel::<(&mut nestra::layout::Pitched<Vec<Vec<i32>>>, &Vec<Vec<i32>>)>(source, "run");
    assert_fails(
        refused,
        ErrorKind::Compile,
        &["use the default layout", "cannot be const"],
    );
}

#[test]
fn a_float_as_a_seed_is_a_compile_error() {
    let source = "#include <nestra/random.cuh>
        __global__ void run(float* time) { *time = nestra::Random(*time, 0).uniform(); }";
    let refused = device().kernel::<(&mut f32,)>(source, "run");
    assert_fails(refused, ErrorKind::Compile, &["a seed and a stream"]);
}
