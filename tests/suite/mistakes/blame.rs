//! Which kernel a failure names, and which values it poisons.

use nestra::{ErrorKind, Kernel, Launch, OnDevice};

use crate::support::{assert_fails, device};

const SOURCE: &str = "
__device__ __noinline__ void add(nestra::Vec<int>* v, int i) { (*v)[i] += 1; }
__global__ void first(nestra::Vec<int>* v, int i) { add(v, i); }
__global__ void second(nestra::Vec<int>* v, int i) { add(v, i); }
__global__ void insist(nestra::Vec<int>* v, int i) { NESTRA_ASSERT(i == 0, \"it is {}\", i); }";

type Adder = Kernel<(&'static mut Vec<i32>, i32)>;

fn kernels() -> [Adder; 3] {
    let entries = ["first", "second", "insist"].map(Kernel::named);
    device().compile(SOURCE, entries).unwrap()
}

fn values<const N: usize>() -> [OnDevice<Vec<i32>>; N] {
    [(); N].map(|()| device().upload(&vec![0]).unwrap())
}

#[track_caller]
fn launch(kernel: &Adder, value: &mut OnDevice<Vec<i32>>, index: i32) {
    // SAFETY: there is one thread, and its index is checked.
    unsafe { kernel.launch(Launch::new(1, 1), (value, index)) }.unwrap();
}

#[test]
fn the_failed_kernel_is_told_from_others_of_its_source_on_the_same_value() {
    let all = kernels();
    for (culprit, name) in ["first", "second", "insist"].into_iter().enumerate() {
        let [mut value] = values();
        for (index, kernel) in all.iter().enumerate() {
            launch(kernel, &mut value, i32::from(index == culprit));
        }
        let error = device().synchronize().unwrap_err().to_string();
        assert!(error.starts_with(&format!("kernel `{name}`: ")), "{error}");
    }
}

#[test]
fn only_what_the_failed_launch_could_write_is_poisoned() {
    let ([first, second, _], [mut before, mut bad, mut later, mut other]) = (kernels(), values());
    launch(&first, &mut before, 0);
    launch(&first, &mut bad, 1);
    launch(&first, &mut later, 0);
    launch(&second, &mut other, 0);
    assert_fails(before.download(), ErrorKind::Kernel, &["index 1"]);
    for spared in [before, later, other] {
        assert_eq!(spared.download().unwrap(), [1]);
    }
    assert_fails(bad.download(), ErrorKind::Poisoned, &["`first`: index 1"]);
    bad.update(&vec![5]).unwrap();
    launch(&first, &mut bad, 0);
    assert_eq!(bad.download().unwrap(), [6]);
}

#[test]
fn later_failures_poison_too_and_the_first_is_reported() {
    let ([first, second, insist], [mut a, mut b, mut c, mut spared]) = (kernels(), values());
    launch(&first, &mut a, 1);
    launch(&first, &mut b, 2);
    launch(&second, &mut c, 3);
    launch(&insist, &mut spared, 0);
    assert_fails(device().synchronize(), ErrorKind::Kernel, &["index 1"]);
    assert_fails(
        a.download(),
        ErrorKind::Poisoned,
        &["because kernel `first`: index 1"],
    );
    assert_fails(b.download(), ErrorKind::Poisoned, &["`first` failed after"]);
    assert_fails(
        c.download(),
        ErrorKind::Poisoned,
        &["because kernel `second`: index 3"],
    );
    assert_eq!(spared.download().unwrap(), [0]);
}

#[test]
fn a_value_that_was_only_read_is_named_and_stays_usable() {
    let source = "__global__ void run(const nestra::Vec<int>* in, int* out) { *out = (*in)[1]; }";
    let kernel = device().kernel::<(&Vec<i32>, &mut i32)>(source, "run");
    let ([input], mut out) = (values(), device().upload(&0).unwrap());
    // SAFETY: there is one thread, and its index is checked.
    unsafe {
        kernel
            .unwrap()
            .launch(Launch::new(1, 1), (&input, &mut out))
    }
    .unwrap();
    assert_fails(input.download(), ErrorKind::Kernel, &["`Vec<i32>`"]);
    assert_eq!(input.download().unwrap(), [0]);
    assert_fails(out.download(), ErrorKind::Poisoned, &["index 1"]);
}

#[test]
fn a_failure_outlasts_its_value_and_thousands_of_later_launches() {
    let ([first, second, _], [mut dropped, mut kept]) = (kernels(), values());
    launch(&first, &mut dropped, 1);
    launch(&first, &mut kept, 2);
    drop(dropped);
    for _ in 0..4200 {
        let [mut passing] = values();
        launch(&second, &mut passing, 0);
    }
    let sentence = "kernel `first`: index 1 is out of bounds for a container (length 1)";
    assert_fails(device().synchronize(), ErrorKind::Kernel, &[sentence]);
    assert_fails(kept.download(), ErrorKind::Poisoned, &["`first`"]);
}

#[test]
fn a_failure_on_a_stream_spares_the_value_of_another() {
    let ([first, ..], [mut good, mut bad]) = (kernels(), values());
    let streams = [(); 2].map(|()| device().stream().unwrap());
    // SAFETY: each launch has one thread and its own value, and its index is checked.
    unsafe {
        (first.launch_on(&streams[0], Launch::new(1, 1), (&mut good, 0))).unwrap();
        (first.launch_on(&streams[1], Launch::new(1, 1), (&mut bad, 4))).unwrap();
    }
    assert_fails(streams[1].synchronize(), ErrorKind::Kernel, &["index 4"]);
    assert_eq!(good.download().unwrap(), [1]);
    assert_fails(bad.download(), ErrorKind::Poisoned, &["index 4"]);
}
