//! One batch goes up while another is computed and a third comes down.

use std::sync::mpsc::sync_channel;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use nestra::{Launch, OnDevice, Source};

use crate::Bench;
use crate::bus::{Bus, Place};
use crate::timing::{median, middle, once};
use crate::transfer::workloads::rows;

type Batch = Vec<Vec<f32>>;

/// Enough that filling and draining the pipeline is a small part of the whole.
const BATCHES: usize = 48;

pub fn pipeline(bench: &mut Bench) -> Result<()> {
    let shrink = bench.options.shrink;
    // The kernel takes this many times as long as the slower transfer.
    for (name, weight) in [
        ("even", 1.0),
        ("kernel×1.25", 1.25),
        ("kernel×1.5", 1.5),
        ("kernel×2", 2.0),
    ] {
        measure(bench, name, rows(1 << (16 - shrink), 0..=512), weight)?;
    }
    Ok(())
}

/// One copy of `bytes` up and one down, at the same time.
fn floor_both_ways(bench: &Bench, bytes: usize) -> Result<f64> {
    let (up, down) = (bench.bus, Bus::of(&bench.device)?);
    let (mut to, from) = (
        up.allocate(Place::Device, bytes)?,
        down.allocate(Place::Device, bytes)?,
    );
    let mut pinned = up.allocate(Place::Pinned, 2 * bytes)?;
    let (out, back) = pinned.bytes().split_at_mut(bytes);
    median(bench.options.runs, || {
        to.write_while_reading(out, &from, back)
    })
}

fn measure(bench: &mut Bench, name: &str, input: Batch, weight: f64) -> Result<()> {
    let (device, runs) = (&bench.device, bench.options.runs);
    let churn = device.kernel::<(&mut Batch, u32)>(
        Source::named("churn.cu", include_str!("churn.cu")),
        "churn",
    )?;
    let (stream, launch) = (
        device.stream()?,
        Launch::new(input.len().min(8192) as u32, 64),
    );
    // SAFETY: each number has one thread.
    let compute = |batch: &mut OnDevice<Batch>, rounds| unsafe {
        churn.launch_on(&stream, launch, (batch, rounds))
    };

    let (mut alone, mut output) = (device.upload(&input)?, input.clone());
    let upload = median(runs, || Ok(device.upload(&input)?))?;
    let download = median(runs, || Ok(alone.download_into(&mut output)?))?;
    let both_ways = floor_both_ways(bench, alone.bytes())?;
    let mut kernel_time = |rounds| {
        median(runs.min(5), || {
            Ok(compute(&mut alone, rounds).and_then(|()| stream.synchronize())?)
        })
    };
    let mut rounds = 64;
    for _ in 0..3 {
        rounds = (f64::from(rounds) * weight * upload.max(download) / kernel_time(rounds)?).ceil()
            as u32;
    }
    let kernel = kernel_time(rounds)?;

    let mut all_batches = || {
        let (sender, launched) = sync_channel(2);
        thread::scope(|scope| {
            let feed = scope.spawn(|| {
                let sender = sender;
                (0..BATCHES).try_for_each(|_| {
                    let mut batch = device.upload(&input)?;
                    compute(&mut batch, rounds)?;
                    sender.send(batch).map_err(|_| anyhow!("a download failed"))
                })
            });
            let drained = launched
                .into_iter()
                .try_for_each(|batch| batch.download_into(&mut output));
            let fed = feed.join().expect("it does not panic");
            drained.map_err(Into::into).and(fed)
        })
    };
    let times = (0..runs.min(5))
        .map(|_| once(&mut all_batches))
        .collect::<Result<_>>()?;
    let each = middle(times) / BATCHES as f64;

    let expected = |x: &f32| {
        (0..rounds).fold(x.to_bits(), |state, _| {
            (state ^ state >> 7).wrapping_mul(2654435761)
        }) >> 8
    };
    let mut samples = input
        .iter()
        .zip(&output)
        .step_by(61)
        .flat_map(|(before, after)| before.iter().zip(after));
    ensure!(
        samples.all(|(before, after)| expected(before) as f32 == *after),
        "the pipeline gave other data"
    );
    let figures = [
        ("upload", upload),
        ("kernel", kernel),
        ("download_into", download),
        ("floor both ways", both_ways),
        ("pipeline", each),
        (
            "pipeline / slowest",
            each / upload.max(kernel).max(download),
        ),
    ];
    bench.report.add("Pipeline, in ms a batch", name, &figures);
    Ok(())
}
