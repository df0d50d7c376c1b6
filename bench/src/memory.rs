//! Measures the host memory that some work takes.

use std::fs;

use anyhow::{Context, Result};

pub const MIB: f64 = (1 << 20) as f64;

/// Runs `work`, and returns by how much it has raised the resident memory of the process at its peak.
pub fn extra_host_mib(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak of memory")?;
    let before = peak_mib()?;
    work()?;
    Ok(peak_mib()? - before)
}

/// The most memory that the process has had resident since the peak was reset.
fn peak_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes.context("no VmHWM")?.parse::<f64>()? / 1024.0)
}
