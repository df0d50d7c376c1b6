//! What `OnDevice` and `Device` promise about addresses, memory and lifetimes.

use nestra::{Device, ErrorKind, Launch, OnDevice};

use super::types::Page;
use crate::support::{assert_fails, device, in_child, on_gpu, rows};

type Rows = Vec<Vec<u32>>;

#[test]
fn download_into_keeps_the_hosts_allocations() {
    let mut host = (rows(50_000, 9), rows(3, 900_000));
    let addresses = |rows: &Rows| rows.iter().map(|row| row.as_ptr()).collect::<Vec<_>>();
    let before = (addresses(&host.0), addresses(&host.1));
    let uploaded = device().upload(&host).unwrap();
    uploaded.download_into(&mut host).unwrap();
    assert!(before == (addresses(&host.0), addresses(&host.1)));
}

#[test]
fn an_update_of_the_same_shape_keeps_every_address() {
    let source = "__device__ size_t at(size_t i, const nestra::Vec<nestra::Vec<nestra::Vec<unsigned>>>* all) {
        return (size_t)(*all)[i % 12][i / 12].data();
    }";
    let at = device()
        .function::<(&Vec<Rows>,), usize>(source, "at")
        .unwrap();
    // SAFETY: it only reads rows that exist.
    let addresses = |of: &OnDevice<Vec<Rows>>| unsafe { at.call(12 * 30_000, (of,)) }.unwrap();
    let mut host = vec![rows(30_000, 12); 12];
    let mut uploaded = device().upload(&host).unwrap();
    let before = addresses(&uploaded);
    for _ in 0..3 {
        host = host.clone();
        host.iter_mut().flatten().flatten().for_each(|x| *x += 1);
        uploaded.update(&host).unwrap();
        assert!(addresses(&uploaded) == before && uploaded.download().unwrap() == host);
    }
}

#[test]
fn an_update_may_grow_and_shrink_and_frees_what_it_replaces() {
    let device = Device::auto().unwrap();
    let mut uploaded = device.upload(&Rows::new()).unwrap();
    for host in [rows(90_000, 9), rows(80_000, 9), rows(2, 2), Rows::new()] {
        uploaded.update(&host).unwrap();
        assert!(uploaded.download().unwrap() == host);
        assert!((uploaded.bytes()..=2 * uploaded.bytes()).contains(&device.uploaded_bytes()));
    }
    drop(uploaded);
    assert_eq!(device.uploaded_bytes(), 0);
}

#[test]
fn over_aligned_values_are_aligned_on_the_device() {
    type Pages = (Vec<u8>, Vec<Vec<Page>>);
    let source = "__device__ size_t at(size_t i, const nestra::Tuple<nestra::Vec<unsigned char>,
                      nestra::Vec<nestra::Vec<Page>>>* all) { return (size_t)all->_1[i].data(); }";
    let at = device().function::<(&Pages,), usize>(source, "at").unwrap();
    let host = (
        vec![1],
        vec![vec![Page(1)], vec![Page(2); 99], vec![Page(3)]],
    );
    for uploaded in [(); 3].map(|()| device().upload(&host).unwrap()) {
        // SAFETY: it only reads rows that exist.
        let addresses = unsafe { at.call(3, (&uploaded,)) }.unwrap();
        assert!(addresses.iter().all(|at| at % 4096 == 0), "{addresses:x?}");
    }
}

#[test]
fn queued_launches_see_a_value_as_it_was_before_an_update_or_a_drop() {
    let source =
        "__global__ void add(unsigned long long* sum, const nestra::Vec<unsigned>* values) {
        for (unsigned value : *values) *sum += value;
    }";
    let add = device()
        .kernel::<(&mut u64, &Vec<u32>)>(source, "add")
        .unwrap();
    let mut sum = device().upload(&0u64).unwrap();
    for _ in 0..5 {
        let mut values = device().upload(&vec![1; 200_000]).unwrap();
        // SAFETY: one thread.
        unsafe { add.launch(Launch::new(1, 1), (&mut sum, &values)) }.unwrap();
        values.update(&vec![2; 200_000]).unwrap();
        // SAFETY: one thread.
        unsafe { add.launch(Launch::new(1, 1), (&mut sum, &values)) }.unwrap();
    }
    assert_eq!(sum.download().unwrap(), 5 * 3 * 200_000);
}

#[test]
fn handles_outlive_their_device_and_do_not_mix_with_another() {
    let other = Device::auto().unwrap();
    let mut value = other.upload(&5u32).unwrap();
    let source = "__global__ void twice(unsigned* x) { *x *= 2; }";
    let [ours, theirs] =
        [&device(), &other].map(|d| d.kernel::<(&mut u32,)>(source, "twice").unwrap());
    drop(other);
    // SAFETY: one thread.
    let [wrong, right] =
        [ours, theirs].map(|k| unsafe { k.launch(Launch::new(1, 1), (&mut value,)) });
    assert_fails(
        wrong,
        ErrorKind::WrongDevice,
        &["`u32`", "another `Device`"],
    );
    right.unwrap();
    assert_eq!(value.download().unwrap(), 10);
}

#[test]
fn many_threads_share_one_device() {
    std::thread::scope(|scope| {
        for thread in 1..=8 {
            scope.spawn(move || {
                (0..3).for_each(|_| crate::support::round_trip(rows(20_000 * thread, 15)))
            });
        }
    });
}

#[test]
fn a_value_larger_than_the_device_is_refused_at_once() {
    let device = Device::auto().unwrap();
    let mut kept = device.upload(&vec![vec![(); 3]]).unwrap();
    let held = device.uploaded_bytes();
    let huge = vec![vec![(); 1 << 50]];
    let phrases = ["1125899906842656 bytes are needed", "are free"];
    assert_fails(device.upload(&huge), ErrorKind::OutOfMemory, &phrases);
    assert_fails(kept.update(&huge), ErrorKind::OutOfMemory, &phrases);
    let beyond_counting = vec![vec![(); usize::MAX]; 2];
    assert_fails(
        device.upload(&beyond_counting),
        ErrorKind::OutOfMemory,
        &["over "],
    );
    assert_eq!(kept.download().unwrap(), [[(); 3]]);
    assert_eq!(device.uploaded_bytes(), held);
}

#[test]
#[ignore = "fills the whole GPU, so it must run alone"]
fn a_full_device_is_an_error_and_then_holds_as_much_as_before() {
    in_child(&[("NESTRA_EMULATOR_MIB", "64")], || {
        // Pages that are only read take no memory on the host.
        let piece = vec![0u8; if on_gpu() { 3 << 30 } else { 10 << 20 }];
        let fill = || {
            let mut held = Vec::new();
            let error = loop {
                match device().upload(&piece) {
                    Ok(uploaded) => held.push(uploaded),
                    Err(error) => break error,
                }
            };
            let needed = format!("{} bytes are needed", held[0].bytes());
            assert_fails::<()>(Err(error), ErrorKind::OutOfMemory, &[&*needed, "are free"]);
            held.len()
        };
        assert_eq!(fill(), fill());
        assert_eq!(device().uploaded_bytes(), 0);
        crate::support::round_trip(rows(100_000, 9));
    });
}
