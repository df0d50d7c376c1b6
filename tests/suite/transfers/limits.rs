//! The limits on a transfer's threads and pinned memory.

use nestra::{Device, ErrorKind};

use crate::support::{assert_fails, in_child, rows};

const MIB: usize = 1 << 20;

fn move_12_mib(device: &Device) {
    let value = (rows(60_000, 60), vec![9u8; 4 * MIB]);
    assert!(device.upload(&value).unwrap().download().unwrap() == value);
}

fn helpers() -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("comm")));
    names.flatten().filter(|name| name == "nestra\n").count()
}

#[test]
fn pinned_memory_keeps_to_its_limit_and_is_freed_when_that_is_lowered() {
    let device = Device::auto().unwrap();
    assert_eq!(device.pinned_bytes(), 0);
    move_12_mib(&device);
    assert!(device.pinned_bytes() > 8 * MIB);
    for limit in [8 * MIB, 3 * MIB, MIB] {
        device.set_pinned_limit(limit).unwrap();
        assert!(device.pinned_bytes() <= limit);
        move_12_mib(&device);
        assert!((1..=limit).contains(&device.pinned_bytes()));
    }
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| move_12_mib(&device)))));
    assert!(device.pinned_bytes() <= MIB);
    let refused = device.set_pinned_limit(MIB - 1);
    assert_fails(refused, ErrorKind::InvalidArgument, &["1048575", "1048576"]);
}

#[test]
fn the_environment_sets_both_limits_and_the_program_can_change_them() {
    let settings = [("NESTRA_THREADS", "1"), ("NESTRA_PINNED_MIB", "2")];
    in_child(&settings, || {
        let device = Device::auto().unwrap();
        move_12_mib(&device);
        assert_eq!((helpers(), device.pinned_bytes()), (0, 2 * MIB));
        device.set_thread_limit(3).unwrap();
        // A new thread takes its name when it first runs.
        while helpers() < 2 {
            move_12_mib(&device);
        }
        assert_eq!(helpers(), 2);
        let refused = device.set_thread_limit(0);
        assert_fails(refused, ErrorKind::InvalidArgument, &["0 threads"]);
    });
}

#[test]
fn a_limit_that_is_no_number_is_an_error() {
    in_child(&[("NESTRA_THREADS", "many")], || {
        let phrases = ["NESTRA_THREADS is \"many\"", "a number from 1"];
        assert_fails(Device::auto(), ErrorKind::InvalidArgument, &phrases);
    });
}
