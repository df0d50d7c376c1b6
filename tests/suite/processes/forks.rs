//! A forked child gets errors from what it inherited, leaves that alone, and can open an emulator of
//! its own.

use std::ffi::{c_int, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nestra::{Device, ErrorKind, Kernel, Launch, OnDevice};

use crate::support::{assert_fails, device, in_child, on_gpu, rows};

type Rows = Vec<Vec<u32>>;
type Push = Kernel<(&'static mut Rows,)>;

const PUSH: &str = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {
    (*rows)[0].push_back(7);
}";

unsafe extern "C" {
    fn fork() -> c_int;
    safe fn waitpid(child: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn alarm(seconds: c_uint) -> c_uint;
    safe fn _exit(status: c_int) -> !;
}

/// Gives `inherited` to `body` in a forked child, and checks that the child neither fails nor hangs.
/// Returns the parent's copy of `inherited`.
fn in_fork<T>(inherited: T, body: impl FnOnce(T)) -> T {
    // SAFETY: each test has its process to itself, so only nestra's threads can hold a lock.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(300);
        _exit(
            catch_unwind(AssertUnwindSafe(|| body(inherited)))
                .is_err()
                .into(),
        );
    }
    let mut status = -1;
    assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
    inherited
}

fn push(kernel: &Push, value: &mut OnDevice<Rows>) -> nestra::Result<()> {
    // SAFETY: one thread appends to a row that exists.
    unsafe { kernel.launch(Launch::new(1, 1), (value,)) }
}

#[track_caller]
fn assert_refused<T>(result: nestra::Result<T>) {
    assert_fails(result, ErrorKind::WrongDevice, &["fork"]);
}

#[test]
fn a_child_can_neither_use_nor_release_what_it_inherits() {
    in_child(&[], || {
        let device = Device::auto().unwrap();
        let kernel: Push = device.kernel(PUSH, "run").unwrap();
        let mut value = device.upload(&vec![vec![1]]).unwrap();
        push(&kernel, &mut value).unwrap();
        let inherited = (device.stream().unwrap(), device, kernel, value);
        let (_, device, kernel, mut value) =
            in_fork(inherited, |(stream, device, kernel, mut value)| {
                assert_refused(device.upload(&vec![vec![2u32]]));
                assert_refused(value.update(&vec![vec![2]]));
                assert_refused(value.download());
                assert_refused(value.part::<u32>("[0][0]").and_then(|part| part.download()));
                assert_refused(push(&kernel, &mut value));
                assert_refused(device.kernel::<(&mut Rows,)>(PUSH, "run"));
                assert_refused(device.stream());
                assert_refused(device.synchronize());
                assert_refused(stream.synchronize());
                assert_refused(device.heap_stats());
                assert_refused(device.trim_heap());
            });
        push(&kernel, &mut value).unwrap();
        assert_eq!(value.download().unwrap(), [[1, 7, 7]]);
        drop(value);
        assert_eq!(device.heap_live_bytes().unwrap(), 0);
    });
}

#[test]
fn a_child_leaves_a_kernels_fault_for_its_parent() {
    in_child(&[], || {
        let device = Device::auto().unwrap();
        let source =
            "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* r) { (*r)[9][0] = 1; }";
        let kernel: Push = device.kernel(source, "run").unwrap();
        let mut value = device.upload(&vec![vec![1]]).unwrap();
        push(&kernel, &mut value).unwrap();
        let (device, ..) = in_fork((device, kernel, value), |(device, ..)| {
            assert_refused(device.synchronize());
        });
        assert_fails(device.synchronize(), ErrorKind::Kernel, &["index 9"]);
    });
}

#[test]
fn a_child_runs_kernels_on_an_emulator_of_its_own_but_cannot_reopen_cuda() {
    in_child(&[], || {
        let (parents, has_used_cuda) = (device().upload(&vec![vec![1u32]]).unwrap(), on_gpu());
        in_fork((), |()| {
            let device = Device::emulator().unwrap();
            let mut value = device.upload(&vec![vec![2]]).unwrap();
            push(&device.kernel(PUSH, "run").unwrap(), &mut value).unwrap();
            assert_eq!(value.download().unwrap(), [[2, 7]]);
            if has_used_cuda {
                assert_refused(Device::auto());
            }
        });
        assert_eq!(parents.download().unwrap(), [[1]]);
    });
}

/// The workers are still polling when the process forks, so one of them may hold the pool's lock.
#[test]
fn a_child_that_is_forked_right_after_a_transfer_has_workers_of_its_own() {
    in_child(&[("NESTRA_THREADS", "4")], || {
        let host = rows(20_000, 40);
        let round_trip = |device: Device| {
            assert!(device.upload(&host).unwrap().download().unwrap() == host);
        };
        for _ in 0..20 {
            round_trip(device());
            in_fork((), |()| {
                round_trip(Device::emulator().unwrap());
                assert!(std::fs::read_dir("/proc/self/task").unwrap().count() > 1);
            });
        }
    });
}

#[test]
fn a_child_does_not_wait_for_a_lock_that_another_thread_held_at_the_fork() {
    in_child(&[], || {
        let (device, stop) = (device(), AtomicBool::new(false));
        let kernel: Push = device.kernel(PUSH, "run").unwrap();
        let value = device.upload(&vec![vec![1]]).unwrap();
        std::thread::scope(|scope| {
            // This call holds the device's locks for nearly all of its time.
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    device.heap_stats().unwrap();
                }
            });
            let forks = catch_unwind(AssertUnwindSafe(|| {
                (0..20).fold(value, |value, _| {
                    in_fork(value, |mut value| {
                        assert_refused(push(&kernel, &mut value));
                        assert_refused(value.download());
                        assert_refused(device.synchronize());
                    })
                })
            }));
            stop.store(true, Relaxed);
            assert_eq!(forks.unwrap().download().unwrap(), [[1]]);
        });
    });
}
