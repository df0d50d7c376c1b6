//! `malloc` and its kin.

use nestra::{Device, Kernel, Launch, Nested, OnDevice, Source};

use super::{MIB, call, fresh, live};
use crate::support::on_gpu;

/// Gives each entry of a table a block of one size, and frees them again.
pub(super) struct Blocks {
    fill: Kernel<(&'static mut Vec<u64>, usize, usize)>,
    free: Kernel<(&'static mut Vec<u64>, usize, u64, u64)>,
    table: OnDevice<Vec<u64>>,
    count: usize,
}

impl Blocks {
    pub fn new(device: &Device, count: usize) -> Self {
        let source = "
            __global__ void fill(nestra::Vec<uint64_t>* table, size_t bytes, size_t count) {
                for (auto i : nestra::grid(count))
                    if (!(*table)[i])
                        if (auto* block = (uint64_t*)nestra::try_malloc(bytes))
                            (*table)[i] = block[0] = block[bytes / 8 - 1] = (uint64_t)block;
            }
            __global__ void drop(nestra::Vec<uint64_t>* table, size_t bytes, uint64_t seed, uint64_t kept) {
                for (auto i : nestra::grid(table->size())) {
                    auto* block = (uint64_t*)(*table)[i];
                    if (!block || ((i + seed << 20) * 0x9e3779b97f4a7c15ull >> 40) % 100 < kept) continue;
                    assert(block[0] == (uint64_t)block && block[bytes / 8 - 1] == (uint64_t)block);
                    nestra::free(block);
                    (*table)[i] = 0;
                }
            }";
        let kernels = (Kernel::named("fill"), Kernel::named("drop"));
        let (fill, free) = device.compile(source, kernels).unwrap();
        let table = device.upload(&vec![0; count]).unwrap();
        Self {
            fill,
            free,
            table,
            count,
        }
    }

    /// Fills the empty ones of the first `count` entries, and gives all blocks, which must be apart.
    pub fn fill(&mut self, bytes: usize, count: usize) -> Vec<u64> {
        let launch = Launch::threads(count);
        // SAFETY: each thread has an entry of its own.
        unsafe { self.fill.launch(launch, (&mut self.table, bytes, count)) }.unwrap();
        let mut blocks = self.table.download().unwrap();
        blocks.retain(|block| *block != 0);
        blocks.sort_unstable();
        assert!(blocks.windows(2).all(|two| two[1] - two[0] >= bytes as u64));
        blocks
    }

    /// Frees all blocks, which have this size, but a random `kept` percent.
    pub fn free(&mut self, bytes: usize, seed: u64, kept: u64) {
        let launch = Launch::threads(self.count);
        // SAFETY: each thread has an entry of its own.
        unsafe {
            self.free
                .launch(launch, (&mut self.table, bytes, seed, kept))
        }
        .unwrap();
    }
}

#[test]
fn every_size_gets_a_block_that_is_aligned_and_wastes_under_a_quarter() {
    let device = fresh();
    let size = |i: usize| if i < 1100 { i } else { (i - 1099) * 127 };
    let source = "__device__ size_t f(size_t i) {
        size_t bytes = i < 1100 ? i : (i - 1099) * 127;
        return (size_t)memset(nestra::malloc(bytes), 1, bytes);
    }";
    let blocks = call::<usize>(&device, 1357, source).unwrap();
    let mut spans: Vec<_> = (blocks.iter().zip(0..))
        .map(|(at, i)| (*at, size(i)))
        .collect();
    spans.sort();
    assert!(spans.iter().all(|(at, _)| at % 16 == 0));
    assert!(spans.windows(2).all(|s| s[0].0 + s[0].1.max(1) <= s[1].0));
    let asked: usize = spans.iter().map(|span| span.1).sum();
    assert!((asked..asked + asked / 4).contains(&live(&device)));
}

#[test]
fn alignments_zeros_and_contents_are_kept() {
    let device = fresh();
    let source = "__device__ bool f(size_t i) {
        size_t alignment = size_t(1) << i % 17, bytes = i * i % 3001;
        char* aligned = (char*)nestra::aligned_alloc(alignment, bytes);
        bool good = aligned && (size_t)aligned % alignment == 0;
        nestra::free(memset(aligned, 7, bytes));

        char* text = (char*)nestra::calloc(bytes, 1);
        for (size_t at = 0; at < bytes; at++) good &= text[at] == 0, text[at] = at + i;
        size_t sizes[] = {bytes + 1, 70000, 200000, bytes};
        for (size_t size : sizes) {
            text = (char*)nestra::realloc(text, size);
            for (size_t at = 0; at < bytes; at++) good &= text[at] == char(at + i);
        }
        nestra::free(text);
        nestra::free(nestra::realloc(nullptr, 5));
        nestra::free(nullptr);
        return good && !nestra::try_malloc(~size_t(0));
    }";
    assert_eq!(call::<bool>(&device, 200, source).unwrap(), [true; 200]);
    assert_eq!(live(&device), 0);
}

#[test]
fn replaced_malloc_and_new_use_the_heap() {
    let device = fresh();
    let source = "#include <stdlib.h>
        #include <nestra/replace_malloc.cuh>
        struct Node { double x = 2; void free() {} };
        __device__ void* kept[3];
        __device__ int f(size_t) {
            free(realloc(calloc(3, 5), 900));
            kept[0] = new Node, kept[1] = new Node[4], kept[2] = malloc(64);
            delete (Node*)kept[0];
            delete[] new Node[3];
            return ((Node*)kept[1])[3].x;
        }";
    assert_eq!(call::<i32>(&device, 1, source).unwrap(), [2]);
    assert_eq!(live(&device), 48 + 64);
}

#[test]
fn a_small_heap_is_handed_out_whole_and_serves_one_size_after_another() {
    let device = fresh();
    device.set_heap_limit(8 * MIB).unwrap();
    let mut blocks = Blocks::new(&device, 180_000);
    for bytes in [48, 1000, 8 * MIB, 4096, 3 << 16, MIB, 48] {
        let got = blocks.fill(bytes, 8 * MIB / bytes + 99).len() * bytes;
        assert!(
            (8 * MIB / 100 * 95..=8 * MIB).contains(&got),
            "{bytes}: {got}"
        );
        blocks.free(bytes, 0, 0);
    }
    let stats = device.heap_stats().unwrap();
    assert_eq!((stats.live_bytes, stats.peak_bytes), (0, 8 * MIB));
}

#[test]
fn a_few_survivors_do_not_pin_the_holes_between_them() {
    let device = fresh();
    device.set_heap_limit(2 * MIB).unwrap();
    let mut blocks = Blocks::new(&device, 2 * MIB / 64);
    for (round, kept) in (0..).zip([1, 1, 30, 90, 99, 1]) {
        assert_eq!(blocks.fill(64, blocks.count).len(), blocks.count);
        blocks.free(64, round, kept);
    }
    assert!((1..MIB / 16).contains(&live(&device)));
}

#[derive(Nested, Debug, Default)]
struct Tally {
    operations: u64,
    damaged: u64,
    nulls: u64,
}

/// Runs `stress.cu` in four launches, on a table of `entries`, and checks that nothing is left.
fn stress(device: &Device, entries: usize, threads: usize, rounds: u32, largest: u32) -> Tally {
    let source = Source::named("stress.cu", include_str!("stress.cu"));
    let kernels = (
        Kernel::<(&mut Vec<u64>, &mut Tally, u64, u32, u32)>::named("stress"),
        Kernel::<(&mut Vec<u64>, &mut Tally)>::named("empty"),
    );
    let (stress, empty) = device.compile(source, kernels).unwrap();
    let mut table = device.upload(&vec![0; entries]).unwrap();
    let mut tally = device.upload(&Tally::default()).unwrap();
    // SAFETY: a block belongs to whoever swapped it out of the table.
    unsafe {
        for seed in 0..4 {
            let arguments = (&mut table, &mut tally, seed, rounds, largest);
            stress.launch(Launch::threads(threads), arguments).unwrap();
        }
        assert!(live(device) > 0);
        let arguments = (&mut table, &mut tally);
        empty.launch(Launch::threads(entries), arguments).unwrap();
    }
    let tally = tally.download().unwrap();
    println!("{tally:?}, {:?}", device.heap_stats().unwrap());
    assert_eq!((tally.damaged, live(device)), (0, 0));
    tally
}

#[test]
fn random_operations_leave_no_damage_and_no_live_bytes() {
    assert_eq!(stress(&fresh(), 20_000, 2048, 16, 5 << 20).nulls, 0);
}

#[test]
fn random_operations_in_a_full_heap_leave_no_damage_and_no_live_bytes() {
    let device = fresh();
    device.set_heap_limit(4 * MIB).unwrap();
    let tally = stress(&device, 20_000, 2048, 8, 300_000);
    assert!(
        (1..tally.operations / 4).contains(&tally.nulls),
        "{tally:?}"
    );
    assert_eq!(Blocks::new(&device, 1).fill(4 * MIB, 1).len(), 1);
}

#[test]
#[ignore = "takes a GPU"]
fn a_billion_random_operations_leave_no_damage_and_no_live_bytes() {
    let threads = if on_gpu() { 1 << 20 } else { 1 << 10 };
    let tally = stress(&fresh(), 4 * threads, threads, 120, 5 << 20);
    assert!(tally.nulls == 0 && tally.operations > 954 * threads as u64);

    let device = fresh();
    device.set_heap_limit(threads.max(1 << 13) << 10).unwrap();
    stress(&device, 4 * threads, threads / 4, 8, 300_000);
}
