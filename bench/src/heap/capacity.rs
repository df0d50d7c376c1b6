//! How much of a limited heap can be used, at once and after much freeing.

use anyhow::{Result, ensure};
use nestra::{Device, Kernel, Launch, OnDevice};

use super::{Inspect, Log, NESTRA, Table, Take, source};
use crate::Bench;
use crate::timing::once;

const MIB: f64 = (1 << 20) as f64;

type Step = Kernel<(&'static mut Table, &'static mut Log, u32)>;

/// A new device with a limit.
struct LimitedHeap {
    device: Device,
    steps: [Step; 3],
    take: Take,
    inspect: Inspect,
    table: OnDevice<Table>,
    log: OnDevice<Log>,
    all: Launch,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let shrink = bench.options.shrink.min(8);
    let (limit, threads) = (2 << 30 >> shrink, 1 << 20 >> shrink);
    for (name, bytes) in [
        ("48 B", Some(48)),
        ("1000 B", Some(1000)),
        ("survivors", None),
    ] {
        let (mut heap, mut useful) = (LimitedHeap::new(limit, threads)?, 0);
        let time = once(|| {
            useful = match bytes {
                Some(bytes) => heap.exhaust(bytes)?,
                None => heap.survive()?,
            };
            Ok(())
        })?;
        let reserved = heap.device.heap_stats()?.reserved_bytes as f64;
        let figures = [
            ("limit, MiB", limit as f64 / MIB),
            ("reserved, MiB", reserved / MIB),
            ("% of that in use", 1e2 * useful as f64 / reserved),
            ("ms", time),
        ];
        bench.report.add("A limited heap", name, &figures);
    }
    Ok(())
}

impl LimitedHeap {
    fn new(limit: usize, threads: usize) -> Result<Self> {
        let device = Device::auto()?;
        device.set_heap_limit(limit)?;
        let steps = ["exhaust", "unchain", "thin"].map(Step::named);
        let entries = (steps, Take::named("take"), Inspect::named("inspect"));
        let source = source("", NESTRA, include_str!("capacity.cu"));
        let (steps, take, inspect) = device.compile(source, entries)?;
        Ok(Self {
            steps,
            take,
            inspect,
            table: device.upload(&vec![0; threads])?,
            log: device.upload(&Log::default())?,
            all: Launch::threads(threads),
            device,
        })
    }

    /// The bytes that were handed out before the first null.
    fn exhaust(&mut self, bytes: u32) -> Result<u64> {
        for step in &self.steps[..2] {
            // SAFETY: each thread has an entry and blocks of its own.
            unsafe { step.launch(self.all, (&mut self.table, &mut self.log, bytes)) }?;
        }
        ensure!(self.device.heap_live_bytes()? == 0, "blocks were lost");
        Ok(self.log.download()?.checked()?.count * u64::from(bytes))
    }

    /// The bytes that are left after 100 rounds, each of which frees 99% of what it allocated.
    fn survive(&mut self) -> Result<u64> {
        let (table, log) = (&mut self.table, &mut self.log);
        for round in 0..100 {
            // SAFETY: each thread has an entry and a block of its own.
            unsafe {
                self.take.launch(self.all, (table, 64, 64))?;
                self.inspect.launch(self.all, (table, log, 64, 64, false))?;
                self.inspect.launch(self.all, (table, log, 64, 64, true))?;
                self.steps[2].launch(self.all, (table, log, round))?;
            }
        }
        let kept = 64 * log.download()?.checked()?.count;
        let live = self.device.heap_live_bytes()? as u64;
        ensure!(live == kept, "{live} bytes are live, and {kept} were kept");
        Ok(kept)
    }
}
