//! What a `nestra::Heap` holds. `include/nestra/heap/host.hpp` is the other side.

mod blocks;
mod exports;

use std::ffi::{CStr, c_int};
use std::sync::{Arc, Mutex, Once};

pub use blocks::Blocks;
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::heap::{HeapStats, Uses};

use crate::abi::{Call, LinkWords, Tidy};
use crate::device::{Device, atexit};

/// The devices that have a heap, and the header's way to run the janitor on each.
static OPEN: Mutex<Vec<(Arc<Device>, Tidy)>> = Mutex::new(Vec::new());

pub struct Heap(Arc<Device>);

/// Lets go of the devices, which then close before the driver does.
extern "C" fn forget_all() {
    lock(&OPEN).clear();
}

fn run_janitor(ordinal: c_int, blocks: u64, count: usize) -> Result<()> {
    let found = lock(&OPEN)
        .iter()
        .rfind(|o| o.0.ordinal == ordinal)
        .map(|o| o.1);
    // Without a `nestra::Heap` there are no blocks and no cursors.
    match found.map(|tidy| tidy(ordinal, blocks as _, count)) {
        Some(failure) if !failure.is_null() => Err(error!(
            Backend,
            "cannot run the heap's own kernel: {}",
            // SAFETY: it is one of the runtime's static strings.
            unsafe { CStr::from_ptr(failure) }.to_string_lossy()
        )),
        _ => Ok(()),
    }
}

impl Device {
    pub fn has_heap(&self) -> bool {
        (lock(&OPEN).iter()).any(|(device, _)| std::ptr::eq(&**device, self))
    }
}

impl Heap {
    /// Starts the current device's heap, and gives the words of the link to it.
    fn open(call: &Call, limit: usize, tidy: Tidy) -> Result<(Self, LinkWords)> {
        static OPENING: Mutex<()> = Mutex::new(());
        let (device, _alone) = (Device::current(call)?, lock(&OPENING));
        if device.has_heap() {
            return Err(error!(
                InvalidArgument,
                "{} has a nestra::Heap already, which serves all kernels",
                device.engine.backend().info().name
            ));
        }
        let (heap, ordinal) = (device.engine.heap(), device.ordinal);
        heap.set_limit(Some(limit))?;
        let janitor = move |blocks, count| run_janitor(ordinal, blocks, count);
        let link = device.engine.link(0)?;
        let link = heap.link(link, Uses::Unannounced, |_| Ok(Box::new(janitor)))?;
        static CLOSING: Once = Once::new();
        CLOSING.call_once(|| _ = atexit(forget_all));
        lock(&OPEN).push((device.clone(), tidy));
        Ok((Self(device), link.words()))
    }

    /// Waits for the whole device, and leaves a kernel's fault to the next call that reports it.
    fn idle(&self, call: &Call) -> Result<nestra_engine::heap::Heap<'_>> {
        if self.0.settle(call).is_err() {
            self.0.wait(call)?;
        }
        Ok(self.0.engine.heap())
    }

    /// Waits, and reports what went wrong, as any call that returns a result does.
    fn stats(&self, call: &Call) -> Result<HeapStats> {
        self.0.wait(call)?;
        self.0.engine.heap().stats()
    }

    fn close(self, call: &Call) -> Result<()> {
        let (settled, heap) = (self.0.settle(call), self.0.engine.heap());
        self.0.print_untold_fault();
        let emptied = settled.and_then(|()| heap.restart());
        lock(&OPEN).retain(|(device, _)| !Arc::ptr_eq(device, &self.0));
        heap.unlink();
        emptied
    }
}
