//! What it costs to grow containers in a kernel, to download them and to drop them.

use anyhow::{Result, ensure};
use nestra::{Device, Kernel, Launch, OnDevice, Source};

use crate::Bench;
use crate::timing::{middle, once};

type Rows = Vec<Vec<u32>>;

/// Launches between waits.
const BATCH: u32 = 200;

pub fn run(bench: &mut Bench) -> Result<()> {
    let (device, count) = (Device::auto()?, 1usize << 20 >> bench.options.shrink);
    let source = Source::named("containers.cu", include_str!("containers.cu"));
    let kernels = (
        Kernel::<(&mut Rows,)>::named("push"),
        Kernel::<(&mut Vec<u32>, usize)>::named("append"),
    );
    let (push, append) = device.compile(source, kernels)?;
    let all = Launch::threads(count);
    let row = |i: u32| (i..i + i % 65).collect();
    let (empty, grown): (Rows, Rows) = (vec![vec![]; count], (0..count as u32).map(row).collect());
    let mut host = grown.clone();
    let pushed = |rows: &mut OnDevice<Rows>| {
        // SAFETY: each thread has a row of its own.
        once(|| Ok(unsafe { push.launch(all, (rows,)) }.and_then(|()| device.synchronize())?))
    };
    let appended = |list: &mut OnDevice<Vec<u32>>, launch, count| {
        // SAFETY: threads may append together.
        Ok(unsafe { append.launch(launch, (list, count)) }?)
    };

    let mut runs = Vec::new();
    for _ in 0..bench.options.runs {
        let mut list = device.upload(&Vec::new())?;
        let appends = once(|| appended(&mut list, all, count).and(Ok(device.synchronize()?)))?;
        let none = |_| appended(&mut list, Launch::new(1, 1), 0);
        let launch = once(|| (0..BATCH).try_for_each(none))? * 1e3 / f64::from(BATCH);
        let mut numbers = list.download()?;
        numbers.sort_unstable();
        ensure!(numbers.into_iter().eq(0..count as u32), "appends were lost");
        drop(list);

        let [mut first, mut last] = [device.upload(&empty)?, device.upload(&empty)?];
        let (_, pushes) = (pushed(&mut first)?, pushed(&mut last)?);
        host.iter_mut().for_each(|row| row.fill(0));
        let download = once(|| Ok(last.download_into(&mut host)?))?;
        ensure!(host == grown, "the rows differ");
        let dropped = |rows| {
            once(|| {
                drop(rows);
                Ok(())
            })
        };
        let drops = [dropped(first)?, dropped(last)?];
        ensure!(device.heap_live_bytes()? == 0, "blocks were left");
        runs.push([pushes, download, drops[0], drops[1], appends, launch]);
    }
    let columns = [
        "push_back",
        "download_into",
        "drop",
        "drop of the last",
        "atomic_push_back",
        "launch, µs",
    ];
    for (index, column) in columns.into_iter().enumerate() {
        let figure = middle(runs.iter().map(|run| run[index]).collect());
        (bench.report).add("Containers, in ms", "jagged", &[(column, figure)]);
    }
    Ok(())
}
