//! Each layout beside the default one, and beside a kernel on raw pointers.

mod rows;
mod structs;

use anyhow::{Result, ensure};
use nestra::{Launch, Nested, OnDevice, Source};

use crate::Bench;
use crate::chart::Chart;
use crate::timing::median;

const KERNELS: &str = "One kernel text in two layouts, in ms";

/// Launches that are timed together, so that the wait for them hardly counts.
const BATCH: u32 = 10;

/// The factors of `x = x * a + b`. The product is exact, so a fused one gives the same.
const A: f32 = 0.5;
const B: f32 = 1.0;

pub fn run(bench: &mut Bench) -> Result<()> {
    structs::run(bench)?;
    rows::run(bench)?;
    let chart = Chart {
        name: "layouts",
        table: KERNELS,
        columns: &["default", "layout", "layout, checked", "by hand"],
    };
    chart.draw(bench)
}

/// A host value, and its other layout `L`.
struct Workload<'a, D, L> {
    name: &'a str,
    host: D,
    in_layout: fn(&D) -> &L,
    in_layout_mut: fn(&mut D) -> &mut L,
}

/// A kernel template over the root, which takes `A` and `B`.
struct Template<'a, D> {
    source: &'a str,
    /// Its instances for the default layout and for the other.
    names: [&'a str; 2],
    launch: Launch,
    /// What it does.
    on_host: fn(&mut D),
}

impl<D: Nested + Clone + PartialEq, L: Nested> Workload<'_, D, L> {
    fn transfers(&mut self, bench: &mut Bench) -> Result<()> {
        let (original, runs) = (self.host.clone(), bench.options.runs);
        let (plain, plain_bytes) = there_and_back(bench, &mut self.host, runs)?;
        let (in_layout, bytes) = there_and_back(bench, (self.in_layout_mut)(&mut self.host), runs)?;
        ensure!(self.host == original, "`download_into` gave other data");
        let figures = [
            ("default MB", plain_bytes / 1e6),
            ("layout MB", bytes / 1e6),
            ("default up", plain[0]),
            ("layout up", in_layout[0]),
            (
                "ratio a byte up",
                in_layout[0] / bytes / (plain[0] / plain_bytes),
            ),
            ("default down", plain[1]),
            ("layout down", in_layout[1]),
            (
                "ratio a byte down",
                in_layout[1] / bytes / (plain[1] / plain_bytes),
            ),
        ];
        (bench.report).add("Transfers in two layouts, in ms", self.name, &figures);
        Ok(())
    }

    /// `by_hand` makes the launch of the kernel on raw pointers into an upload.
    fn kernels<H: Fn() -> Result<()>>(
        &self,
        bench: &mut Bench,
        template: &Template<'_, D>,
        by_hand: impl FnOnce(&OnDevice<L>) -> Result<H>,
    ) -> Result<f64> {
        let (mut expected, mut found) = (self.host.clone(), self.host.clone());
        (template.on_host)(&mut expected);
        ensure!(expected != found, "the check of the kernels could not fail");
        let (checked, host) = (Source::new(template.source), (self.in_layout)(&self.host));
        let unchecked = checked.clone().unchecked();

        let default = template.timed(bench, &self.host, &unchecked, 0, |result| {
            result.download_into(&mut found)?;
            Ok(found == expected)
        })?;
        let mut is_right = |result: &OnDevice<L>| {
            result.download_into((self.in_layout_mut)(&mut found))?;
            Ok(found == expected)
        };
        let layout = template.timed(bench, host, &unchecked, 1, &mut is_right)?;
        let with_checks = template.timed(bench, host, &checked, 1, &mut is_right)?;
        let uploaded = bench.device.upload(host)?;
        let launch = by_hand(&uploaded)?;
        launch()?;
        ensure!(is_right(&uploaded)?, "the kernel by hand gave other data");
        let by_hand = time_of(bench, launch)?;

        let figures = [
            ("default", default),
            ("layout", layout),
            ("layout, checked", with_checks),
            ("by hand", by_hand),
            ("default / layout", default / layout),
            ("layout / by hand", layout / by_hand),
        ];
        bench.report.add(KERNELS, self.name, &figures);
        Ok(layout)
    }
}

impl<D> Template<'_, D> {
    /// The time of one instance on `host`, once its first result `is_right`.
    fn timed<T: Nested>(
        &self,
        bench: &Bench,
        host: &T,
        source: &Source,
        instance: usize,
        is_right: impl FnOnce(&OnDevice<T>) -> Result<bool>,
    ) -> Result<f64> {
        let name = self.names[instance];
        let kernel = (bench.device).kernel::<(&mut T, f32, f32)>(source.clone(), name)?;
        let mut uploaded = bench.device.upload(host)?;
        // SAFETY: each thread has elements of its own.
        let launch = |on: &mut _| Ok(unsafe { kernel.launch(self.launch, (on, A, B)) }?);
        launch(&mut uploaded)?;
        ensure!(is_right(&uploaded)?, "`{name}` gave other data");
        time_of(bench, || launch(&mut uploaded))
    }
}

fn time_of(bench: &Bench, mut launch: impl FnMut() -> Result<()>) -> Result<f64> {
    let batch = || {
        (0..BATCH).try_for_each(|_| launch())?;
        Ok(bench.device.synchronize()?)
    };
    Ok(median(bench.options.runs, batch)? / f64::from(BATCH))
}

/// The times of `upload` and `download_into`, and the bytes that each moves.
fn there_and_back<T: Nested>(bench: &Bench, host: &mut T, runs: u32) -> Result<([f64; 2], f64)> {
    let up = median(runs, || Ok(bench.device.upload(host)?))?;
    let uploaded = bench.device.upload(host)?;
    let down = median(runs, || Ok(uploaded.download_into(host)?))?;
    Ok(([up, down], uploaded.bytes() as f64))
}
