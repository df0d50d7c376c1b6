//! What uploads and drops do while the device is free, and while kernels are running.

use std::sync::atomic::Ordering::SeqCst;

use nestra::{Device, Launch, Nested};
use nestra_backend::DeviceChoice;

use crate::support::{in_child, logged, on_gpu, rows};

const BUILT: &str = "building row headers on the device";

/// The kernel runs until the host sets the first flag. After 5 s it sets the second flag, and ends.
const WAIT: &str = "__global__ void wait(const unsigned* used, size_t address) {
    auto* flags = (volatile size_t*)address;
    auto end = nestra::detail::nanoseconds() + 5'000'000'000;
    while (threadIdx.x == 0 && flags[0] == 0 && flags[1] == 0) {
        __nanosleep(500000);
        if (nestra::detail::nanoseconds() > end) flags[1] = *used;
    }
    __syncthreads();
}";

#[derive(Nested, Clone, PartialEq)]
struct Lists {
    odd: Vec<u8>,
    bytes: Vec<Vec<u8>>,
    names: Vec<String>,
    triples: Vec<Box<[[f64; 3]]>>,
}

/// Uploads and updates `value`, and returns how often the device has built its headers.
#[track_caller]
fn headers_built<T: Nested + PartialEq>(device: &Device, value: &T) -> usize {
    let log = logged(|| {
        let mut uploaded = device.upload(value).unwrap();
        assert!(uploaded.download().unwrap() == *value, "the upload differs");
        uploaded.update(value).unwrap();
        assert!(uploaded.download().unwrap() == *value, "the update differs");
    });
    log.matches(BUILT).count()
}

#[test]
fn a_free_device_builds_the_headers_of_many_rows() {
    in_child(&[], || {
        let device = Device::auto().unwrap();
        (device.kernel::<()>("__global__ void nothing() {}", "nothing")).unwrap();
        device.synchronize().unwrap();
        let mut table = rows(300_000, 4);

        assert_eq!(headers_built(&device, &table), 2);
        // The chunk of this row sends whole headers, and the estimate from a sample is wrong.
        table[200_001].resize(500_000, 9);
        assert_eq!(headers_built(&device, &table), 2);
        assert_eq!(headers_built(&device, &vec![Vec::<u16>::new(); 300_000]), 2);
        let lists = Lists {
            odd: vec![1; 500_001],
            bytes: (0..200_001).map(|i| vec![i as u8; i % 4]).collect(),
            names: vec!["name".into(); 30_000],
            triples: (0..100_000)
                .map(|i| vec![[i as f64; 3]; i % 2].into())
                .collect(),
        };
        assert_eq!(headers_built(&device, &lists), 2);
        assert_eq!(headers_built(&device, &rows(100_000, 4)), 0);
    });
}

#[test]
#[ignore = "fills a GPU with one kernel, so it must run alone"]
fn neither_an_upload_nor_a_drop_waits_for_a_kernel_that_fills_the_gpu() {
    if !on_gpu() {
        return;
    }
    in_child(&[], || {
        let flags = DeviceChoice::Cuda(0)
            .open()
            .unwrap()
            .mapped_words(2)
            .unwrap();
        // To the other two devices, the kernel is one of other code.
        let [own, warm, cold] = [(); 3].map(|()| Device::auto().unwrap());
        let (table, stream) = (rows(300_000, 4), own.stream().unwrap());
        for device in [&own, &warm] {
            assert_eq!(headers_built(device, &table), 2);
        }
        let wait = own.kernel::<(&u32, usize)>(WAIT, "wait").unwrap();
        let (used, launch) = (own.upload(&1u32).unwrap(), Launch::new(4096, 1024));
        // SAFETY: the kernel writes only the flags.
        unsafe { wait.launch_on(&stream, launch, (&used, flags.address() as usize)) }.unwrap();
        let address = used.address();
        drop(used);
        assert_ne!(
            own.upload(&2u32).unwrap().address(),
            address,
            "it is still in use"
        );

        let waited = || flags.words()[1].load(SeqCst) != 0;
        for (name, device) in [("own", &own), ("warm", &warm), ("cold", &cold)] {
            assert_eq!(headers_built(device, &table), 0, "{name}");
            // These sizes overfill the cache of freed allocations.
            for mebibytes in (1..8).map(|step| 4 * step * step) {
                device.upload(&vec![0u8; mebibytes << 20]).unwrap();
            }
            assert!(!waited(), "{name}");
        }
        flags.words()[0].store(1, SeqCst);
        own.synchronize().unwrap();
    });
}
