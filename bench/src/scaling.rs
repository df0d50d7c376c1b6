//! Whether the cost of a call follows the value at hand, and not all that is alive on the device.
//! Each ratio would be 1 if other values cost nothing.

use anyhow::{Result, ensure};
use nestra::{Device, Launch, OnDevice};

use crate::Bench;
use crate::timing::{median, middle, once};

type Rows = Vec<Vec<u8>>;

const GROW: &str =
    "__global__ void grow(nestra::Vec<nestra::Vec<unsigned char>>* rows, size_t bytes) {
    for (auto i : nestra::grid(rows->size())) {
        (*rows)[i].reserve(bytes);
        (*rows)[i].push_back(1);
    }
}";

pub fn run(bench: &mut Bench) -> Result<()> {
    let handles = (16_384 >> bench.options.shrink).max(16);
    let uploads = [
        upload_among_holes(handles)?,
        upload_among_holes(4 * handles)?,
    ];
    let [downloads, drops] = beside_a_large_heap(bench)?;
    for (name, [few, many]) in [
        ("upload", uploads),
        ("download", downloads),
        ("drop", drops),
    ] {
        let figures = [
            ("little else alive, µs", 1e3 * few),
            ("much else alive, µs", 1e3 * many),
            ("ratio", many / few),
        ];
        bench.report.add("One small value", name, &figures);
    }
    Ok(())
}

/// Drops every second of many small uploads, and returns the mean time of a larger upload, which fits
/// in none of the holes.
fn upload_among_holes(handles: usize) -> Result<f64> {
    let device = Device::auto()?;
    let small = (0..handles).map(|_| device.upload(&vec![0u8; 10]));
    let small = small.collect::<Result<Vec<_>, _>>()?;
    let _kept = Vec::from_iter(small.into_iter().step_by(2));
    let (larger, count) = (vec![0u8; 1200], handles / 2);
    let uploads = || (0..count).map(|_| Ok(device.upload(&larger)?));
    Ok(once(|| uploads().collect::<Result<Vec<_>>>())? / count as f64)
}

/// Times the download and the drop of one byte on the heap, before and after another value has taken
/// 16 GiB of a GPU's heap, or 1 GiB of the emulator's.
fn beside_a_large_heap(bench: &Bench) -> Result<[[f64; 2]; 2]> {
    let (device, runs) = (Device::auto()?, bench.options.runs);
    let kernel = device.kernel::<(&mut Rows, usize)>(GROW, "grow")?;
    let grown = |rows: usize, bytes: usize| -> Result<OnDevice<Rows>> {
        let mut value = device.upload(&vec![Vec::new(); rows])?;
        // SAFETY: each thread has its own row.
        unsafe { kernel.launch(Launch::threads(rows), (&mut value, bytes)) }?;
        device.synchronize()?;
        Ok(value)
    };
    let small = grown(1, 1)?;
    let times = || -> Result<[f64; 2]> {
        ensure!(small.download()? == [[1]], "the download gave other data");
        let drops = (0..runs).map(|_| {
            let value = grown(1, 1)?;
            once(|| {
                drop(value);
                Ok(device.synchronize()?)
            })
        });
        let drops = drops.collect::<Result<_>>()?;
        Ok([median(runs, || Ok(small.download()?))?, middle(drops)])
    };
    let before = times()?;
    let row_bytes = device.cuda_ordinal().map_or(1 << 20, |_| 16 << 20);
    let _large = grown(1024, row_bytes >> bench.options.shrink)?;
    let after = times()?;
    Ok([0, 1].map(|step| [before[step], after[step]]))
}
