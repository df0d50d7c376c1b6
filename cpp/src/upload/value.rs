//! A value on the device, and the calls that read or write some bytes of it.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, Weak};

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::mirror::{Forwarding, HostMirror};
use nestra_engine::resident::Resident;

use super::memory::{DeviceMemory, MemorySet};
use super::registry::{Entry, Registry};
use super::root::{RootCopies, RootPlace};
use super::send::{HostValue, Seen, SendOptions, send};
use crate::abi::{Call, Given, Shape, Symbol};
use crate::destination::Destination;
use crate::device::{Device, Usage};
use crate::given::{GivenPointers, Pointee, explain_crash};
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
    /// It is set once kernels can change the value's pointers.
    pub(super) exposure: OnceLock<Entry<Value>>,
    /// How many updates may have moved arrays of the value.
    pub(super) updates: AtomicU64,
}

/// The values whose pointers kernels can change. A share that is taken from here must go to `Value::release`.
pub(super) static VALUES: Registry<Value> = Registry::new();

/// An upload that a value points to by `f.resident`.
#[derive(Clone)]
pub(super) struct ResidentShare {
    pub value: Arc<Value>,
    /// The pointer that the host value has for it, or 0 if that is not known.
    pub host: usize,
    /// The device address of the part whose update has named it, or 0 for the whole value. It is `None` if
    /// a kernel has moved the pointer here.
    pub part: Option<u64>,
}

/// What an update changes.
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
    /// The memory of other uploads that the root led into at the last `value()`, or before the last exchange by
    /// `set_value`. The program's copy of that root may be all that leads there, and no search finds it.
    pub held_for_host: Mutex<MemorySet>,
    /// How many arrays and objects that are still in use lie in `own`, once they have been counted.
    pub array_count: Mutex<Option<usize>>,
    /// How many arrays and objects the last walk has met, with those in the heap.
    pub walked_count: AtomicUsize,
    /// Whether the host has given the value other pointers than those of the upload's plan.
    pub is_relinked: AtomicBool,
    /// Whether `set_value` has given it such pointers, so that the program holds those pointers.
    pub has_set_value: AtomicBool,
    pub residents: Mutex<Vec<ResidentShare>>,
    /// This lock is taken after that of the value's `root`.
    pub given: Mutex<GivenPointers>,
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
            held_for_host: Mutex::default(),
            array_count: Mutex::default(),
            walked_count: AtomicUsize::new(0),
            is_relinked: AtomicBool::new(false),
            has_set_value: AtomicBool::new(false),
            residents: Mutex::default(),
            given: Mutex::default(),
        }
    }

    /// A mirror of the value, of the memory that it has borrowed, and of `more`.
    pub fn mirror(&self, more: &MemorySet) -> Result<HostMirror> {
        let mut all = lock(&self.borrowed).clone();
        more.iter().for_each(|(held, _)| all.add(held, 0));
        let mirror = self.resident.storage().mirror_with(&all.addresses())?;
        Ok(mirror.forwarding(self.forwarding()))
    }

    pub fn forwarding(&self) -> Forwarding {
        lock(&self.given).forwarding()
    }

    /// The address of the root in the upload.
    pub fn root_address(&self) -> u64 {
        self.resident.storage().address() + self.resident.ty().root_offset as u64
    }

    pub fn root(&self) -> RootPlace<'_> {
        let (values, forwarding) = (&self.resident.ty().root().values, self.forwarding());
        RootPlace {
            transfers: self.resident.storage().engine().transfers(),
            address: forwarding.to_proxy(self.root_address()),
            bytes: values.bytes(),
            pointer: values.shape().ty.is_pointer.then_some(forwarding),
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

    /// Notes that the calling thread has taken a device pointer to the value. If it `reaches_pointers`,
    /// kernels can get to those of the value through it.
    fn take(&self, is_writable: bool, reaches_pointers: bool) {
        self.usage.take(is_writable);
        if is_writable && reaches_pointers && self.shape.has_children() {
            self.exposure.get_or_init(|| VALUES.add(&self.this));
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
        let borrowed = lock(&state.borrowed).upload_bytes();
        state.resident.bytes() + borrowed + lock(&state.given).bytes()
    }

    /// The place in the upload of what `OnDevice::get` points to.
    pub(super) fn pointee(&self, state: &State) -> Pointee {
        let root = lock(&self.root);
        let pointer = root
            .bytes
            .first_chunk()
            .filter(|_| self.shape.ty.is_pointer);
        Pointee {
            address: pointer.map_or(state.root_address(), |word| u64::from_ne_bytes(*word)),
            layout: state.seen.pointee_layout,
            is_shared: state.seen.is_pointee_shared,
        }
    }

    /// What `get()` would return.
    pub(super) fn pointer_for_kernels(&self) -> u64 {
        let state = self.state();
        let pointee = self.pointee(&state);
        state.forwarding().to_proxy(pointee.address)
    }

    /// Waits for the call's stream, and fails if the value cannot be used.
    pub(super) fn wait(&self, call: &Call) -> Result<RwLockReadGuard<'_, State>> {
        self.wait_for_device(call)?;
        self.usable()
    }

    pub(super) fn wait_for_device(&self, call: &Call) -> Result<()> {
        let waited = self.device.wait(call, Some(&self.usage));
        waited.map_err(|error| explain_crash(error, || lock(&self.state().given).has_canaries()))
    }

    pub(super) fn has_old_memory(&self) -> bool {
        lock(&self.state().given).has_old_memory()
    }

    /// Takes over what kernels have written to the proxy, before the value is walked. Even a poisoned
    /// value has heap blocks to free. If this fails, the value's next call says so.
    pub(super) fn reconcile_old_memory(&self) {
        if self.has_old_memory() && self.usable().is_err() {
            drop(lock(&self.state().given).copy_back());
        }
    }

    /// Fails if the value is freed or poisoned, and else makes it agree with its symbols and its
    /// proxy. The device is idle.
    pub(super) fn usable(&self) -> Result<RwLockReadGuard<'_, State>> {
        let state = self.state();
        state.resident.storage().root_buffer().check_not_freed()?;
        let poison = state.resident.storage().poison_state();
        poison.check()?;
        let reconcile = || {
            lock(&state.given).check()?;
            lock(&self.root).reconcile(state.root())?;
            lock(&state.given).copy_back()
        };
        reconcile().inspect_err(|cause| {
            if cause.kind() == ErrorKind::InvalidData {
                poison.poison("", cause);
            }
        })?;
        Ok(state)
    }

    /// The device address of the root, which may be `given` to the program.
    pub fn root_address(&self, given: Given) -> u64 {
        let state = self.state();
        self.give(&state, given, state.root_address())
    }

    /// What the program gets for this device `address` of a part.
    pub fn give_part(&self, address: u64) -> u64 {
        let state = self.state();
        let address = state.forwarding().to_original(address);
        match self.pointee(&state).contains(address) {
            true => self.give(&state, Given::Pointee, address),
            false => self.give(&state, Given::Inner, address),
        }
    }

    /// Once some address has been `given` to the program, kernels may change the value.
    fn give(&self, state: &State, given: Given, address: u64) -> u64 {
        if given != Given::Nothing {
            self.take(true, true);
            lock(&self.root).is_exposed = true;
        }
        lock(&state.given).give(given, address)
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
            out.copy_from_slice(&self.usable()?.root().read()?);
        }
        let is_plain_array = self.shape.ty.is_pointer && self.shape.row_element.is_some();
        self.take(is_writable, !is_plain_array);
        let state = self.state();
        let borrowed = lock(&state.borrowed).clone();
        *lock(&state.held_for_host) = borrowed;
        let mut given = lock(&state.given);
        match out.first_chunk_mut().filter(|_| self.shape.ty.is_pointer) {
            Some(word) => {
                *word = given
                    .give(Given::Pointee, u64::from_ne_bytes(*word))
                    .to_ne_bytes()
            }
            None => given.give_inner(),
        }
        Ok(())
    }

    /// Copies the host's copy of the root to `out`, unless a kernel may have changed the root.
    fn copy_unchanged_root(&self, out: &mut [u8]) -> bool {
        let (state, root) = (self.state(), lock(&self.root));
        // A root that is a pointer stands for what it points to. It is no value of its own to
        // kernels.
        let is_pointer = self.shape().ty.is_pointer;
        let is_reachable =
            root.is_exposed || root.has_symbol_by_value() || state.seen.is_pointee_shared;
        let is_known = root.bytes.len() == out.len() && (is_pointer || !is_reachable);
        if is_known {
            out.copy_from_slice(&root.bytes);
        }
        is_known
    }

    /// Copies the bytes at a device address inside the upload to `out`.
    pub fn read(&self, call: &Call, address: u64, out: &mut [u8]) -> Result<()> {
        let state = self.wait(call)?;
        let address = state.forwarding().to_original(address);
        self.check_part(&state, address, out.len())?;
        state.seen.has_read_parts.raise();
        self.device.engine.transfers().read(address, out)
    }

    /// Copies `bytes` to a device address inside the upload.
    pub fn write(&self, call: &Call, address: u64, bytes: &[u8]) -> Result<()> {
        let state = self.wait(call)?;
        let address = state.forwarding().to_original(address);
        self.check_part(&state, address, bytes.len())?;
        self.write_everywhere(&state, address, bytes)
    }

    /// Writes `bytes` to an `address` in the value, and to every copy of that place.
    pub(super) fn write_everywhere(&self, state: &State, address: u64, bytes: &[u8]) -> Result<()> {
        // The proxy comes first, since a wait on another thread may copy it back at any time.
        lock(&state.given).write(address, bytes)?;
        self.device.engine.transfers().write(address, bytes)?;
        let (start, root, mut copies) = (state.root_address(), state.root(), lock(&self.root));
        if address >= start + root.bytes as u64 || address + bytes.len() as u64 <= start {
            return Ok(());
        }
        if copies.has_symbol_by_value() {
            return copies.reconcile(root);
        }
        let offsets = (address.checked_sub(start)).map(|it| it as usize..it as usize + bytes.len());
        match offsets.and_then(|it| copies.bytes.get_mut(it)) {
            Some(kept) => kept.copy_from_slice(bytes),
            None => copies.bytes.clear(),
        }
        Ok(())
    }

    /// Fails unless some device bytes lie in the upload, or in memory that it has borrowed.
    pub(super) fn check_part(&self, state: &State, address: u64, bytes: usize) -> Result<()> {
        match state
            .resident
            .placed()
            .rest(address)
            .map_or(0, |it| it.len())
        {
            room if bytes <= room || lock(&state.borrowed).contain(address, bytes) => Ok(()),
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
        self.take(is_writable, true);
        self.usage.put_in_symbol();
        Ok(())
    }

    pub(super) fn remove_symbol(&self, address: u64) {
        lock(&self.root).remove_symbol(address);
    }
}
