//! A value on the device, and the calls that read or write some bytes of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, Weak};

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::process::PerProcess;
use nestra_backend::{error, lock};
use nestra_engine::mirror::HostMirror;
use nestra_engine::resident::Resident;

use super::memory::{DeviceMemory, MemorySet};
use super::root::{RootCopies, RootPlace};
use super::send::{HostValue, Seen, SendOptions, send};
use crate::abi::{Call, Given, Shape, Symbol};
use crate::destination::Destination;
use crate::device::{Device, Usage};
use crate::given_pointers::{Pointee, explain_crash};
use crate::host_buffer::HostBuffer;
use crate::value::{Context, Describer, Failed, Run};
use crate::walks::described_type::DescribedType;

/// The share of a `nestra::OnDevice` in its value. Symbols may have others.
pub struct Upload(pub Arc<Value>);

/// One value on a device, with all that later calls need to know of it.
pub struct Value {
    pub(super) device: Arc<Device>,
    /// The shape of the root as the first upload described it.
    shape: &'static Shape,
    pub(super) usage: Arc<Usage>,
    pub(super) state: RwLock<State>,
    /// The copies of the root. This lock is taken after that of `state`.
    pub(super) root: Mutex<RootCopies>,
    /// The values that `f.resident` has made point to this one.
    pub(super) dependents: Mutex<Vec<Weak<Value>>>,
    pub(super) this: Weak<Value>,
    /// The value's entry in [`EXPOSED`], once kernels can change its pointers.
    pub(super) exposure: OnceLock<Exposure>,
    /// How many updates may have moved arrays of the value.
    pub(super) updates: AtomicU64,
}

/// The values whose pointers kernels can change, by their host address.
pub(super) static EXPOSED: PerProcess<Mutex<BTreeMap<usize, Weak<Value>>>> = PerProcess::new();

/// A value's entry in [`EXPOSED`].
pub(super) struct Exposure(usize);

impl Drop for Exposure {
    fn drop(&mut self) {
        lock(EXPOSED.get()).remove(&self.0);
    }
}

/// What an update replaces.
pub(super) struct State {
    pub resident: Resident<DescribedType>,
    /// The description as the upload was given it. Only an update runs it again.
    pub description: Run,
    pub seen: Seen,
    /// The host copy of the last `download_into`. It is kept since fresh pages cost more than the
    /// copy.
    pub buffer: Mutex<Option<HostBuffer>>,
    /// The memory of `resident`.
    pub own: Arc<DeviceMemory>,
    /// The other memory that the value keeps alive, and how many arrays it is known to have there.
    pub borrowed: Mutex<MemorySet>,
    /// How many arrays and objects that are still in use lie in `own`, once they have been counted.
    pub array_count: Mutex<Option<usize>>,
    /// Whether the host has given the value other pointers than those of the upload's plan.
    pub is_relinked: AtomicBool,
    /// Whether `set_value` has given it such pointers, so that the program holds those pointers.
    pub has_set_value: AtomicBool,
    /// The values that `f.resident` has named.
    pub residents: Mutex<Vec<Arc<Value>>>,
}

impl State {
    pub fn new(
        resident: Resident<DescribedType>,
        description: Run,
        seen: Seen,
        value: usize,
    ) -> Self {
        Self {
            own: DeviceMemory::of(resident.storage(), value),
            resident,
            description,
            seen,
            buffer: Mutex::default(),
            borrowed: Mutex::default(),
            array_count: Mutex::default(),
            is_relinked: AtomicBool::new(false),
            has_set_value: AtomicBool::new(false),
            residents: Mutex::default(),
        }
    }

    /// A mirror of the value, of the memory that it has borrowed, and of `more`.
    pub fn mirror(&self, more: &MemorySet) -> Result<HostMirror> {
        let mut all = lock(&self.borrowed).clone();
        more.iter().for_each(|(held, _)| all.add(held, 0));
        self.resident.storage().mirror_with(&all.addresses())
    }

    pub fn root(&self) -> RootPlace<'_> {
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
        let (cx, mut resident) = (Context::new(call, &device.engine), None);
        let description = Run::root(describer, &cx);
        let send_options = SendOptions {
            as_segments: false,
            separate: device.options.separate_arrays,
        };
        let destination = &mut Destination::New(&device.engine, device.options, &mut resident);
        let sent = send(cx, &description, host, send_options, destination)?;
        Ok(Self::new(
            device,
            resident.ok_or(Failed)?,
            description,
            sent,
        ))
    }

    /// Takes over `resident`, with what its upload has seen and the bytes of its root if those are
    /// kept.
    pub(super) fn new(
        device: Arc<Device>,
        resident: Resident<DescribedType>,
        description: Run,
        (seen, root_bytes): (Seen, Vec<u8>),
    ) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            usage: device.usage(resident.storage()),
            device,
            shape: description.values.shape(),
            state: RwLock::new(State::new(
                resident,
                description,
                seen,
                this.as_ptr().addr(),
            )),
            root: Mutex::new(RootCopies::new(root_bytes)),
            dependents: Mutex::default(),
            this: this.clone(),
            exposure: OnceLock::new(),
            updates: AtomicU64::new(0),
        })
    }

    /// Notes that the calling thread has taken a device pointer to the value.
    fn take(&self, is_writable: bool) {
        self.usage.take(is_writable);
        if is_writable && self.shape.has_children() {
            self.exposure.get_or_init(|| {
                let key = self.this.as_ptr().addr();
                lock(EXPOSED.get()).insert(key, self.this.clone());
                Exposure(key)
            });
        }
    }

    /// The type of the root, and the way it is described.
    pub fn shape(&self) -> &'static Shape {
        self.shape
    }

    /// A number that changes whenever an update may have moved arrays of the value.
    pub fn updates(&self) -> u64 {
        self.updates.load(Relaxed)
    }

    pub(super) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The device memory that the value takes, with the old memory and that of the other uploads
    /// which it keeps alive.
    pub fn bytes(&self) -> usize {
        let state = self.state();
        let borrowed: usize = lock(&state.borrowed)
            .iter()
            .map(|(it, _)| it.upload_bytes())
            .sum();
        state.resident.bytes() + borrowed + lock(&self.root).given.bytes()
    }

    /// The device pointer that `OnDevice::get` returns.
    pub(super) fn device_pointer(&self, state: &State) -> u64 {
        let root = lock(&self.root);
        let pointer = root
            .bytes
            .first_chunk()
            .filter(|_| self.shape().ty.is_pointer);
        pointer.map_or(state.root().address, |word| u64::from_ne_bytes(*word))
    }

    pub(super) fn pointee(&self, state: &State) -> Pointee {
        // An image does not tell whether its pointers lead to the root, unless it is a tree.
        let is_tree_root = !self.shape.ty.is_pointer && !state.seen.has_segments();
        Pointee {
            address: self.device_pointer(state),
            bytes: (state.seen.pointee_bytes).or(is_tree_root.then_some(self.shape.ty.size)),
        }
    }

    /// Waits for the call's stream, and fails if the value cannot be used.
    pub(super) fn wait(&self, call: &Call) -> Result<RwLockReadGuard<'_, State>> {
        self.wait_for_device(call)?;
        self.usable()
    }

    pub(super) fn wait_for_device(&self, call: &Call) -> Result<()> {
        let waited = self.device.wait(call, Some(&self.usage));
        waited.map_err(|error| explain_crash(error, || lock(&self.root).given.has_canaries()))
    }

    /// Takes over what kernels have written through a pointer to old memory, before the value is
    /// walked. If that fails the value is poisoned, and its next call says so.
    pub(super) fn reconcile_old_memory(&self) {
        if lock(&self.root).given.has_old_memory() {
            drop(self.usable());
        }
    }

    /// Fails if the value is freed or poisoned, and else makes it agree with its symbols. The device
    /// is idle.
    pub(super) fn usable(&self) -> Result<RwLockReadGuard<'_, State>> {
        let state = self.state();
        state.resident.storage().root_buffer().check_not_freed()?;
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

    /// The device address of the root. If some address is `given` to the program, kernels may
    /// change the value from now on.
    pub fn root_address(&self, given: Given) -> u64 {
        if given != Given::Nothing {
            self.take(true);
            let mut root = lock(&self.root);
            root.is_exposed = true;
            root.given.note(given);
        }
        self.state().root().address
    }

    /// Notes that the program gets this device `address` of a part.
    pub fn give_part(&self, address: u64) {
        let pointee = self.pointee(&self.state());
        let offset = address.wrapping_sub(pointee.address);
        self.root_address(match offset < pointee.bytes.unwrap_or(0) as u64 {
            true => Given::Pointee,
            false => Given::Inner,
        });
    }

    /// Makes the root agree with the symbols that hold copies of it, before a kernel gets an
    /// address in the upload. It waits only if there is such a symbol.
    pub fn reconcile_symbols(&self, call: &Call) -> Result<()> {
        if !lock(&self.root).has_symbol_by_value() {
            return Ok(());
        }
        (self.device).wait_between_arguments(call, Some(&self.usage))?;
        self.usable().map(drop)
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
        self.take(is_writable);
        lock(&self.root).given.note(match self.shape.ty.is_pointer {
            true => Given::Pointee,
            false => Given::Inner,
        });
        Ok(())
    }

    /// Copies the host's copy of the root to `out`, unless a kernel may have changed the root.
    fn copy_unchanged_root(&self, out: &mut [u8]) -> bool {
        let (state, root) = (self.state(), lock(&self.root));
        // A root that is a pointer stands for what it points to. It is no value of its own to
        // kernels.
        let is_pointer = self.shape().ty.is_pointer;
        let is_reachable =
            root.is_exposed || root.has_symbol_by_value() || state.seen.pointee_bytes.is_none();
        let is_known = root.bytes.len() == out.len() && (is_pointer || !is_reachable);
        if is_known {
            out.copy_from_slice(&root.bytes);
        }
        is_known
    }

    /// Copies the bytes at a device address inside the upload to `out`.
    pub fn read(&self, call: &Call, address: u64, out: &mut [u8]) -> Result<()> {
        let state = self.wait(call)?;
        self.part(&state, address, out.len())?;
        state.seen.has_read_parts.raise();
        self.device.engine.transfers().read(address, out)
    }

    /// Copies `bytes` to a device address inside the upload.
    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> Result<()> {
        let state = self.wait(call)?;
        let part = self.part(&state, address, bytes.len())?;
        self.device.engine.transfers().write(address, bytes)?;
        self.note_write(&state, part, Some(bytes))
    }

    /// Replaces the root with `bytes`, whose pointers are device pointers.
    pub fn set_value(&self, call: &Call, bytes: &[u8]) -> Result<()> {
        let (ty, cx) = (self.shape.ty, Context::new(call, &self.device.engine));
        // A pointer to managed memory, which the root may have already, is the host's too.
        let mut old = vec![0; bytes.len()];
        self.read(call, self.root_address(Given::Nothing), &mut old)?;
        let is_new = |word: &[u8; 8]| !old.as_chunks().0.contains(word);
        let pointers = (ty.reflected().pointers.iter())
            .filter_map(|it| Some((it.offset, bytes[it.offset..].first_chunk()?)));
        for (offset, word) in pointers {
            if is_new(word) && cx.address_space.is_address(usize::from_ne_bytes(*word)) {
                return Err(error!(
                    InvalidArgument,
                    "this `{ty}` has a host pointer at byte offset {offset}. `set_value` takes a root \
                     that `value()` has given; for a host value, call `update`"
                ));
            }
        }
        self.write(call, self.root_address(Given::Nothing), bytes)?;
        let state = self.state();
        state.is_relinked.store(true, Relaxed);
        state.has_set_value.store(true, Relaxed);
        // The host may have swapped its own pointers too, or not.
        lock(&state.seen.members).forget_buffers();
        state.seen.note_resent();
        Ok(())
    }

    /// Brings the copies of the root up to date, after the offsets `part` of the upload have been
    /// written, with `bytes` if those are known.
    pub(super) fn note_write(
        &self,
        state: &State,
        part: Range<usize>,
        bytes: Option<&[u8]>,
    ) -> Result<()> {
        let (root, mut copies) = (state.root(), lock(&self.root));
        copies.given.merge()?;
        let root_offset = state.resident.ty().root_offset;
        if part.start >= root_offset + root.bytes || part.end <= root_offset {
            return Ok(());
        }
        if copies.has_symbol_by_value() {
            return copies.reconcile(root);
        }
        let in_root = (part.start.checked_sub(root_offset)).map(|start| start..start + part.len());
        match in_root
            .and_then(|offsets| copies.bytes.get_mut(offsets))
            .zip(bytes)
        {
            Some((kept, bytes)) => kept.copy_from_slice(bytes),
            None => copies.bytes.clear(),
        }
        Ok(())
    }

    /// The offsets in the upload of some device bytes. They are empty for borrowed memory.
    pub(super) fn part(&self, state: &State, address: u64, bytes: usize) -> Result<Range<usize>> {
        match state.resident.placed().rest(address) {
            _ if bytes == 0 => Ok(0..0),
            Some(rest) if bytes <= rest.len() => Ok(rest.start..rest.start + bytes),
            _ if lock(&state.borrowed).contain(address, bytes) => Ok(0..0),
            _ => Err(error!(
                InvalidArgument,
                "the part of {bytes} bytes at {address:#x} lies outside the upload of this `{}`",
                self.shape().ty
            )),
        }
    }

    /// Makes `symbol` hold the value, while the device is idle. Kernels may write through the
    /// symbol if `is_writable`.
    pub(super) fn add_symbol(&self, symbol: Symbol, is_writable: bool) -> Result<()> {
        let state = self.usable()?;
        lock(&self.root).add_symbol(state.root(), symbol)?;
        self.take(is_writable);
        self.usage.put_in_symbol();
        Ok(())
    }

    pub(super) fn remove_symbol(&self, address: u64) {
        lock(&self.root).remove_symbol(address);
    }
}
