//! What a kernel does wrong with the heap comes back as a sentence, and loses nothing.

use nestra::{ErrorKind, Launch, Source};

use super::{MIB, call, fresh, live, run};
use crate::support::{assert_fails, in_child};

const HOARD: &str = "__global__ void run(nestra::Vec<nestra::Vec<int>>* rows) {
    for (auto i : nestra::grid(rows->size())) (*rows)[i].resize(1000);
    __syncthreads();
}";

#[test]
fn a_full_heap_fails_the_next_wait_and_poisons_what_the_launch_could_write() {
    let device = fresh();
    device.set_heap_limit(MIB).unwrap();
    let host = vec![vec![1]; 500];
    let [mut before, mut failed] = [(); 2].map(|()| device.upload(&host).unwrap());
    let push =
        "__global__ void run(nestra::Vec<nestra::Vec<int>>* rows) { (*rows)[0].push_back(2); }";
    let push = device.kernel::<(&mut Vec<Vec<i32>>,)>(push, "run").unwrap();
    // SAFETY: one thread changes one row.
    let push = |value: &mut _| unsafe { push.launch(Launch::new(1, 1), (value,)) };
    push(&mut before).unwrap();
    run(&device, &mut failed, 500, HOARD);

    let phrases = [
        "kernel `run` could not allocate 4000 bytes, in block (",
        "limit is 1048576 bytes",
    ];
    assert_fails(device.synchronize(), ErrorKind::OutOfMemory, &phrases);
    device.synchronize().unwrap();
    assert_fails(failed.download(), ErrorKind::Poisoned, &phrases);
    assert_fails(push(&mut failed), ErrorKind::Poisoned, &phrases);
    assert_eq!(before.download().unwrap()[0], [1, 2]);

    failed.update(&host).unwrap();
    assert_eq!(live(&device), 16);
    device.set_heap_limit(4 * MIB).unwrap();
    run(&device, &mut failed, 500, HOARD);
    assert_eq!(failed.download().unwrap()[499].len(), 1000);
}

#[test]
fn a_failure_is_reported_even_if_its_value_is_gone() {
    let device = fresh();
    device.set_heap_limit(MIB).unwrap();
    let mut rows = device.upload(&vec![vec![1]; 500]).unwrap();
    run(&device, &mut rows, 500, HOARD);
    drop(rows);
    assert_eq!(live(&device), 0);
    assert_fails(device.synchronize(), ErrorKind::OutOfMemory, &["4000"]);
}

#[test]
fn the_locals_of_threads_that_ran_out_of_memory_are_freed() {
    let device = fresh();
    device.set_heap_limit(MIB).unwrap();
    let source = "__device__ RESULT f(size_t) {
        nestra::Vec<int> list;
        for (;;) list.push_back(1);
    }";
    let returning = |result| Source::new(source).define("RESULT", result);
    let nested = call::<Vec<i32>>(&device, 70, returning("nestra::Vec<int>"));
    assert_fails(nested, ErrorKind::OutOfMemory, &["kernel `f`"]);
    assert_eq!(live(&device), 0);
    let plain = call::<i32>(&device, 70, returning("int"));
    assert_fails(plain, ErrorKind::OutOfMemory, &["kernel `f`"]);
    assert_eq!(live(&device), 0);
}

#[test]
fn a_failed_call_gives_no_results_even_if_another_thread_hears_of_it_first() {
    let device = fresh();
    let source = "__device__ bool f(size_t) { return nestra::malloc(1ull << 50); }";
    let function = device.function::<(), bool>(source, "f").unwrap();
    std::thread::scope(|scope| {
        // SAFETY: the function touches no memory.
        let calls = scope.spawn(|| (0..200).all(|_| unsafe { function.call(1, ()) }.is_err()));
        while !calls.is_finished() {
            let _ = device.synchronize();
        }
        assert!(calls.join().unwrap());
    });
}

#[test]
fn threads_that_append_to_a_list_that_cannot_grow_all_end() {
    let device = fresh();
    device.set_heap_limit(MIB).unwrap();
    let mut list = device.upload(&vec![[0u64; 32]]).unwrap();
    let source = "__global__ void run(nestra::Vec<nestra::Array<uint64_t, 32>>* list) {
        list->atomic_push_back({});
    }";
    run(&device, &mut list, 10_000, source);
    assert_fails(list.download(), ErrorKind::OutOfMemory, &["limit is"]);
}

#[test]
fn a_crash_on_the_null_still_names_the_size_and_the_limit() {
    in_child(&[], || {
        let device = fresh();
        device.set_heap_limit(MIB).unwrap();
        let source = "__device__ void f(size_t) { *(volatile int*)nestra::malloc(12345) = 1; }";
        let phrases = ["allocate 12345 bytes", "limit is 1048576 bytes"];
        let result = call::<()>(&device, 1000, source);
        assert_fails(result, ErrorKind::DeviceLost, &phrases);
        assert_fails(device.synchronize(), ErrorKind::DeviceLost, &phrases);
    });
}

/// Runs `mistake` in a warp that has the small blocks `p` and `kept`, and the large one `large`.
#[track_caller]
fn assert_reported(mistake: &str, phrase: &str) {
    let source = "#include <nestra/replace_malloc.cuh>
        __device__ int variable;
        __device__ void f(size_t i) {
            char *p = (char*)nestra::malloc(48), *kept = (char*)nestra::malloc(48);
            char* large = (char*)nestra::malloc(100000);
            __syncwarp();
            MISTAKE;
        }";
    let device = fresh();
    let result = call::<()>(&device, 32, Source::new(source).define("MISTAKE", mistake));
    assert_fails(result, ErrorKind::Kernel, &["kernel `f`", phrase]);
    assert!(live(&device) >= 32 * 48);
}

#[test]
fn a_bad_free_is_an_error_and_frees_nothing_else() {
    assert_reported("free(p), free(p)", "twice");
    assert_reported("free((void*)__shfl_sync(~0u, (size_t)p, 3))", "twice");
    assert_reported("free(large), free(large)", "not a live block");
    assert_reported("free(kept + 16)", "not a live block");
    assert_reported("free(large + 65536)", "not a live block");
    assert_reported("nestra::realloc(&variable, 8)", "`realloc`");
    assert_reported("nestra::aligned_alloc(48, 8)", "alignment of 48");
}

#[test]
fn the_checked_mode_tells_a_foreign_pointer_from_one_into_an_upload() {
    in_child(&[("NESTRA_HEAP_CHECK", "1")], || {
        assert_reported("free(&variable)", "not a live block");
        assert_reported("free(p + (1 << 30))", "not a live block");

        let device = fresh();
        let mut row = device.upload(&vec![1, 2]).unwrap();
        let source = "__global__ void run(nestra::Vec<int>* row) { nestra::free(row->data()); }";
        run(&device, &mut row, 1, source);
        assert_eq!(row.download().unwrap(), [1, 2]);
    });
}
