//! An error gives the place and the numbers of its message as values too.

use nestra::{Error, ErrorKind, Launch, Nested};

use crate::support::{device, launched};

#[derive(Nested, Debug)]
struct Table {
    rows: Vec<Vec<f32>>,
    ok: bool,
}

fn table() -> Table {
    let (rows, ok) = (vec![vec![1.0; 4]; 3], true);
    Table { rows, ok }
}

type Facts<'a> = (
    Option<&'a str>,
    Option<i128>,
    Option<[u32; 3]>,
    Option<[u32; 3]>,
    Option<usize>,
);

fn facts(error: &Error) -> Facts<'_> {
    (
        error.path(),
        error.index(),
        error.block(),
        error.thread(),
        error.bytes(),
    )
}

#[test]
fn a_failed_check_gives_its_place_and_so_does_the_value_that_it_poisoned() {
    let source = "__global__ void run(Table* t) {
        if (blockIdx.y == 1 && threadIdx.x == 5) t->rows[2][-3] = 0;
    }";
    let table = launched(&table(), Launch::new([1, 2, 1], 8), source);
    let expected = (
        Some("Table.rows[2]"),
        Some(-3),
        Some([0, 1, 0]),
        Some([5, 0, 0]),
        None,
    );
    for kind in [ErrorKind::Kernel, ErrorKind::Poisoned] {
        let error = table.download().unwrap_err();
        assert_eq!((error.kind(), facts(&error)), (kind, expected), "{error}");
    }
}

#[test]
fn invalid_bytes_and_a_path_that_leads_nowhere_give_their_path() {
    let source = "__global__ void run(Table* t) { *(char*)&t->ok = 7; }";
    let table = launched(&table(), Launch::new(1, 1), source);
    let invalid = table.download().unwrap_err();
    assert_eq!(facts(&invalid), (Some("Table.ok"), None, None, None, None));
    let missing = table.part::<f32>("rows[1][9]").unwrap_err();
    assert_eq!(
        facts(&missing),
        (Some("Table.rows[1]"), Some(9), None, None, None)
    );
}

#[test]
fn a_lack_of_memory_gives_the_bytes_that_were_needed() {
    device().set_heap_limit(1 << 20).unwrap();
    let source = "__global__ void run(Table* t) { t->rows[0].resize(1 << 24); }";
    let in_kernel = launched(&table(), Launch::new(1, 1), source)
        .download()
        .unwrap_err();
    let origin = Some([0; 3]);
    assert_eq!(
        facts(&in_kernel),
        (None, None, origin, origin, Some(4 << 24)),
        "{in_kernel}"
    );

    let source = "__device__ double zero(size_t) { return 0; }";
    let zero = device().function::<(), f64>(source, "zero").unwrap();
    // SAFETY: the function touches no memory.
    let on_host = unsafe { zero.call(1 << 50, ()) }.unwrap_err();
    assert_eq!(
        facts(&on_host),
        (None, None, None, None, Some(8 << 50)),
        "{on_host}"
    );
}

#[test]
fn a_crash_on_the_emulator_gives_its_block_and_its_thread() {
    let device = nestra::Device::emulator().unwrap();
    let source = "__global__ void run(int* x) { if (blockIdx.x == 1 && threadIdx.x == 2) *x = 1; }";
    let run = device
        .kernel::<(nestra::DevicePtr<i32>,)>(source, "run")
        .unwrap();
    // SAFETY: the emulator stops a write through a null pointer.
    let launched = unsafe { run.launch(Launch::new(2, 4), (nestra::DevicePtr::new(0),)) };
    let error = launched.and_then(|()| device.synchronize()).unwrap_err();
    let place = (error.block(), error.thread());
    assert_eq!(place, (Some([1, 0, 0]), Some([2, 0, 0])), "{error}");
}
