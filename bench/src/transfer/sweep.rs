//! Uploads and downloads of `jagged` rows at every size, on few threads and on many.

use anyhow::{Result, ensure};
use nestra::Device;

use super::baselines::{Baselines, Size};
use super::workloads::{Workload, rows};
use crate::Bench;
use crate::timing::{median, once};

/// A row of `jagged` on the device, on average.
const ROW_BYTES: usize = 16 + 32 * size_of::<f32>();

/// From this size on, one run is long enough to time by itself.
const LONG_BYTES: usize = 1 << 30;

pub fn run(bench: &mut Bench) -> Result<()> {
    let device = Device::auto()?;
    let largest = (bench.options.largest_mib << 20) >> bench.options.shrink;
    for log2 in [10, 13, 16, 18, 19, 20, 21, 22, 25, 28, 31, 33] {
        if 1 << log2 <= largest {
            let unit = ["KiB", "MiB", "GiB"][log2 / 10 - 1];
            measure(
                bench,
                &device,
                &format!("{} {unit}", 1 << (log2 % 10)),
                1 << log2,
            )?;
        }
    }
    Ok(())
}

fn measure(bench: &mut Bench, device: &Device, name: &str, bytes: usize) -> Result<()> {
    let mut host = rows(bytes / ROW_BYTES, 0..=64);
    let runs = (bench.options.runs * ((1 << 24) / bytes).clamp(1, 100) as u32)
        .min((LONG_BYTES / bytes) as u32);
    let time = |call: &mut dyn FnMut() -> Result<()>| match runs {
        0 => once(call),
        _ => median(runs, call),
    };
    let mut by_hand = Baselines::new(bench.bus, Size::of(&host))?;
    let floor = time(&mut || by_hand.floor_up())?;
    let pinned = time(&mut || by_hand.pinned(&host))?;
    drop(by_hand);
    let table = "Sizes and threads, in ms";
    (bench.report).add(table, name, &[("floor up", floor), ("pinned", pinned)]);

    let (expected, mut slowest) = (checksum(&host), 0.0);
    // The first leaves the memory in the pool, so that every timed upload is warm.
    drop(device.upload(&host)?);
    for threads in [16, 4, 1] {
        device.set_thread_limit(threads)?;
        let mut last = None;
        let upload = match runs {
            0 => once(|| Ok(last.replace(device.upload(&host)?)))?,
            _ => median(runs, || Ok(device.upload(&host)?))?,
        };
        let on_device = last.map_or_else(|| device.upload(&host), Ok)?;
        host.iter_mut().step_by(61).for_each(Workload::spoil);
        ensure!(checksum(&host) != expected, "the check could not fail");
        let download = time(&mut || Ok(on_device.download_into(&mut host)?))?;
        ensure!(checksum(&host) == expected, "other data came back");
        let names = ["upload", "download_into"].map(|call| format!("{call}, {threads}"));
        (bench.report).add(table, name, &[(&names[0], upload), (&names[1], download)]);
        slowest = upload.max(slowest);
    }
    device.set_thread_limit(16)?;
    (bench.report).add(
        table,
        name,
        &[("slowest upload / pinned", slowest / pinned)],
    );
    Ok(())
}

/// Depends on every number and on the row that it is in.
fn checksum(rows: &[Vec<f32>]) -> u64 {
    let sum = |rows: &[Vec<f32>]| {
        let of_row = |row: &Vec<f32>| row.iter().map(|x| u64::from(x.to_bits())).sum();
        (rows.iter().map(of_row)).fold(0, |all: u64, row: u64| all.rotate_left(7) ^ row)
    };
    std::thread::scope(|scope| {
        let shares = rows.chunks(rows.len() / 16 + 100_000);
        let shares = Vec::from_iter(shares.map(|share| scope.spawn(move || sum(share))));
        let sums = shares
            .into_iter()
            .map(|it| it.join().expect("it does not panic"));
        sums.fold(0, |all: u64, sum| all.rotate_left(9) ^ sum)
    })
}
