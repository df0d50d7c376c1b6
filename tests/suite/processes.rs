//! What depends on the environment, or ends a device for good. Each runs in a process of its own.

mod capture;
mod forks;
mod warnings;

use std::fs;

use nestra::{Device, ErrorKind, Launch};

use crate::support::{
    after, assert_fails, child, child_output, device, in_child, launched, on_gpu,
};

const ADD: &str = "__global__ void run(int* x) { *x += 1; }";

#[test]
fn a_crash_loses_the_device_for_good() {
    in_child(&[], || {
        let kept = device().upload(&1).unwrap();
        let source = "__global__ void run(size_t* address) { *(volatile int*)*address = 1; }";
        let mut crashed = launched(&8usize, Launch::new(1, 1), source);
        let lost = |result| assert_fails(result, ErrorKind::DeviceLost, &["illegal memory access"]);
        lost(crashed.download().map(drop));
        lost(crashed.update(&0));
        lost(device().synchronize());
        lost(kept.download().map(drop));
        lost(device().upload(&1).map(drop));
        lost(device().kernel::<(&mut i32,)>(ADD, "run").map(drop));
    });
}

#[test]
fn a_failure_that_no_wait_has_reported_is_printed_when_the_device_is_dropped() {
    let output = in_child(&[], || {
        let device = Device::auto().unwrap();
        let source = "__global__ void run(nestra::Vec<int>* v) { (*v)[5] = 1; }";
        let kernel = device.kernel::<(&mut Vec<i32>,)>(source, "run").unwrap();
        let mut numbers = device.upload(&vec![1]).unwrap();
        // SAFETY: the index is checked.
        unsafe { kernel.launch(Launch::new(1, 1), (&mut numbers,)) }.unwrap();
    });
    assert!(output.is_none_or(|it| it.contains("nestra: kernel `run`: index 5 is out of bounds")));
}

#[test]
fn the_cache_survives_concurrent_writers_and_corrupt_entries() {
    if std::env::var_os("NESTRA_TEST_CHILD").is_some() {
        return assert_eq!(after(1, ADD), 2);
    }
    let cache = tempfile::tempdir().unwrap();
    let run = || child(&[("NESTRA_CACHE_DIR", cache.path().to_str().unwrap())]);
    let entries = || {
        let paths = fs::read_dir(&cache)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let stamped = paths.map(|path| (path.metadata().unwrap().modified().unwrap(), path));
        stamped.collect::<std::collections::BTreeSet<_>>()
    };

    std::thread::scope(|scope| {
        for mut writer in [run(), run(), run()] {
            scope.spawn(move || child_output(&mut writer));
        }
    });
    let written = entries();
    assert!(!written.is_empty());
    child_output(&mut run());
    assert_eq!(entries(), written, "it compiled again");

    for (_, path) in &written {
        let entry = fs::read(path).unwrap();
        fs::write(path, &entry[..entry.len() / 2]).unwrap();
    }
    let corrupt = entries();
    child_output(&mut run());
    assert!(entries().is_disjoint(&corrupt), "a corrupt entry stayed");
}

#[test]
fn a_cache_that_cannot_be_written_is_no_error() {
    in_child(&[("NESTRA_CACHE_DIR", "/dev/null/cache")], || {
        assert_eq!(after(1, ADD), 2)
    });
}

#[test]
fn a_missing_compiler_is_an_error_with_advice_and_transfers_still_work() {
    let absent = [
        ("NESTRA_CXX", "/absent/c++"),
        ("NESTRA_NVRTC", "/absent/nvrtc"),
        ("NESTRA_ALSO_COMPILE", ""),
    ];
    in_child(&absent, || {
        let phrases = if on_gpu() {
            ["/absent/nvrtc", "NESTRA_NVRTC"]
        } else {
            ["/absent/c++", "apt install"]
        };
        assert_fails(
            device().kernel::<(&mut i32,)>(ADD, "run"),
            ErrorKind::Unavailable,
            &phrases,
        );
        crate::support::round_trip(vec![vec![1]]);
    });
}

#[test]
fn a_compiler_that_is_too_old_is_named_as_the_cause() {
    use std::os::unix::fs::PermissionsExt;

    // This answers as g++ 10 does.
    let script = "#!/bin/sh\n[ $1 = --version ] && echo g++ 10.4.0 && exit\n\
        echo \"g++: error: unrecognized command-line option '--param=tsan-distinguish-volatile=1'\" >&2\n\
        exit 1";
    let folder = tempfile::tempdir().unwrap();
    let compiler = folder.path().join("g++");
    fs::write(&compiler, script).unwrap();
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    in_child(&[("NESTRA_CXX", compiler.to_str().unwrap())], || {
        assert_fails(
            Device::emulator()
                .unwrap()
                .kernel::<(&mut i32,)>(ADD, "run"),
            ErrorKind::Unavailable,
            &["g++ 10.4.0 is too old", "g++ 11"],
        );
    });
}

#[test]
fn without_a_gpu_only_an_unset_device_falls_back_and_says_so_once() {
    let no_gpu = [("NESTRA_DEVICE", ""), ("CUDA_VISIBLE_DEVICES", "")];
    let output = in_child(&no_gpu, || {
        for _ in 0..2 {
            assert_eq!(Device::auto().unwrap().to_string(), "the emulator");
        }
        assert_fails(Device::cuda(0), ErrorKind::Unavailable, &["CUDA driver"]);
    });
    if let Some(output) = output {
        let warning = "nestra: using the CPU emulator, because the CUDA driver";
        assert_eq!(output.matches(warning).count(), 1, "{output}");
    }
}

#[test]
fn choosing_the_emulator_prints_nothing() {
    let output = in_child(&[("NESTRA_DEVICE", "emulator")], || drop(device()));
    assert!(!output.unwrap_or_default().contains("nestra:"));
}

#[test]
fn a_broken_driver_is_an_error_and_no_reason_to_fall_back() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libcuda.so.1"), "cut short").unwrap();
    let search_path = ("LD_LIBRARY_PATH", folder.path().to_str().unwrap());
    in_child(&[("NESTRA_DEVICE", ""), search_path], || {
        let phrases = ["cannot be loaded", "libcuda.so.1"];
        assert_fails(Device::auto(), ErrorKind::Backend, &phrases);
    });
}

#[test]
fn a_device_that_does_not_exist_is_an_error() {
    in_child(&[("NESTRA_DEVICE", "cuda:99")], || {
        assert_fails(Device::auto(), ErrorKind::Unavailable, &["driver"]);
    });
}
