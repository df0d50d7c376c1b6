//! What a `nestra::OnDevice` holds, and the calls that write to it.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::steps;

use crate::abi::{Call, Shape};
use crate::device::Device;
use crate::faults::Listing;
use crate::layout::{Layout, explain};
use crate::memory::Memory;
use crate::value::{Context, Run};

pub struct Upload {
    pub memory: Memory,
    pub device: Arc<Device>,
    /// The description of the root, without a host value.
    pub root: Run,
    listing: Listing,
    /// The root as the host last wrote it, unless it is large.
    value: Mutex<Vec<u8>>,
    /// Why the bytes cannot be trusted to be any value at all.
    poison: Option<String>,
    /// The image of the last `download_into`, since fresh pages cost more than the copy.
    pub spare: Mutex<Option<MmapMut>>,
}

impl Device {
    pub fn context(&self, call: &Call) -> Context {
        Context::new(call, self.engine.backend().info().memory_bytes)
    }
}

impl Upload {
    /// # Safety
    /// `state` is a describer of `shape`, and `host` is a value of it, or null for zeros.
    pub unsafe fn new(
        call: &Call,
        shape: &'static Shape,
        state: *const c_void,
        host: *mut u8,
    ) -> Result<Self> {
        let device = Device::current(call)?;
        if call.has_stream {
            device.wait(call)?;
        }
        let cx = device.context(call);
        // SAFETY: the caller's promise.
        let root = unsafe { Run::root(shape, state, &cx) };
        let run = root.at(host);
        let sent = Layout::upload(&device, &cx, &run);
        let (value, memory) = sent.map_err(|error| explain(&cx, &run, "upload", error))?;
        Ok(Self {
            listing: Listing::new(&device, &memory, &root),
            memory,
            device,
            root,
            value: Mutex::new(value),
            poison: None,
            spare: Mutex::new(None),
        })
    }

    /// An error before the first byte is overwritten leaves the old value; a later one poisons it.
    ///
    /// # Safety
    /// `host` is a value of the root's type.
    pub unsafe fn update(&mut self, call: &Call, host: *mut u8) -> Result<()> {
        self.device.wait(call)?;
        let (device, run) = (self.device.clone(), self.root.at(host));
        let cx = device.context(call);
        let explain = |error| explain(&cx, &run, "upload", error);
        let mut layout = Layout::of(&device.engine, &cx, &run).map_err(explain)?;
        let (memory, reused) = (layout.allocate(&device, Some(&self.memory))).map_err(explain)?;
        layout.place(&memory).map_err(explain)?;
        if reused {
            layout.check(&memory).map_err(explain)?;
        }
        let blocks = self.owned_blocks(call)?;
        let value = layout.send(&memory).map_err(explain).inspect_err(|error| {
            if reused {
                self.poison = Some(format!("an update failed: {error}"));
            }
        })?;
        self.listing = Listing::new(&device, &memory, &self.root);
        (self.memory, self.value, self.poison) = (memory, Mutex::new(value), None);
        blocks.map_or(Ok(()), |blocks| blocks.free(&device))
    }

    /// Waits, and fails if the value cannot be used.
    pub fn ready(&self, call: &Call) -> Result<()> {
        self.device.wait(call)?;
        self.poison.as_ref().map_or(Ok(()), |cause| {
            Err(error!(
                Poisoned,
                "the value on the device is unusable until the next `update`, because {cause}"
            ))
        })
    }

    /// Copies the root to `out`, which has its size.
    pub fn value(&self, call: &Call, out: &mut [u8]) -> Result<()> {
        let value = lock(&self.value);
        if value.is_empty() {
            return self.read(call, self.memory.address(0), out);
        }
        out.copy_from_slice(&value);
        Ok(())
    }

    pub fn read(&self, call: &Call, address: u64, out: &mut [u8]) -> Result<()> {
        self.part(call, address, out.len())?;
        steps::read(&self.device.engine, address, out)
    }

    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> Result<()> {
        let part = self.part(call, address, bytes.len())?;
        steps::write(&self.device.engine, address, bytes)?;
        if let Some(in_root) = lock(&self.value).get_mut(part) {
            in_root.copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Waits, and finds some device bytes in the plan.
    fn part(&self, call: &Call, address: u64, bytes: usize) -> Result<Range<usize>> {
        self.ready(call)?;
        match self.memory.rest(address) {
            _ if bytes == 0 => Ok(0..0),
            Some(rest) if bytes <= rest.len() => Ok(rest.start..rest.start + bytes),
            _ => Err(error!(
                InvalidArgument,
                "the part of {bytes} bytes at {address:#x} lies outside the upload of this `{}`",
                self.root.values.shape.ty
            )),
        }
    }

    /// Frees the memory and the heap blocks that it owns, once kernels can no longer use them.
    pub fn free(self, call: &Call) {
        if self.device.settle(call).is_ok() {
            // If this fails, the blocks stay until the heap ends.
            if let Ok(Some(blocks)) = self.owned_blocks(call) {
                let _ = blocks.free(&self.device);
            }
        } else if self.device.was_reset() {
            std::mem::forget(self.memory);
        }
    }
}
