//! The device heap. Each test has a device of its own, since it counts or limits what is there.

mod allocator;
mod containers;
mod failures;
mod gathering;
mod growth;
mod ownership;

use nestra::{Device, Launch, Nested, OnDevice, Source};

const MIB: usize = 1 << 20;

fn fresh() -> Device {
    Device::auto().unwrap()
}

/// Launches `__global__ void run(T*)` from `source` on `value`, in `threads` threads.
#[track_caller]
fn run<T: Nested>(
    device: &Device,
    value: &mut OnDevice<T>,
    threads: usize,
    source: impl Into<Source>,
) {
    let kernel = device.kernel::<(&mut T,)>(source, "run").unwrap();
    let launch = match threads {
        1 => Launch::new(1, 1),
        _ => Launch::threads(threads),
    };
    // SAFETY: the tests' kernels stay inside their arguments and their blocks.
    unsafe { kernel.launch(launch, (value,)) }.unwrap();
}

/// The results of `__device__ R f(size_t)` from `source`.
#[track_caller]
fn call<R: Nested>(
    device: &Device,
    count: usize,
    source: impl Into<Source>,
) -> nestra::Result<Vec<R>> {
    let function = device.function::<(), R>(source, "f").unwrap();
    // SAFETY: the tests' functions stay inside their blocks.
    unsafe { function.call(count, ()) }
}

#[track_caller]
fn live(device: &Device) -> usize {
    device.heap_live_bytes().unwrap()
}
