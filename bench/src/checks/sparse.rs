//! A sparse matrix times a vector. Every access is by index, except to the rows of `range_for`.

use anyhow::Result;
use nestra::{Launch, Nested, Source};

use super::{both, compare};
use crate::Bench;

#[derive(Nested)]
struct Entry {
    column: u32,
    value: f32,
}

type Matrix = Vec<Vec<Entry>>;

/// The mean length of a row.
const LENGTH: usize = 32;

pub fn run(bench: &mut Bench) -> Result<()> {
    let source = Source::named("sparse.cu", include_str!("sparse.cu"));
    let (rows, mut random) = (
        (1 << 20) >> bench.options.shrink,
        fastrand::Rng::with_seed(1),
    );
    let x = (0..rows).map(|_| random.f32()).collect();
    let x = bench.device.upload::<Vec<f32>>(&x)?;
    // Random columns wait for memory, which hides the checks. Those of a band are in the cache.
    for pattern in ["random", "band"] {
        let row = |i: usize| {
            let entries = (0..random.usize(LENGTH / 2..=LENGTH * 3 / 2)).map(|k| Entry {
                column: match pattern {
                    "band" => (i + 3 * k) % rows,
                    _ => random.usize(..rows),
                } as u32,
                value: random.f32(),
            });
            entries.collect()
        };
        let matrix = bench
            .device
            .upload::<Matrix>(&(0..rows).map(row).collect())?;
        for (name, threads) in [
            ("warp_per_row", 32),
            ("thread_per_row", 1),
            ("range_for", 1),
        ] {
            let kernels = both::<(&Matrix, &Vec<f32>, &mut Vec<f32>)>(bench, &source, name)?;
            let (row, blank) = (format!("{name}, {pattern}"), vec![0.0; rows]);
            // SAFETY: each row's sum has one writer, and all columns are in `x`.
            compare(bench, &row, &kernels, &blank, |kernel, y| unsafe {
                kernel.launch(Launch::threads(threads * rows), (&matrix, &x, y))
            })?;
        }
    }
    Ok(())
}
