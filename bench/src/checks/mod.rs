//! What the checks cost: each kernel as it is, and compiled with `Source::unchecked`.

mod atlas;
mod sparse;

use anyhow::{Result, ensure};
use nestra::{Kernel, Parameters, Source};

use crate::Bench;
use crate::timing::{middle, once};

const TABLE: &str = "Kernels with and without checks, in ms";

pub fn run(bench: &mut Bench) -> Result<()> {
    atlas::run(bench)?;
    sparse::run(bench)
}

/// The kernel `name`, without checks and with them.
fn both<P: Parameters>(bench: &Bench, source: &Source, name: &str) -> Result<[Kernel<P>; 2]> {
    let compile = |source| bench.device.kernel(source, name);
    Ok([
        compile(source.clone().unchecked())?,
        compile(source.clone())?,
    ])
}

/// Times `launch` with the two in turn, each on its own output. The outputs must end up alike.
fn compare<P, T>(
    bench: &mut Bench,
    row: &str,
    kernels: &[Kernel<P>; 2],
    blank: &T,
    launch: impl Fn(&Kernel<P>, &mut nestra::OnDevice<T>) -> nestra::Result<()>,
) -> Result<()>
where
    T: nestra::Nested + PartialEq,
{
    // Several in a row, so that the wait is a small part of the time.
    const LAUNCHES: u32 = 4;

    let mut outputs = [bench.device.upload(blank)?, bench.device.upload(blank)?];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..=bench.options.runs {
        for ((kernel, output), times) in kernels.iter().zip(&mut outputs).zip(&mut times) {
            times.push(once(|| {
                (0..LAUNCHES).try_for_each(|_| launch(kernel, output))?;
                Ok(bench.device.synchronize()?)
            })?);
        }
    }
    let [unchecked, checked] = [outputs[0].download()?, outputs[1].download()?];
    ensure!(
        unchecked == checked,
        "the checks changed the result of {row}"
    );
    ensure!(checked != *blank, "{row} wrote nothing");
    let [unchecked, checked] = times.map(|all| middle(all[1..].into()) / f64::from(LAUNCHES));
    let figures = [
        ("unchecked", unchecked),
        ("checked", checked),
        ("ratio", checked / unchecked),
    ];
    bench.report.add(TABLE, row, &figures);
    Ok(())
}
