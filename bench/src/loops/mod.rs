//! The loops over ragged rows, beside a kernel on one flat array. `cpp/bench/loops.cu` has the other
//! layouts, and CUB.

use anyhow::{Result, ensure};
use fastrand::Rng;
use nestra::{DevicePtr, Kernel, Launch, Source};

use crate::Bench;
use crate::timing::{median, once};

type Rows = Vec<Vec<f32>>;

/// The factors of `x = x * a + b`. The product is exact, so a fused one gives the same.
const A: f32 = 0.5;
const B: f32 = 1.0;

pub fn run(bench: &mut Bench) -> Result<()> {
    let (count, long) = (
        1 << 22 >> bench.options.shrink,
        2_000_000 >> bench.options.shrink,
    );
    let mut random = Rng::with_seed(7);
    // The numbers are so small that a sum is exact in any order.
    let mut row = |i: usize, longest: usize, is_long: bool| {
        let length = if is_long {
            long
        } else {
            random.usize(..=longest)
        };
        (i..i + length).map(|j| (j % 7) as f32).collect()
    };
    let uniform = (0..count).map(|i| row(i, 64, false));
    measure(bench, "uniform", &uniform.collect())?;
    let skewed = (0..count).map(|i| row(i, 16, i % (count / 16) == 0));
    measure(bench, "skewed", &skewed.collect())
}

fn measure(bench: &mut Bench, name: &str, host: &Rows) -> Result<()> {
    let (device, values) = (&bench.device, host.concat());
    let source = Source::named("kernels.cu", include_str!("kernels.cu"));
    let step = Kernel::<(&mut Rows, f32, f32)>::named;
    let kernels = (
        Kernel::<(DevicePtr<f32>, usize, f32, f32)>::named("flat"),
        step("thread_per_row"),
        step("range_for"),
        step("warp_per_row"),
        step("balanced"),
        Kernel::<(&Rows, &mut Vec<f32>)>::named("sum"),
    );
    let (flat, thread_per_row, range_for, warp_per_row, balanced, sum) =
        device.compile(source, kernels)?;
    let per_row = Launch::threads(host.len());
    let stepped =
        |found: &[f32], old: &[f32]| found.iter().copied().eq(old.iter().map(|x| x * A + B));

    let array = device.upload(&values)?;
    let arguments = (
        DevicePtr::new(array.part::<f32>("[0]")?.address()),
        values.len(),
        A,
        B,
    );
    // SAFETY: each thread has an element of its own, in an upload that outlives the launches.
    let launch = || Ok(unsafe { flat.launch(Launch::threads(values.len()), arguments) }?);
    launch()?;
    ensure!(
        stepped(&array.download()?, &values),
        "`flat` gave other data"
    );
    let flat = time_of(bench, launch)?;

    let (mut rows, mut sums) = (
        device.upload(host)?,
        device.upload(&vec![-1.0; host.len()])?,
    );
    // SAFETY: each sum has one writer.
    let launch = || Ok(unsafe { sum.launch(per_row, (&rows, &mut sums)) }?);
    let sum = time_of(bench, launch)?;
    let expected = host.iter().map(|row| row.iter().sum::<f32>());
    ensure!(expected.eq(sums.download()?), "`sum` gave other data");

    let mut found = host.clone();
    let mut time_step = |kernel: Kernel<(&mut Rows, f32, f32)>, threads| {
        // SAFETY: each thread has elements of its own.
        let launch = |rows: &mut _| Ok(unsafe { kernel.launch(threads, (rows, A, B)) }?);
        rows.update(host)?;
        launch(&mut rows)?;
        rows.download_into(&mut found)?;
        let right = found.iter().zip(host).all(|(new, old)| stepped(new, old));
        ensure!(right, "a loop gave other data");
        time_of(bench, || launch(&mut rows))
    };
    let thread_per_row = time_step(thread_per_row, per_row)?;
    let range_for = time_step(range_for, per_row)?;
    let warp_per_row = time_step(warp_per_row, Launch::threads(32 * host.len()))?;
    let balanced = time_step(balanced, per_row)?;

    let figures = [
        ("flat array", flat),
        ("thread per row", thread_per_row),
        ("same, range-for", range_for),
        ("warp per row", warp_per_row),
        ("for_each_element", balanced),
        ("/ flat", balanced / flat),
        ("thread per row / it", thread_per_row / balanced),
        ("range-for / it", range_for / balanced),
        ("sum_rows", sum),
    ];
    bench.report.add("Loops over rows, in ms", name, &figures);
    Ok(())
}

/// The time of one launch. Quick ones are timed in batches, so that the wait hardly counts, and
/// slow ones once.
fn time_of(bench: &Bench, mut launch: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut batch = |count| {
        (0..count).try_for_each(|_| launch())?;
        Ok(bench.device.synchronize()?)
    };
    batch(1)?;
    match once(|| batch(1))? {
        slow @ 20.0.. => Ok(slow),
        _ => Ok(median(bench.options.runs, || batch(10))? / 10.0),
    }
}
