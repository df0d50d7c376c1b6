//! The first upload of a process, which also pins staging buffers and starts the threads. Each sample is
//! a process of its own, whose CUDA context exists before the clock starts.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nestra::{Device, Nested};

use super::workloads::rows;
use crate::Bench;
use crate::memory::extra_host_mib;
use crate::timing::{median, middle, once};

const COLUMNS: [&str; 4] = ["opening", "first upload", "warm", "extra host memory, MiB"];

/// The most processes for one row of the table. Each takes about a second.
const SAMPLES: u32 = 3;

pub fn run(bench: &mut Bench) -> Result<()> {
    let jagged = 1usize << (20 - bench.options.shrink);
    let mut previous = f64::NAN;
    for (name, count) in [
        ("64 bytes", 0),
        ("jagged", jagged),
        ("jagged×10", 10 * jagged),
    ] {
        let samples = (0..bench.options.runs.min(SAMPLES)).map(|_| in_new_process(count));
        let samples = samples.collect::<Result<Vec<_>>>()?;
        let figures: [f64; 4] =
            std::array::from_fn(|at| middle(samples.iter().map(|it| it[at]).collect()));
        let [_, first, warm, _] = figures;
        let table = "The first upload of a process, in ms";
        (bench.report).add(
            table,
            name,
            &Vec::from_iter(COLUMNS.into_iter().zip(figures)),
        );
        let growth = if count > jagged {
            first / previous
        } else {
            f64::NAN
        };
        (bench.report).add(
            table,
            name,
            &[("first − warm", first - warm), ("time at ×10", growth)],
        );
        previous = first;
    }
    Ok(())
}

fn in_new_process(count: usize) -> Result<[f64; 4]> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args(["--cold-rows", &count.to_string()]).output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).context("a sample printed no figures")
}

/// Prints the [`COLUMNS`] for `count` rows like `jagged`, or for 64 bytes if `count` is 0.
pub fn sample(count: usize) -> Result<()> {
    let figures = match count {
        0 => measure(&Vec::from_iter(0..64u8))?,
        _ => measure(&rows(count, 0..=64))?,
    };
    println!("{}", serde_json::to_string(&figures)?);
    Ok(())
}

fn measure(host: &(impl Nested + PartialEq)) -> Result<[f64; 4]> {
    // This device only creates the context, which is never destroyed.
    let _context = Device::auto()?;
    let (mut device, mut uploaded, mut first) = (None, None, 0.0);
    let opening = once(|| Ok(device.replace(Device::auto()?)))?;
    let device = device.context("no device")?;
    let memory = extra_host_mib(|| {
        first = once(|| Ok(uploaded.replace(device.upload(host)?)))?;
        Ok(())
    })?;
    ensure!(
        uploaded.context("no upload")?.download()? == *host,
        "other data came back"
    );
    Ok([
        opening,
        first,
        median(7, || Ok(device.upload(host)?))?,
        memory,
    ])
}
