//! Uploads and downloads of each workload.

mod baselines;
pub mod cold;
pub mod sweep;
pub mod workloads;

use anyhow::{Result, ensure};
use nestra::Device;

use self::baselines::{Baselines, Size};
use self::workloads::{Workload, groups, records, rows, shuffled};
use crate::chart::Chart;
use crate::timing::{median, once};
use crate::{Bench, Case};

pub fn run(bench: &mut Bench, case: Case, name: &str) -> Result<()> {
    let count = |log2: u32| 1usize << (log2 - bench.options.shrink);
    match case {
        Case::Tiny => measure(bench, name, rows(10, 2..=2)),
        Case::Table => measure(bench, name, rows(count(20), 7..=7)),
        Case::Jagged => measure(bench, name, rows(count(20), 0..=64)),
        Case::Shuffled => measure(bench, name, shuffled(rows(count(20), 0..=64))),
        Case::Large => measure(bench, name, rows(count(23), 0..=48)),
        Case::Wide => measure(bench, name, rows(1024, count(18)..=count(18))),
        Case::Structs => measure(bench, name, records(count(20))),
        Case::Deep => measure(bench, name, groups(count(16))),
        _ => unreachable!("{name} is no transfer"),
    }
}

fn measure(bench: &mut Bench, name: &str, mut host: impl Workload) -> Result<()> {
    let (device, size) = (&bench.device, Size::of(&host));
    // Microseconds need more samples to settle, and the slow baselines fewer.
    let runs = bench.options.runs * if size.floor_bytes() < 1 << 20 { 100 } else { 1 };
    let few = runs.div_ceil(5);
    let mut by_hand = Baselines::new(bench.bus, size)?;

    // A new device has no staging buffers and no cached allocations.
    let new = Device::auto()?;
    let cold = once(|| Ok(new.upload(&host)?))?;
    drop(new);
    let floor_up = median(runs, || by_hand.floor_up())?;
    let upload = median(runs, || Ok(device.upload(&host)?))?;
    let on_device = device.upload(&host)?;
    // Checked before anything has overwritten the host value.
    let fresh = on_device.download()?;
    ensure!(fresh == host, "`download` gave other data");
    let floor_down = median(runs, || by_hand.floor_down())?;
    let download_into = median(runs, || Ok(on_device.download_into(&mut host)?))?;
    let download = median(few, || Ok(on_device.download()?))?;
    let pageable = median(few, || by_hand.pageable(&host))?;
    let pinned = median(few, || by_hand.pinned(&host))?;
    let per_row = match size.rows <= bench.options.per_row_limit {
        true => baselines::per_row(bench.bus, &host)?,
        false => f64::NAN,
    };

    host.spoil();
    ensure!(fresh != host, "the check of `download_into` could not fail");
    on_device.download_into(&mut host)?;
    ensure!(fresh == host, "`download_into` gave other data");

    let times = [
        ("floor up", floor_up),
        ("upload", upload),
        ("first upload", cold),
        ("per row", per_row),
        ("pageable", pageable),
        ("pinned", pinned),
        ("floor down", floor_down),
        ("download_into", download_into),
        ("download", download),
    ];
    bench.report.add("Transfers, in ms", name, &times);
    let ratios = [
        ("upload / floor", upload / floor_up),
        ("download_into / floor", download_into / floor_down),
        ("pinned / upload", pinned / upload),
    ];
    let chart = Chart {
        name: "transfers",
        table: "Transfers, as ratios",
        columns: &["upload / floor", "download_into / floor"],
    };
    bench.report.add(chart.table, name, &ratios);
    chart.draw(bench)
}
