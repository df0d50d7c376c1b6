//! The emulator. Most of these kernels must behave alike on it and on a GPU.

mod atomics;
mod blocks;
mod crashes;
mod gaps;
mod intrinsics;
mod warps;

use nestra::{Device, Kernel, Launch, Parameters, Source};

use crate::support::device;

/// The name and the text of a file of kernels that all have one signature.
struct Kernels(&'static str, &'static str);

impl Kernels {
    /// Compiles all the kernels, so that the file's tests share one entry of the cache.
    fn find<P: Parameters>(&self, device: &Device, name: &str) -> nestra::Result<Kernel<P>> {
        let kernels = self.1.split("__global__ void ").skip(1);
        let names: Vec<_> = kernels.filter_map(|rest| rest.split('(').next()).collect();
        let entries: Vec<_> = names.iter().copied().map(Kernel::named).collect();
        let mut kernels = device.compile(Source::named(self.0, self.1), entries)?;
        Ok(kernels.swap_remove(names.iter().position(|found| *found == name).unwrap()))
    }

    /// What the kernel `name(const Ints* in, Ints* out)` makes of `input` and of `len` zeros.
    fn run(&self, name: &str, launch: Launch, input: &[i32], len: usize) -> Vec<i32> {
        let kernel = self
            .find::<(&Vec<i32>, &mut Vec<i32>)>(&device(), name)
            .unwrap();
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
