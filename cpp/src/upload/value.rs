//! A value on the device, and the calls that write to it or read a part of it.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::resident::Resident;

use super::root::{RootCopies, RootPlace};
use super::send::{HostValue, Manner, Seen, send};
use crate::abi::{Call, Shape, Symbol};
use crate::destination::Destination;
use crate::device::{Device, Stream, Usage};
use crate::host_buffer::HostBuffer;
use crate::value::{Context, Describer, Failed, Run};
use crate::walks::edges::DescribedType;

/// The share of a `nestra::OnDevice` in its value. Symbols may have others.
pub struct Upload(pub Arc<Value>);

pub struct Value {
    pub(super) device: Arc<Device>,
    /// The description as the upload was given it. Only an update runs it again.
    description: Run,
    usage: Arc<Usage>,
    state: RwLock<State>,
    /// It is locked after `state`.
    root: Mutex<RootCopies>,
}

/// What an update replaces.
pub(super) struct State {
    pub resident: Resident<DescribedType>,
    pub seen: Seen,
    /// The host copy of the last `download_into`. It is kept since fresh pages cost more than the copy.
    pub buffer: Mutex<Option<HostBuffer>>,
}

impl State {
    fn root(&self) -> RootPlace<'_> {
        let (storage, ty) = (self.resident.storage(), self.resident.ty());
        RootPlace {
            transfers: storage.engine().transfers(),
            address: storage.address() + ty.root_offset as u64,
            bytes: ty.root().values.bytes(),
        }
    }
}

impl Value {
    /// Uploads `host`, which `describer` describes, to the current device.
    pub fn upload(call: &Call, describer: Describer<'_>, host: HostValue) -> Result<Arc<Self>> {
        let device = Device::current(call)?;
        if call.has_stream {
            device.wait(call, None)?;
        }
        let (cx, mut resident) = (&Context::new(call, &device.engine), None);
        let description = Run::root(describer, cx);
        let manner = Manner {
            as_segments: false,
            separate: device.options.separate_arrays,
        };
        let destination = &mut Destination::New(&device.engine, device.options, &mut resident);
        let (seen, root_bytes) = send(cx, &description, host, manner, destination)?;
        let resident = resident.ok_or(Failed)?;
        Ok(Arc::new(Self {
            usage: device.usage(resident.storage()),
            device,
            description,
            state: RwLock::new(State {
                resident,
                seen,
                buffer: Mutex::new(None),
            }),
            root: Mutex::new(RootCopies::new(root_bytes)),
        }))
    }

    /// Replaces the value with `host`. If it goes `as_recorded`, the user's function is not called.
    pub fn update(&self, call: &Call, host: HostValue, as_recorded: bool) -> Result<()> {
        self.device.wait(call, Some(&self.usage))?;
        let state = &mut *self.state.write().unwrap_or_else(PoisonError::into_inner);
        let manner = Manner {
            as_segments: state.seen.segments.is_some(),
            separate: self.device.options.separate_arrays,
        };
        let cx = &Context::new(call, &self.device.engine);
        let description = match as_recorded {
            true => state.resident.ty().root().clone(),
            false => self.description.clone(),
        };
        let destination = &mut Destination::Old(&mut state.resident);
        let sent = send(cx, &description, host, manner, destination);
        self.usage.updated(state.resident.storage());
        let root_bytes;
        (state.seen, root_bytes) = sent?;
        let poison = state.resident.storage().poison_state();
        (lock(&self.root).replace(state.root(), root_bytes))
            .inspect_err(|cause| poison.poison("an update failed: ", cause))
    }

    /// The type of the root, and the way it is described.
    pub fn shape(&self) -> &'static Shape {
        self.description.values.shape()
    }

    fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The device memory that the value takes.
    pub fn bytes(&self) -> usize {
        self.state().resident.bytes()
    }

    /// Waits for the call's stream, and fails if the value cannot be used.
    pub(super) fn wait(&self, call: &Call) -> Result<RwLockReadGuard<'_, State>> {
        self.device.wait(call, Some(&self.usage))?;
        self.usable()
    }

    /// Fails if the value is poisoned, and else makes it agree with its symbols. The device is idle.
    pub(super) fn usable(&self) -> Result<RwLockReadGuard<'_, State>> {
        let state = self.state();
        let poison = state.resident.storage().poison_state();
        poison.check()?;
        lock(&self.root)
            .reconcile(state.root())
            .inspect_err(|cause| {
                if cause.kind() == ErrorKind::InvalidData {
                    poison.poison("", cause);
                }
            })?;
        Ok(state)
    }

    /// The device address of the root. If it is `for_kernels`, they may change the value from now on.
    pub fn root_address(&self, for_kernels: bool) -> u64 {
        if for_kernels {
            self.usage.take(true);
            lock(&self.root).is_exposed = true;
        }
        self.state().root().address
    }

    /// Copies the root to `out`, which has its size. Kernels may then use its pointers, and write
    /// through them if `is_writable`.
    pub fn value(&self, call: &Call, is_writable: bool, out: &mut [u8]) -> Result<()> {
        if !self.copy_unchanged_root(out) {
            self.device
                .wait_between_arguments(call, Some(&self.usage))?;
            let state = self.usable()?;
            let root = state.root();
            root.transfers.read(root.address, out)?;
        }
        self.usage.take(is_writable);
        Ok(())
    }

    /// Copies the host's copy of the root to `out`, unless a kernel may have changed the root.
    fn copy_unchanged_root(&self, out: &mut [u8]) -> bool {
        let (state, root) = (self.state(), lock(&self.root));
        // A root that is a pointer stands for what it points to. It is no value of its own to kernels.
        let is_pointer = self.shape().ty.is_pointer;
        let is_reachable = root.is_exposed
            || root.has_symbol_by_value()
            || (state.seen.segments.as_ref()).is_some_and(|it| it.may_reach_root);
        let is_known = root.bytes.len() == out.len() && (is_pointer || !is_reachable);
        if is_known {
            out.copy_from_slice(&root.bytes);
        }
        is_known
    }

    /// Copies the bytes at a device address inside the upload to `out`.
    pub fn read(&self, call: &Call, address: u64, out: &mut [u8]) -> Result<()> {
        self.part(&*self.wait(call)?, address, out.len())?;
        self.device.engine.transfers().read(address, out)
    }

    /// Copies `bytes` to a device address inside the upload.
    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> Result<()> {
        let state = self.wait(call)?;
        let (part, root) = (self.part(&state, address, bytes.len())?, state.root());
        root.transfers.write(address, bytes)?;
        let root_offset = state.resident.ty().root_offset;
        if part.start >= root_offset + root.bytes || part.end <= root_offset {
            return Ok(());
        }
        let mut copies = lock(&self.root);
        if copies.has_symbol_by_value() {
            return copies.reconcile(root);
        }
        let in_root = (part.start.checked_sub(root_offset)).map(|start| start..start + part.len());
        match in_root.and_then(|offsets| copies.bytes.get_mut(offsets)) {
            Some(kept) => kept.copy_from_slice(bytes),
            None => copies.bytes.clear(),
        }
        Ok(())
    }

    /// The offsets in the upload of some device bytes.
    fn part(&self, state: &State, address: u64, bytes: usize) -> Result<Range<usize>> {
        match state.resident.placed().rest(address) {
            _ if bytes == 0 => Ok(0..0),
            Some(rest) if bytes <= rest.len() => Ok(rest.start..rest.start + bytes),
            _ => Err(error!(
                InvalidArgument,
                "the part of {bytes} bytes at {address:#x} lies outside the upload of this `{}`",
                self.shape().ty
            )),
        }
    }

    /// Makes `symbol` hold the value, while the device is idle. Kernels may write through the symbol if
    /// `is_writable`.
    pub(super) fn add_symbol(&self, symbol: Symbol, is_writable: bool) -> Result<()> {
        let state = self.usable()?;
        lock(&self.root).add_symbol(state.root(), symbol)?;
        self.usage.take(is_writable);
        self.usage.put_in_symbol();
        Ok(())
    }

    pub(super) fn remove_symbol(&self, address: u64) {
        lock(&self.root).remove_symbol(address);
    }

    /// Gives up one share in the value. The last one frees its memory and the heap blocks that it owns,
    /// once the kernels on `stream` have ended.
    pub fn release(self: Arc<Self>, stream: Stream) {
        if let Some(value) = Arc::into_inner(self) {
            value.device.free(stream, (value.state, value.usage));
        }
    }
}
