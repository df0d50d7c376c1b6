//! What a `nestra::OnDevice` holds, and the calls that write to it.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use nestra_backend::error::Result;
use nestra_backend::{error, lock};
use nestra_engine::resident::Resident;

use crate::abi::{Call, Shape};
use crate::device::Device;
use crate::host_value::with_described;
use crate::value::{Context, Run};
use crate::walks::edges::DescribedType;

pub struct Upload {
    pub resident: Resident<DescribedType>,
    pub device: Arc<Device>,
    /// The root as the host last wrote it, unless it is large.
    root_bytes: Mutex<Vec<u8>>,
    /// The host copy of the last `download_into`. It is kept since fresh pages cost more than the copy.
    pub spare: Mutex<Option<MmapMut>>,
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
        let cx = Context::new(call, &device.engine);
        // SAFETY: the caller promises that `state` is a describer of `shape`.
        let ty = DescribedType::new(unsafe { Run::root(shape, state, &cx) }, &cx);
        let (resident, root_bytes) = with_described(&cx, &ty, host, "upload", |value| {
            let resident = Resident::upload(&device.engine, &value, device.options)?;
            Ok((resident, value.take_root_bytes()))
        })?;
        Ok(Self {
            resident,
            device,
            root_bytes: Mutex::new(root_bytes),
            spare: Mutex::new(None),
        })
    }

    /// # Safety
    /// `host` is a value of the root's type.
    pub unsafe fn update(&mut self, call: &Call, host: *mut u8) -> Result<()> {
        self.device.wait(call)?;
        let (cx, ty) = (
            Context::new(call, &self.device.engine),
            self.resident.ty().clone(),
        );
        let root_bytes = with_described(&cx, &ty, host, "upload", |value| {
            self.resident
                .update(&value)
                .map(|()| value.take_root_bytes())
        })?;
        self.root_bytes = Mutex::new(root_bytes);
        Ok(())
    }

    /// The type of the root, and the way it is described.
    pub fn shape(&self) -> &'static Shape {
        self.resident.ty().root().values.shape
    }

    /// Waits, and fails if the value cannot be used.
    pub fn wait(&self, call: &Call) -> Result<()> {
        self.device.wait(call)?;
        self.resident.storage().poison_state().check()
    }

    /// Copies the root to `out`, which has its size.
    pub fn value(&self, call: &Call, out: &mut [u8]) -> Result<()> {
        let root = lock(&self.root_bytes);
        if root.is_empty() {
            return self.read(call, self.resident.storage().address(), out);
        }
        out.copy_from_slice(&root);
        Ok(())
    }

    pub fn read(&self, call: &Call, address: u64, out: &mut [u8]) -> Result<()> {
        self.part(call, address, out.len())?;
        self.device.engine.transfers().read(address, out)
    }

    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> Result<()> {
        let part = self.part(call, address, bytes.len())?;
        self.device.engine.transfers().write(address, bytes)?;
        if let Some(in_root) = lock(&self.root_bytes).get_mut(part) {
            in_root.copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Waits, and gives the offsets in the plan of some device bytes.
    fn part(&self, call: &Call, address: u64, bytes: usize) -> Result<Range<usize>> {
        self.wait(call)?;
        match self.resident.placed().rest(address) {
            _ if bytes == 0 => Ok(0..0),
            Some(rest) if bytes <= rest.len() => Ok(rest.start..rest.start + bytes),
            _ => Err(error!(
                InvalidArgument,
                "the part of {bytes} bytes at {address:#x} lies outside the upload of this `{}`",
                self.shape().ty
            )),
        }
    }

    /// Frees the memory and the heap blocks that it owns, once kernels can no longer use them.
    pub fn free(self, call: &Call) {
        self.device.free(call, self.resident);
    }
}
