//! Which thread is told of a failure when several share a device.

use std::sync::Barrier;
use std::thread;

use nestra::{Device, ErrorKind, Kernel, Launch, OnDevice};

use crate::support::{assert_fails, device};

type Insist = Kernel<(&'static mut i32, i32)>;

fn insist(device: &Device) -> Insist {
    let source =
        r#"__global__ void insist(int* x, int bad) { NESTRA_ASSERT(!bad, "got {}", bad); ++*x; }"#;
    device.kernel(source, "insist").unwrap()
}

#[track_caller]
fn launch(kernel: &Insist, how: Launch, value: &mut OnDevice<i32>, bad: i32) {
    // SAFETY: there is one thread.
    unsafe { kernel.launch(how, (value, bad)) }.unwrap();
}

#[test]
fn each_call_of_a_shared_function_gets_its_own_outcome() {
    let source = r#"__device__ int f(size_t, int bad) { NESTRA_ASSERT(!bad, "no"); return 7; }"#;
    let f = device().function::<(i32,), i32>(source, "f").unwrap();
    thread::scope(|scope| {
        for bad in [0, 1, 0, 1] {
            let f = &f;
            scope.spawn(move || {
                for _ in 0..100 {
                    // SAFETY: the function touches no memory.
                    match (unsafe { f.call(4, (bad,)) }, bad) {
                        (results, 0) => assert_eq!(results.unwrap(), [7; 4]),
                        (failed, _) => assert_fails(failed, ErrorKind::Kernel, &["`f`"]),
                    }
                }
            });
        }
    });
}

/// More threads than a kernel has spare numbers launch it, and all before any of them waits.
#[test]
fn a_failure_reaches_only_the_thread_that_launched() {
    const THREADS: i32 = 24;
    let device = device();
    let (kernel, launched) = (insist(&device), Barrier::new(THREADS as usize));
    for shared_bytes in [0, 64] {
        let run = |number| {
            let (mut value, bad) = (
                device.upload(&0).unwrap(),
                number * i32::from(number % 10 == 3),
            );
            launch(
                &kernel,
                Launch::new(1, 1).shared_bytes(shared_bytes),
                &mut value,
                bad,
            );
            launched.wait();
            let outcomes = (device.synchronize(), value.download());
            // A thread that has ended leaves its failure to the others.
            launched.wait();
            if bad == 0 {
                assert_eq!((outcomes.0.unwrap(), outcomes.1.unwrap()), ((), 1));
            } else {
                let own = ["`insist`".into(), format!("got {bad},")];
                assert_fails(outcomes.0, ErrorKind::Kernel, &own);
                assert_fails(outcomes.1, ErrorKind::Poisoned, &own);
            }
        };
        thread::scope(|scope| (0..THREADS).for_each(|number| _ = scope.spawn(move || run(number))));
    }
}

#[test]
fn a_thread_that_waits_for_the_work_of_another_hears_of_its_failure() {
    let device = device();
    let (kernel, stream) = (insist(&device), device.stream().unwrap());
    let unrelated = device.upload(&5).unwrap();
    for way in 0..3 {
        let mut value = device.upload(&0).unwrap();
        // SAFETY: there is one thread.
        unsafe { kernel.launch_on(&stream, Launch::new(1, 1), (&mut value, 9)) }.unwrap();
        let wait = || {
            assert_eq!(unrelated.download().unwrap(), 5);
            let waited = match way {
                0 => value.download().map(drop),
                1 => stream.synchronize(),
                _ => device.synchronize(),
            };
            assert_fails(waited, ErrorKind::Kernel, &["got 9"]);
            device.synchronize().unwrap();
        };
        thread::scope(|scope| scope.spawn(wait).join().unwrap());
        assert_eq!(unrelated.download().unwrap(), 5);
        assert_fails(device.synchronize(), ErrorKind::Kernel, &["got 9"]);
        device.synchronize().unwrap();
    }
}

#[test]
fn the_failure_of_a_thread_that_has_ended_goes_to_the_next_synchronize() {
    let device = device();
    let kernel = insist(&device);
    let [mut own, mut other] = [0, 0].map(|zero| device.upload(&zero).unwrap());
    launch(&kernel, Launch::new(1, 1), &mut own, 0);
    let fail = || launch(&kernel, Launch::new(1, 1), &mut other, 4);
    thread::scope(|scope| scope.spawn(fail).join().unwrap());
    assert_fails(device.synchronize(), ErrorKind::Kernel, &["got 4"]);
    assert_eq!(own.download().unwrap(), 1);
}
