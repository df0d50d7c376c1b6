//! Launches, and the parts of CUDA that both backends have.

use nestra::{ErrorKind, Launch, Nested};

use crate::support::{after, assert_fails, device, in_child, launched};

#[test]
fn a_grid_loop_meets_each_index_once_in_any_launch() {
    let source = "__global__ void run(nestra::Vec<unsigned>* seen) {
        for (auto i : nestra::grid(seen->size())) atomicAdd(&(*seen)[i], 1);
        for (auto i : nestra::grid(-1)) (*seen)[0] = i;
    }";
    let launches = [
        (Launch::threads(0), 0),
        (Launch::threads(1), 1),
        (Launch::threads(100_000), 1),
        (Launch::new(4, 256), 1),
        (Launch::new([3, 5, 1], [8, 4, 1]), 1),
        (Launch::new([2, 3, 4], [5, 6, 7]), 1),
    ];
    for (launch, times) in launches {
        let seen = launched(&vec![0u32; 9001], launch, source).download();
        assert!(seen.unwrap() == [times; 9001], "{launch:?}");
    }
}

#[test]
fn each_thread_knows_its_place_in_three_dimensions() {
    let source = "__global__ void run(nestra::Vec<unsigned>* out) {
        unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
        unsigned z = blockIdx.z * blockDim.z + threadIdx.z;
        (*out)[(z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x] = x | y << 8 | z << 16;
    }";
    let out = launched(
        &vec![0u32; 10 * 18 * 28],
        Launch::new([2, 3, 4], [5, 6, 7]),
        source,
    );
    let expected = (0..10 * 18 * 28).map(|i| (i % 10) | (i / 10 % 18) << 8 | (i / 180) << 16);
    assert_eq!(out.download().unwrap(), expected.collect::<Vec<u32>>());
}

#[test]
fn atomics_lose_nothing_across_blocks() {
    #[derive(Nested, Debug, Default, PartialEq)]
    struct Totals(u64, f32, f64, i32, i32, u32, u32, i32, i32);
    let source = "__global__ void run(Totals* t) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        atomicAdd(&t->_0, i); atomicAdd(&t->_1, 1.f); atomicAdd(&t->_2, 0.5);
        atomicMin(&t->_3, -i); atomicMax(&t->_4, i);
        atomicOr(&t->_5, 1u << i % 31); atomicInc(&t->_6, 999); atomicSub(&t->_7, 2);
        if (threadIdx.x == 0)
            for (int old = 0, seen; (seen = atomicCAS(&t->_8, old, old + 3)) != old;) old = seen;
    }";
    let totals = launched(&Totals::default(), Launch::new(500, 100), source).download();
    let expected = Totals(
        1_249_975_000,
        5e4,
        25e3,
        -49_999,
        49_999,
        !0 >> 1,
        0,
        -100_000,
        1500,
    );
    assert_eq!(totals.unwrap(), expected);
}

#[test]
fn math_agrees_with_rust() {
    let source = "__global__ void run(nestra::Array<double, 9>* v) {
        double x = (*v)[0];
        *v = {sqrt(x), sinf(x), pow(x, 3), atan2(x, 1.0), rsqrtf(x), floor(-x) + abs(-2) + sqrt(4.f),
              min(x, INFINITY) + max(1, 2), double(__popc(7) + __clz(1)), isnan(NAN) ? M_PI : FLT_MAX};
    }";
    let x = 0.7f64;
    let pi = std::f64::consts::PI;
    let expected = [
        x.sqrt(),
        x.sin(),
        x.powi(3),
        x.atan(),
        x.powf(-0.5),
        3.0,
        x + 2.0,
        34.0,
        pi,
    ];
    for (got, expected) in after([x; 9], source).into_iter().zip(expected) {
        assert!((got - expected).abs() < 1e-6, "{got} is not {expected}");
    }
}

#[test]
fn a_block_reduces_through_static_shared_memory() {
    let source = "__global__ void run(nestra::Vec<int>* sums) {
        __shared__ int part[1024];
        part[threadIdx.x] = threadIdx.x + blockIdx.x;
        for (int half = 512; half > 0; half /= 2) {
            __syncthreads();
            if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
        }
        int odd = __syncthreads_count(threadIdx.x % 2);
        if (threadIdx.x == 1023) (*sums)[blockIdx.x] = part[0] + odd;
    }";
    let sums = launched(&vec![0; 20], Launch::new(20, 1024), source).download();
    let expected: Vec<_> = (0..20).map(|block| 523_776 + 1024 * block + 512).collect();
    assert_eq!(sums.unwrap(), expected);
}

#[test]
fn all_dynamic_shared_arrays_are_one_buffer_that_may_exceed_48_kib() {
    let source = "
        template <class T> __device__ T* shared() { extern __shared__ unsigned char raw[]; return (T*)raw; }
        __global__ void run(nestra::Vec<int>* v) {
            extern __shared__ int stage[];
            for (size_t i = threadIdx.x; i < v->size(); i += blockDim.x) stage[i] = (*v)[i];
            __syncthreads();
            for (size_t i = threadIdx.x; i < v->size(); i += blockDim.x)
                (*v)[i] = shared<int>()[v->size() - 1 - i];
        }";
    let value: Vec<i32> = (0..15_000).collect();
    let reversed = launched(&value, Launch::new(1, 96).shared_bytes(60_000), source).download();
    assert!(reversed.unwrap().into_iter().eq((0..15_000).rev()));
}

#[test]
fn a_launch_past_the_limits_is_refused_and_the_device_lives_on() {
    let kernel = device()
        .kernel::<()>("__global__ void run() {}", "run")
        .unwrap();
    // SAFETY: the kernel does nothing.
    let launch = |launch| unsafe { kernel.launch(launch, ()) };
    for (bad, cause) in [
        (Launch::new(1, 1025), "the block [1025, 1, 1]"),
        (
            Launch::new(1, [32, 32, 2]),
            "2048 threads in a block exceed its limit of 1024",
        ),
        (Launch::new(0, 1), "the grid [0, 1, 1]"),
        (Launch::new([1, 65_536, 1], 1), "65535"),
        (Launch::threads(usize::MAX), "threads exceed the limit"),
        (
            Launch::threads(1).shared_bytes(1 << 32),
            "4294967296 bytes of shared memory",
        ),
    ] {
        assert_fails(launch(bad), ErrorKind::Launch, &["`run`", cause]);
    }
    let oversized = device().kernel::<([u8; 4097],)>("", "run");
    assert_fails(oversized, ErrorKind::Launch, &["4097 bytes", "4096"]);
    launch(Launch::threads(1)).unwrap();
    device().synchronize().unwrap();
}

#[test]
fn printf_reaches_standard_output() {
    let source =
        r#"__global__ void run(int* x) { printf("thread %d sees %d\n", threadIdx.x, *x); }"#;
    let body = || {
        assert_eq!(
            launched(&7, Launch::new(1, 2), source).download().unwrap(),
            7
        )
    };
    if let Some(output) = in_child(&[], body) {
        assert!(output.contains("thread 0 sees 7\n") && output.contains("thread 1 sees 7\n"));
    }
}

#[test]
fn a_raised_stack_limit_lets_a_kernel_recurse() {
    let source = "
        __noinline__ __device__ int down(int n) {
            volatile int frame[64];
            frame[n % 64] = n;
            return n == 0 ? 0 : down(n - 1) + frame[n % 64];
        }
        __global__ void run(int* x) { *x = down(*x); }";
    in_child(&[], || {
        assert_fails(
            device().set_stack_limit(1 << 30),
            ErrorKind::InvalidArgument,
            &["524288"],
        );
        device().set_stack_limit(48 << 10).unwrap();
        assert_eq!(after(100, source), 5050);
    });
}
