//! In-kernel `malloc` and `free`: nestra's, CUDA's, and a bump pointer as the floor.

pub mod capacity;
pub mod containers;
pub mod grown;

use anyhow::{Context, Result, ensure};
use nestra::{Device, Kernel, Launch, Nested, Source};
use nestra_backend::cuda;

use crate::Bench;
use crate::bus::Bus;
use crate::timing::middle;

type Table = Vec<u64>;
type Take = Kernel<(&'static mut Table, u32, u32)>;
type Inspect = Kernel<(&'static mut Table, &'static mut Log, u32, u32, bool)>;

/// What kernels tell the host.
#[derive(Nested, Default)]
struct Log {
    stamps: [u64; 4],
    errors: u64,
    count: u64,
}

impl Log {
    fn checked(self) -> Result<Self> {
        ensure!(
            self.errors == 0,
            "blocks were null or damaged: {}",
            self.errors
        );
        Ok(self)
    }
}

/// What `ALLOCATE` and `RELEASE` stand for.
type Allocator = [&'static str; 2];
const NESTRA: Allocator = ["nestra::malloc", "nestra::free"];
const FLOOR: Allocator = ["bump", "(void)"];
const CUDA: Allocator = ["malloc", "free"];

/// The size of CUDA's heap and of the floor's arena.
const FIXED_BYTES: usize = 8 << 30;
const LIMIT_MALLOC_HEAP_SIZE: i32 = 2;

#[derive(Clone, Copy)]
enum Workload {
    /// One kernel allocates between these sizes, and another frees.
    Blocks(u32, u32),
    Churn {
        uncached: bool,
    },
    Matrices,
}

const WORKLOADS: [(&str, Workload); 7] = [
    ("small", Workload::Blocks(16, 16)),
    ("medium", Workload::Blocks(256, 256)),
    ("page", Workload::Blocks(4096, 4096)),
    ("mixed", Workload::Blocks(16, 4096)),
    ("churn", Workload::Churn { uncached: false }),
    ("matrices", Workload::Matrices),
    ("churn, L2", Workload::Churn { uncached: true }),
];

fn source(before: &str, [allocate, release]: Allocator, after: &str) -> Source {
    let text = [before, include_str!("workloads.cu"), after].concat();
    (Source::named("workloads.cu", text).define("ALLOCATE", allocate)).define("RELEASE", release)
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let (runs, shrink) = (bench.options.runs, bench.options.shrink.min(7));
    let with_cuda = match bench.bus {
        Bus::Cuda(d, _) if !bench.options.no_cuda_malloc => {
            // SAFETY: takes no pointers.
            unsafe {
                cuda!(
                    d,
                    cuCtxSetLimit(LIMIT_MALLOC_HEAP_SIZE, FIXED_BYTES >> shrink)
                )
            }?;
            true
        }
        _ => false,
    };
    for (name, workload) in WORKLOADS {
        let times = |device: &Device, allocator: Allocator, runs| {
            times(device, allocator, workload, shrink, runs)
                .with_context(|| format!("in `{name}`, with `{}`", allocator[0]))
        };
        let device = Device::auto()?;
        let mut ours = times(&device, NESTRA, 3 + runs)?;
        let stats = device.heap_stats()?;
        ensure!(stats.live_bytes == 0, "`{name}` left blocks");
        let floor = times(&Device::auto()?, FLOOR, 3 + runs)?.split_off(3);
        let (warm, floor) = (middle(ours.split_off(3)), middle(floor));
        // It takes seconds, and is no faster the second time.
        let theirs = match with_cuda {
            true => times(&device, CUDA, 1)?[0],
            false => f64::NAN,
        };
        let figures = [
            ("nestra", warm),
            ("first run", ours[0]),
            ("floor", floor),
            ("CUDA's malloc", theirs),
            ("CUDA / nestra", theirs / warm),
            ("peak, MiB", (stats.peak_bytes >> 20) as f64),
        ];
        bench.report.add("Malloc plus free, in ms", name, &figures);
    }
    Ok(())
}

/// The milliseconds of each run. Between allocating and freeing, all is written and checked.
fn times(
    device: &Device,
    allocator: Allocator,
    workload: Workload,
    shrink: u32,
    runs: u32,
) -> Result<Vec<f64>> {
    let before = match allocator {
        FLOOR => include_str!("floor.cu"),
        _ => "__global__ void restart() {}\n",
    };
    let arena = format!("{}ull", FIXED_BYTES >> shrink.min(3));
    let entries = (
        Kernel::<()>::named("restart"),
        ["stamp", "matrices"].map(Kernel::<(&mut Log, u32)>::named),
        ["churn<false>", "churn<true>"].map(Kernel::<(&mut Log, u32)>::named),
        (Take::named("take"), Inspect::named("inspect")),
        Kernel::<(&mut Table,)>::named("give"),
    );
    let source = source(before, allocator, "").define("ARENA_BYTES", arena);
    let (restart, [stamp, matrices], churn, (take, inspect), give) =
        device.compile(source, entries)?;

    let (threads, builders) = (1usize << 20 >> shrink, 10_000u32 >> shrink);
    let (all, one) = (Launch::threads(threads), Launch::new(1, 1));
    let table = &mut device.upload(&vec![0; threads])?;
    let log = &mut device.upload(&Log::default())?;
    let run = |_| {
        // SAFETY: each thread has an entry and blocks of its own.
        unsafe {
            restart.launch(Launch::new(1, 256), ())?;
            stamp.launch(one, (log, 0))?;
            match workload {
                Workload::Blocks(least, most) => {
                    take.launch(all, (table, least, most))?;
                    stamp.launch(one, (log, 1))?;
                    inspect.launch(all, (table, log, least, most, false))?;
                    inspect.launch(all, (table, log, least, most, true))?;
                    stamp.launch(one, (log, 2))?;
                    give.launch(all, (table,))?;
                }
                Workload::Churn { uncached } => {
                    churn[usize::from(uncached)].launch(all, (log, 0))?
                }
                Workload::Matrices => {
                    matrices.launch(Launch::new(builders.div_ceil(64), 64), (log, builders))?;
                }
            }
            stamp.launch(one, (log, 3))?;
        }
        let [start, allocated, checked, end] = log.download()?.checked()?.stamps;
        Ok((end - start - (checked - allocated)) as f64 / 1e6)
    };
    (0..runs).map(run).collect()
}
