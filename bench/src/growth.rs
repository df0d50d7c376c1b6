//! How an upload's time and host memory grow with its size.

use anyhow::{Result, ensure};
use nestra::Device;

use crate::Bench;
use crate::memory::{MIB, extra_host_mib};
use crate::timing::median;
use crate::transfer::workloads::rows;

pub fn run(bench: &mut Bench) -> Result<()> {
    let [many, long] = [20, 18].map(|log2| 1usize << (log2 - bench.options.shrink));
    for (name, count, len) in [
        ("table", many, 7..=7),
        ("jagged", many, 0..=64),
        ("wide", 128, long..=long),
    ] {
        let mut first = None;
        for (name, factor) in [(name.into(), 1), (format!("{name}×10"), 10)] {
            let host = rows(factor * count, len.clone());
            // A new device has pinned nothing yet, so its staging buffers count too.
            let (device, mut time) = (Device::auto()?, 0.0);
            let memory = extra_host_mib(|| {
                time = median(bench.options.runs, || Ok(device.upload(&host)?))?;
                Ok(())
            })?;
            let uploaded = device.upload(&host)?;
            ensure!(uploaded.download()? == host, "other data came back");
            let figures = [
                ("data, MiB", uploaded.bytes() as f64 / MIB),
                ("extra host memory, MiB", memory),
                ("upload, ms", time),
                ("time / first", time / *first.get_or_insert(time)),
            ];
            bench.report.add("Growth", &name, &figures);
        }
    }
    Ok(())
}
