//! The emulator. Most of these kernels must behave alike on it and on a GPU.

mod atomics;
mod blocks;
mod intrinsics;
mod warps;

use nestra::{Kernel, Launch, Source};

use crate::support::device;

type IntsToInts = Kernel<(&'static Vec<i32>, &'static mut Vec<i32>)>;

/// The name and the text of a file of kernels that all take `(const Ints* in, Ints* out)`.
struct Kernels(&'static str, &'static str);

impl Kernels {
    /// What kernel `name` makes of `input` and of `len` zeros.
    fn run(&self, name: &str, launch: Launch, input: &[i32], len: usize) -> Vec<i32> {
        // Asking for every kernel lets the file's tests share one entry of the cache.
        let kernels = self.1.split("__global__ void ").skip(1);
        let names: Vec<_> = kernels.filter_map(|rest| rest.split('(').next()).collect();
        let entries: Vec<_> = names.iter().copied().map(IntsToInts::named).collect();
        let kernels = device()
            .compile(Source::named(self.0, self.1), entries)
            .unwrap();
        let kernel = &kernels[names.iter().position(|found| *found == name).unwrap()];
        let input = device().upload(&input.to_vec()).unwrap();
        let mut output = device().upload(&vec![0; len]).unwrap();
        // SAFETY: each test gives its kernel as many elements as it touches.
        unsafe { kernel.launch(launch, (&input, &mut output)) }.unwrap();
        output.download().unwrap()
    }
}

/// `count` numbers below `bound`, in no order.
fn numbers(count: usize, bound: i32) -> Vec<i32> {
    let mut state = 1u64;
    let next = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as i32 % bound
    };
    std::iter::repeat_with(next).take(count).collect()
}

/// The sum of each element and those before it.
fn running_sums(values: &[i32]) -> Vec<i32> {
    let sums = values.iter().scan(0, |sum, value| {
        *sum += value;
        Some(*sum)
    });
    sums.collect()
}
