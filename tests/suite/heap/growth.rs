//! How much memory the heap takes, and when.

use nestra::{Device, ErrorKind, HeapStats, Launch, Source};

use super::allocator::Blocks;
use super::{MIB, call, fresh, live, run};
use crate::support::{assert_fails, in_child, on_gpu};

/// Each thread takes `BYTES`, and writes to every 4,096th of them.
const TOUCH: &str = "__device__ bool f(size_t i) {
    auto* block = (size_t*)nestra::malloc(BYTES);
    for (size_t at = 0; block && at < BYTES / 8; at += 512) block[at] = i;
    return block;
}";

fn touch(bytes: usize) -> Source {
    Source::new(TOUCH).define("BYTES", format!("{bytes}ull"))
}

#[test]
fn a_program_that_never_allocates_has_no_heap() {
    let device = fresh();
    device.set_heap_limit(64 * MIB).unwrap();
    let mut rows = device.upload(&vec![vec![1], vec![2]]).unwrap();
    let swap = "__global__ void run(nestra::Vec<nestra::Vec<int>>* rows) {
        nestra::swap((*rows)[0], (*rows)[1]);
    }";
    run(&device, &mut rows, 1, swap);
    assert_eq!(rows.download().unwrap(), [[2], [1]]);
    assert_eq!(device.heap_stats().unwrap(), HeapStats::default());
}

#[test]
fn the_heap_starts_small_grows_under_one_kernel_and_is_handed_back() {
    let device = fresh();
    let mut blocks = Blocks::new(&device, 4000);
    let reserved = || device.heap_stats().unwrap().reserved_bytes;
    assert!((1..=16 * MIB).contains(&reserved()));
    for (bytes, count) in [(32 << 10, 4000), (40 * MIB, 5), (5 << 16, 700)] {
        assert_eq!(blocks.fill(bytes, count).len(), count);
        assert_eq!(live(&device), bytes * count);
        assert!((bytes * count..3 * bytes * count).contains(&reserved()));
        blocks.free(bytes, 0, 0);
        device.trim_heap().unwrap();
        assert_eq!(reserved(), 2 * MIB);
    }
    let peak = device.heap_stats().unwrap().peak_bytes;
    assert_eq!(peak, 700 * (5 << 16));
}

#[test]
fn a_limit_can_be_lowered_to_what_is_live_and_raised_again() {
    let device = fresh();
    let mut blocks = Blocks::new(&device, 100);
    assert_eq!(blocks.fill(MIB, 100).len(), 100);
    blocks.free(MIB, 1, 20);
    let left = live(&device);
    assert!((5 * MIB..50 * MIB).contains(&left));
    let phrases = [format!("while {left} are live")];
    let refused = device.set_heap_limit(left - 1);
    assert_fails(refused, ErrorKind::InvalidArgument, &phrases);

    for limit in [left, left + 3 * MIB, 100 * MIB] {
        device.set_heap_limit(limit).unwrap();
        // A request may fail while another holds slabs that it is about to give back.
        let got = (1..=100).map(|count| blocks.fill(MIB, count).len()).last();
        assert_eq!(got, Some(limit / MIB));
    }
    blocks.free(MIB, 0, 0);
    device.set_heap_limit(4 * MIB).unwrap();
    assert!(device.heap_stats().unwrap().reserved_bytes <= 16 * MIB);
    assert_eq!(blocks.fill(MIB, 100).len(), 4);
}

#[test]
fn more_than_the_device_has_is_an_error_that_names_both_sizes() {
    let device = fresh();
    let result = call::<bool>(&device, 300, touch(1 << 50));
    let phrases = ["allocate 1125899906842624 bytes", "bytes in all"];
    assert_fails(result, ErrorKind::OutOfMemory, &phrases);
    assert!(device.heap_stats().unwrap().reserved_bytes <= 16 * MIB);
}

#[test]
fn uploads_and_the_heap_share_the_emulators_memory() {
    let small = [
        ("NESTRA_DEVICE", "emulator"),
        ("NESTRA_EMULATOR_MIB", "128"),
    ];
    in_child(&small, || {
        let device = fresh();
        let large = vec![0u8; 80 * MIB];
        let upload = device.upload(&large).unwrap();
        let result = call::<bool>(&device, 1, touch(60 * MIB));
        let phrases = ["allocate 62914560 bytes", "the emulator has only"];
        assert_fails(result, ErrorKind::OutOfMemory, &phrases);

        drop(upload);
        let mut blocks = Blocks::new(&device, 200);
        assert!((100..128).contains(&blocks.fill(MIB, 200).len()));
        assert_fails(device.upload(&large), ErrorKind::OutOfMemory, &["needed"]);
        blocks.free(MIB, 0, 0);
        device.upload(&large).unwrap();
    });
}

#[test]
fn a_heap_of_fixed_size_works_and_says_so_when_it_is_full() {
    in_child(&[("NESTRA_HEAP_MIB", "6")], || {
        let device = fresh();
        assert_eq!(call::<bool>(&device, 6, touch(MIB)).unwrap(), [true; 6]);
        let phrases = ["allocate 1048576 bytes", "fixed size of 6291456 bytes"];
        let result = call::<bool>(&device, 1, touch(MIB));
        assert_fails(result, ErrorKind::OutOfMemory, &phrases);
    });
}

#[test]
fn a_fixed_size_that_is_no_number_is_an_error() {
    in_child(&[("NESTRA_HEAP_MIB", "6 GiB")], || {
        let result = fresh().function::<(), bool>(touch(8), "f");
        assert_fails(result, ErrorKind::InvalidArgument, &["NESTRA_HEAP_MIB"]);
    });
}

#[test]
fn the_heaps_thread_sleeps_once_kernels_have_ended() {
    in_child(&[], || {
        let device = fresh();
        call::<bool>(&device, 1, touch(20 * MIB)).unwrap();
        let status = || {
            let tasks = std::fs::read_dir("/proc/self/task").unwrap();
            let read =
                |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status"));
            let mut all = tasks.flatten().flat_map(read);
            let own = all.find(|status| status.contains("nestra-heap")).unwrap();
            own[own.find("voluntary_ctxt_switches").unwrap()..].to_owned()
        };
        let sleeps = || {
            let before = status();
            std::thread::sleep(std::time::Duration::from_millis(200));
            status() == before
        };
        assert!((0..50).any(|_| sleeps()));
        assert_eq!(call::<bool>(&device, 1, touch(90 * MIB)).unwrap(), [true]);
    });
}

#[test]
#[ignore = "takes 20 GiB of a GPU"]
fn one_kernel_allocates_and_verifies_twenty_gibibytes() {
    let source = "__global__ void run(nestra::Vec<uint64_t>* good) {
        __shared__ uint64_t* blocks[256];
        // Half of each block's 20 MiB is in one piece, and half in pieces of 32 KiB and 128 KiB.
        auto words = [](int i) { return size_t(i == 0 ? 10 << 20 : i <= 192 ? 32 << 10 : i <= 224 ? 128 << 10 : 0) / 8; };
        blocks[threadIdx.x] = (uint64_t*)nestra::malloc(8 * words(threadIdx.x));
        __syncthreads();
        uint64_t right = 0;
        for (int check = 0; check < 2; check++)
            for (int i = 0; i < 256; i++)
                for (size_t at = threadIdx.x; at < words(i); at += 256) {
                    uint64_t word = uint64_t(blockIdx.x) << 40 | uint64_t(i) << 32 | at;
                    if (check) right += blocks[i][at] == word;
                    else blocks[i][at] = word;
                }
        atomicAdd(&(*good)[0], right);
    }";
    let (device, blocks) = (fresh(), if on_gpu() { 1024 } else { 8 });
    let mut good = device.upload(&vec![0u64]).unwrap();
    run(&device, &mut good, 256 * blocks, source);
    assert_eq!(good.download().unwrap(), [(blocks * 20 * MIB / 8) as u64]);
    assert_eq!(live(&device), blocks * (20 * MIB + 31 * 16));
}

/// CUDA makes some calls wait for running kernels. None may keep the heap from serving those.
#[test]
fn the_heap_grows_while_the_program_is_in_other_calls() {
    const LATE: &str = "__global__ void run(bool* got) {
        for (auto end = nestra::detail::nanoseconds() + 150'000'000; nestra::detail::nanoseconds() < end;)
            __nanosleep(100000);
        void* block = nestra::malloc(20 << 20);
        *got = block;
        nestra::free(block);
    }";
    let device = fresh();
    let compile = |device: &Device| device.kernel::<(&mut bool,)>(LATE, "run").unwrap();
    let (late, other, closed) = (compile(&device), fresh(), fresh());
    closed.upload(&vec![0u8; 30 * MIB]).unwrap();
    drop(compile(&closed));
    let (mut got, loaded) = (device.upload(&false).unwrap(), compile(&other));
    let mut during = |name: &str, call: Box<dyn FnOnce() + '_>| {
        device.trim_heap().unwrap();
        // SAFETY: there is one thread.
        unsafe { late.launch(Launch::new(1, 1), (&mut got,)) }.unwrap();
        call();
        let outcome = got.download().map_err(|error| format!("{name}: {error}"));
        got.update(&false).unwrap();
        outcome.map(|got| assert!(got)).err()
    };
    let (large, mut kept) = (vec![0u8; 30 * MIB], None);
    let failures = [
        during("load", Box::new(|| kept = Some(compile(&device)))),
        during("unload", Box::new(move || drop(loaded))),
        during("upload", Box::new(|| drop(other.upload(&large).unwrap()))),
        during("trim", Box::new(|| other.trim_heap().unwrap())),
        during("stack", Box::new(|| other.set_stack_limit(2048).unwrap())),
        during("close", Box::new(move || drop(closed))),
    ];
    assert!(failures.iter().all(Option::is_none), "{failures:#?}");
}

#[test]
#[ignore = "fills the whole GPU, so it must run alone"]
fn the_heap_grows_until_the_device_is_full_and_an_upload_takes_the_memory_back() {
    const BYTES: usize = 256 * MIB;
    let device = fresh();
    let mut blocks = Blocks::new(&device, 4096);
    let held = blocks.fill(BYTES, 4096).len() * BYTES;
    let error = call::<bool>(&device, 1, touch(BYTES)).unwrap_err();
    println!("{held} bytes were handed out; then: {error}");
    assert_fails(
        Err::<(), _>(error),
        ErrorKind::OutOfMemory,
        &["allocate 268435456 bytes"],
    );
    let large = vec![0u8; 2 * BYTES];
    assert_fails(device.upload(&large), ErrorKind::OutOfMemory, &["needed"]);

    blocks.free(BYTES, 0, 0);
    device.upload(&large).unwrap();
    assert_eq!(device.heap_stats().unwrap().reserved_bytes, 2 * MIB);
}

#[test]
#[ignore = "fills the whole GPU, so it must run alone"]
fn the_heap_gets_the_memory_of_dropped_uploads() {
    const BYTES: usize = 256 * MIB;
    let device = fresh();
    let mut blocks = Blocks::new(&device, 4096);
    let alone = blocks.fill(BYTES, 4096).len();
    blocks.free(BYTES, 0, 0);
    device.trim_heap().unwrap();
    let large = vec![0u8; BYTES];
    drop([(); 8].map(|()| device.upload(&large).unwrap()));
    let after_uploads = blocks.fill(BYTES, 4096).len();
    assert!(after_uploads + 2 >= alone, "{after_uploads} of {alone}");
}
