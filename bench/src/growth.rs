//! How an upload's time and host memory grow with its size.

use std::fs;

use anyhow::{Context, Result};
use nestra::Device;

use crate::Bench;
use crate::timing::median;
use crate::transfer::workloads::rows;

const MIB: f64 = (1 << 20) as f64;

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut first = None;
    for (name, factor) in [("jagged", 1), ("jagged×10", 10)] {
        let host = rows(factor << (20 - bench.options.shrink), 0..=64);
        // A new device has pinned nothing yet, so its staging buffers count too.
        let device = Device::auto()?;
        fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak of memory")?;
        let before = peak_mib()?;
        let data = device.upload(&host)?.bytes() as f64 / MIB;
        let time = median(bench.options.runs, || Ok(device.upload(&host)?))?;
        let figures = [
            ("data, MiB", data),
            ("extra host memory, MiB", peak_mib()? - before),
            ("upload, ms", time),
            ("time / first", time / *first.get_or_insert(time)),
        ];
        bench.report.add("Growth", name, &figures);
    }
    Ok(())
}

/// The most memory that the process has had resident since the peak was reset.
fn peak_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes.context("no VmHWM")?.parse::<f64>()? / 1024.0)
}
