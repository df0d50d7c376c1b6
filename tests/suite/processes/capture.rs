//! nestra works while other code captures a CUDA graph, and never ruins the capture.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use nestra::{ErrorKind, Launch, Stream};

use crate::support::{assert_fails, device, in_child, rows};

type Rows = Vec<Vec<u32>>;

const GROW: &str =
    "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows, size_t capacity) {
    (*rows)[0].reserve(capacity);
    (*rows)[0].push_back(7);
}";

/// Runs `body` while `stream` is captured in the strictest mode, and checks that the capture survives.
fn while_capturing(stream: &Stream, body: impl FnOnce()) {
    let (raw, mut graph) = (stream.as_raw().cast(), null_mut());
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the stream is alive.
    unsafe { sys::cuStreamBeginCapture_v2(raw, mode) }
        .result()
        .unwrap();
    body();
    // SAFETY: the stream is alive, and `graph` is writable.
    unsafe { sys::cuStreamEndCapture(raw, &mut graph) }
        .result()
        .unwrap();
    // SAFETY: the graph is not used again.
    unsafe { sys::cuGraphDestroy(graph) }.result().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn transfers_launches_and_heap_growth_work_during_a_capture() {
    in_child(&[], || {
        let device = device();
        while_capturing(&device.stream().unwrap(), || {
            let mut host = rows(100_000, 40);
            let mut value = device.upload(&host).unwrap();
            let grow = device.kernel::<(&mut Rows, usize)>(GROW, "run").unwrap();
            // SAFETY: one thread grows a row that exists.
            unsafe { grow.launch(Launch::new(1, 1), (&mut value, 64 << 20)) }.unwrap();
            host[0].push(7);
            assert!(value.download().unwrap() == host);
            drop((value, grow));
            device.trim_heap().unwrap();
            device.synchronize().unwrap();
        });
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_captured_stream_refuses_launches_and_its_earlier_ones_are_still_awaited() {
    in_child(&[], || {
        let (device, stream) = (device(), device().stream().unwrap());
        let grow = device.kernel::<(&mut Rows, usize)>(GROW, "run").unwrap();
        let mut value = device.upload(&vec![vec![1]]).unwrap();
        // SAFETY: one thread grows a row that exists.
        let launch =
            |value: &mut _| unsafe { grow.launch_on(&stream, Launch::new(1, 1), (value, 9)) };
        launch(&mut value).unwrap();
        while_capturing(&stream, || {
            assert_fails(launch(&mut value), ErrorKind::Launch, &["captured"]);
            device.synchronize().unwrap();
            assert_eq!(value.download().unwrap(), [[1, 7]]);
        });
        launch(&mut value).unwrap();
        assert_eq!(value.download().unwrap(), [[1, 7, 7]]);
    });
}
