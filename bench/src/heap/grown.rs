//! Downloading and dropping rows that a kernel has moved to the heap, beside the same rows unmoved.

use anyhow::{Result, ensure};
use nestra::{Device, Launch, OnDevice, Source};

use crate::Bench;
use crate::memory::{MIB, extra_host_mib};
use crate::timing::{median, middle, once};
use crate::transfer::workloads::{Workload, rows};

type Rows = Vec<Vec<f32>>;

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut first = None;
    for (name, factor) in [("jagged", 1), ("jagged×10", 10)] {
        let [unmoved, download, dropping, host_mib, device_mib] =
            measure(bench, factor << (20 - bench.options.shrink))?;
        let [first_download, first_drop] = *first.get_or_insert([download, dropping]);
        let figures = [
            ("unmoved", unmoved),
            ("grown", download),
            ("grown / unmoved", download / unmoved),
            ("drop", dropping),
            ("drop / grown", dropping / download),
            ("grown / first", download / first_download),
            ("drop / first", dropping / first_drop),
            ("extra host memory, MiB", host_mib),
            ("extra device memory, MiB", device_mib),
        ];
        (bench.report).add(
            "`download_into` and drop of grown rows, in ms",
            name,
            &figures,
        );
    }
    Ok(())
}

fn measure(bench: &Bench, count: usize) -> Result<[f64; 5]> {
    let (device, runs) = (Device::auto()?, bench.options.runs);
    let source = Source::named("containers.cu", include_str!("containers.cu"));
    let lengthen = device.kernel::<(&mut Rows,)>(source, "lengthen")?;
    let grow = |host: &Rows| -> Result<OnDevice<Rows>> {
        let mut value = device.upload(host)?;
        // SAFETY: each thread has rows of its own.
        unsafe { lengthen.launch(Launch::threads(host.len()), (&mut value,)) }?;
        device.synchronize()?;
        Ok(value)
    };
    // The last owner of heap blocks frees them all in one step, which is not what is measured here.
    let _other_owner = grow(&vec![vec![]])?;
    let other_bytes = device.heap_live_bytes()?;

    let before = rows(count, 0..=63);
    let longer = |(index, row): (usize, &Vec<f32>)| [row, &[(index % 1000) as f32][..]].concat();
    let expected = Vec::from_iter(before.iter().enumerate().map(longer));
    let mut host = expected.clone();
    let (unmoved, grown) = (device.upload(&expected)?, grow(&before)?);
    let unmoved_time = median(runs, || Ok(unmoved.download_into(&mut host)?))?;

    host.spoil();
    let (free_bytes, mut download) = (bench.bus.free_bytes()?, 0.0);
    let host_mib = extra_host_mib(|| {
        download = median(runs, || Ok(grown.download_into(&mut host)?))?;
        Ok(())
    })?;
    // The allocator keeps what the downloads have used.
    let device_mib = (free_bytes - bench.bus.free_bytes()?) / MIB;
    ensure!(host == expected, "other data came back");
    drop(grown);

    let drops = (0..runs).map(|_| {
        let value = grow(&before)?;
        once(|| {
            drop(value);
            Ok(device.synchronize()?)
        })
    });
    let dropping = middle(drops.collect::<Result<_>>()?);
    ensure!(device.heap_live_bytes()? == other_bytes, "blocks were left");
    Ok([unmoved_time, download, dropping, host_mib, device_mib])
}
