//! `interleaved` and `pitched`: `x = x * a + b` over rows.

use anyhow::{Result, ensure};
use nestra::layout::{Interleaved, Pitched};
use nestra::{ConstDevicePtr, DevicePtr, Launch};

use super::{A, B, Template, Workload, time_of};
use crate::Bench;
use crate::transfer::workloads::rows;

type Rows = Vec<Vec<f32>>;

const SOURCE: &str = include_str!("rows.cu");

pub fn run(bench: &mut Bench) -> Result<()> {
    let shrink = bench.options.shrink;
    let count = |log2: u32| 1usize << (log2 - shrink);
    interleaved(bench, rows(count(22), 0..=64))?;

    let mut skewed = rows(count(22), 0..=16);
    for long in skewed.iter_mut().step_by(count(22) / 16) {
        *long = vec![1.0; 2_000_000 >> shrink];
    }
    as_interleaved("interleaved: skewed", skewed).transfers(bench)?;

    let (narrow, wide) = (rows(count(22), 7..=7), rows(count(17), 1000..=1000));
    let launch = Launch::threads(narrow.len());
    pitched(
        bench,
        "pitched: 7 columns",
        narrow,
        "thread_per_row",
        launch,
    )?;
    let launch = Launch::new(wide.len() as u32, 256);
    pitched(
        bench,
        "pitched: 1,000 columns",
        wide,
        "block_per_row",
        launch,
    )
}

fn template<'a>(names: &'a [String; 2], launch: Launch) -> Template<'a, Rows> {
    Template {
        source: SOURCE,
        names: [&names[0], &names[1]],
        launch,
        on_host: |rows| rows.iter_mut().flatten().for_each(|x| *x = *x * A + B),
    }
}

fn instances(kernel: &str, layout: &str) -> [String; 2] {
    ["Vec<nestra::Vec<float>>", layout].map(|root| format!("{kernel}<nestra::{root}>"))
}

fn as_interleaved(name: &str, host: Rows) -> Workload<'_, Rows, Interleaved<Rows>> {
    Workload {
        name,
        host,
        in_layout: Interleaved::of,
        in_layout_mut: Interleaved::of_mut,
    }
}

fn interleaved(bench: &mut Bench, host: Rows) -> Result<()> {
    let (count, launch) = (host.len(), Launch::threads(host.len()));
    let mut workload = as_interleaved("interleaved: uniform", host);
    workload.transfers(bench)?;

    let device = &bench.device;
    let word_at = device.function::<(ConstDevicePtr<usize>,), usize>(SOURCE, "word_at")?;
    let by_hand = device
        .kernel::<(DevicePtr<i8>, usize, usize, f32, f32)>(SOURCE, "interleaved_thread_per_row")?;
    let names = instances("thread_per_row", "Interleaved<float>");
    let layout = workload.kernels(bench, &template(&names, launch), |uploaded| {
        // SAFETY: the upload starts with its header.
        let heads = unsafe { word_at.call(1, (ConstDevicePtr::new(uploaded.address()),)) }?[0];
        let base = DevicePtr::new(uploaded.address());
        // SAFETY: each thread has a row of its own, and the upload outlives the launches.
        Ok(move || Ok(unsafe { by_hand.launch(launch, (base, heads, count, A, B)) }?))
    })?;

    let (padded, bytes) = padded(bench, &workload.host)?;
    let figures = [
        ("MB", bytes as f64 / 1e6),
        ("ms", padded),
        ("interleaved / this", layout / padded),
    ];
    (bench.report).add(
        "Each 32 rows padded to their longest, by hand",
        "uniform",
        &figures,
    );
    Ok(())
}

/// The time and the size of the textbook layout.
fn padded(bench: &Bench, host: &Rows) -> Result<(f64, usize)> {
    let (mut data, mut starts) = (Vec::new(), Vec::new());
    for group in host.chunks(32) {
        starts.push(data.len());
        for column in 0..group.iter().map(Vec::len).max().unwrap_or(0) {
            let cell = |row: usize| group.get(row)?.get(column).copied();
            data.extend((0..32).map(|row| cell(row).unwrap_or(f32::NAN)));
        }
    }
    let lengths = Vec::from_iter(host.iter().map(|row| row.len() as u32));
    let all = (data, starts, lengths);
    let uploaded = bench.device.upload(&all)?;
    let arguments = (
        DevicePtr::new(uploaded.part::<f32>("0[0]")?.address()),
        ConstDevicePtr::new(uploaded.part::<usize>("1[0]")?.address()),
        ConstDevicePtr::new(uploaded.part::<u32>("2[0]")?.address()),
        host.len(),
        A,
        B,
    );
    let kernel = (bench.device).kernel::<(
        DevicePtr<f32>,
        ConstDevicePtr<usize>,
        ConstDevicePtr<u32>,
        usize,
        f32,
        f32,
    )>(SOURCE, "padded_thread_per_row")?;
    // SAFETY: each thread has a row of its own.
    let launch = || Ok(unsafe { kernel.launch(Launch::threads(host.len()), arguments) }?);
    launch()?;
    let mut pairs = all.0.iter().zip(uploaded.download()?.0);
    ensure!(
        pairs.all(|(x, y)| x.is_nan() || x * A + B == y),
        "the padded rows gave other data"
    );
    Ok((time_of(bench, launch)?, uploaded.bytes()))
}

fn pitched(bench: &mut Bench, name: &str, host: Rows, kernel: &str, launch: Launch) -> Result<()> {
    let mut workload = Workload {
        name,
        host,
        in_layout: Pitched::of,
        in_layout_mut: Pitched::of_mut,
    };
    workload.transfers(bench)?;

    let by_hand = (bench.device).kernel::<(DevicePtr<f32>, usize, usize, usize, f32, f32)>(
        SOURCE,
        &format!("pitched_{kernel}"),
    )?;
    let names = instances(kernel, "Pitched<float>");
    workload.kernels(bench, &template(&names, launch), |uploaded| {
        let it = uploaded.matrix()?;
        let arguments = (it.data(), it.stride(), it.rows(), it.columns(), A, B);
        // SAFETY: each thread has elements of its own, and the upload outlives the launches.
        Ok(move || Ok(unsafe { by_hand.launch(launch, arguments) }?))
    })?;
    Ok(())
}
