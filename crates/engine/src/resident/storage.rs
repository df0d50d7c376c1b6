//! The memory of a resident value, and what launches, parts and symbols must know of that value.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_schema::Path;

use super::ValueType;
use super::arenas::Arenas;
use super::memory::Memory;
use crate::device::{Buffer, Engine, Idle, LaunchRequest, Stream};
use crate::fault::{Awaited, DeviceValue, PoisonState};
use crate::mirror::HostMirror;
use crate::traverse::Site;

/// A value's device memory, which its handle shares with its parts and with the symbols that hold it.
/// Dropping it frees the memory and the value's heap blocks, once the launches so far have ended.
pub struct Storage {
    pub(super) memory: Memory,
    contents: Mutex<Contents>,
    arenas: Mutex<Arenas>,
    poison: PoisonState,
    /// Whether the heap counts the value as one that may own blocks.
    is_owner: AtomicBool,
    external_launches: bool,
}

/// What the last upload has put in the memory.
#[derive(Clone)]
pub(super) struct Contents {
    pub ty: Arc<dyn ValueType>,
    pub bytes: usize,
}

/// A value that some work uses, and whether the work may write it.
pub type Access = (Arc<Storage>, bool);

impl Storage {
    pub(super) fn new(memory: Memory, contents: Contents, external_launches: bool) -> Arc<Self> {
        let storage = Arc::new(Self {
            memory,
            contents: Mutex::new(contents),
            arenas: Mutex::default(),
            poison: PoisonState::default(),
            is_owner: AtomicBool::new(false),
            external_launches,
        });
        if external_launches {
            (storage.engine().faults).add_external(Arc::<Self>::downgrade(&storage));
        }
        storage
    }

    /// The device that the value is on.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        self.memory.root.engine()
    }

    /// The device address of the root.
    #[inline]
    pub fn address(&self) -> u64 {
        self.memory.root.address()
    }

    /// Whether the value is fit for use.
    #[inline]
    pub fn poison_state(&self) -> &PoisonState {
        &self.poison
    }

    /// Waits for the main stream, and for the launches on other streams that use this value. Like
    /// [`Engine::synchronize`], it leaves the report of a fault to a later call.
    pub(super) fn synchronize(&self) -> Result<()> {
        let engine = self.engine();
        if !engine.has_streams() {
            return engine.synchronize();
        }
        let waited = engine.backend().main_stream().wait();
        engine.synchronize_after(
            waited.and_then(|()| self.memory.root.uses.wait()),
            Some(self),
        )
    }

    /// Synchronizes, and fails if a launch has failed or the value is poisoned.
    pub(super) fn wait(&self) -> Result<()> {
        (self.engine()).report_on(Awaited::Value(self), self.synchronize())?;
        self.poison.check()
    }

    fn contents(&self) -> Contents {
        lock(&self.contents).clone()
    }

    pub(super) fn upload_bytes(&self) -> usize {
        lock(&self.contents).bytes
    }

    /// A mirror of the value, its arenas and the heap. The caller has waited for launches.
    pub fn mirror(&self) -> Result<HostMirror> {
        self.mirror_when(Idle::Wait)
    }

    fn mirror_when(&self, idle: Idle) -> Result<HostMirror> {
        let upload = self.memory.regions(self.upload_bytes());
        (self.engine()).mirror(upload, lock(&self.arenas).addresses(), idle)
    }

    /// Frees the old value's heap blocks and arenas, since new `contents` are about to overwrite it.
    pub(super) fn replace(&self, contents: Contents) -> Result<()> {
        self.free_blocks()?;
        *lock(&self.arenas) = Arenas::default();
        *lock(&self.contents) = contents;
        Ok(())
    }

    /// Finds `bytes` at a multiple of `align` in an overflow arena. Nothing else is using the value.
    pub(super) fn allocate_in_arena(&self, bytes: usize, align: usize) -> Result<u64> {
        if let Some(address) = lock(&self.arenas).take(bytes, align) {
            return Ok(address);
        }
        // Walking and allocating may collect a fault, which looks into this value. So the arenas are
        // not locked meanwhile.
        let upload_bytes = self.upload_bytes();
        if lock(&self.arenas).is_worth_collecting(upload_bytes) {
            let (mirror, pointers) = self.heap_pointers()?;
            mirror.check()?;
            lock(&self.arenas).retain(pointers);
        }
        let size = lock(&self.arenas).next_size(bytes);
        let arena = Buffer::new(self.engine(), size, align)?;
        Ok(lock(&self.arenas).add(arena, bytes))
    }

    fn heap_pointers(&self) -> Result<(HostMirror, Vec<u64>)> {
        let (mirror, threads) = (self.mirror()?, self.engine().transfers().threads());
        let pointers = self.contents().ty.heap_pointers(&mirror, threads);
        Ok((mirror, pointers))
    }

    /// Notes that a kernel is about to get the chance to put heap blocks in the value.
    #[inline]
    pub fn may_grow(&self) {
        let can_own = || lock(&self.contents).ty.can_own_blocks();
        if !self.is_owner() && can_own() && !self.is_owner.swap(true, SeqCst) {
            self.engine().heap.add_owner();
        }
    }

    /// Whether a launch of the engine's may have given the value heap blocks.
    #[inline]
    pub(super) fn is_owner(&self) -> bool {
        self.is_owner.load(SeqCst)
    }

    /// Takes back [`may_grow`](Self::may_grow), for a value that no kernel has written after all.
    pub fn disown(&self) -> Result<()> {
        match self.is_owner.swap(false, SeqCst) {
            true => self.engine().remove_owner(|| Ok(())),
            false => Ok(()),
        }
    }

    /// If the value may own heap blocks, waits for queued launches and frees those blocks. The value's
    /// pointers then dangle.
    fn free_blocks(&self) -> Result<()> {
        let engine = self.engine();
        let free_each = || {
            let (mirror, pointers) = self.heap_pointers()?;
            engine.free_blocks(&mirror, pointers)
        };
        if self.is_owner.swap(false, SeqCst) {
            return engine.remove_owner(free_each);
        }
        let is_exposed = self.external_launches && engine.has_external_heap();
        if is_exposed && self.contents().ty.can_own_blocks() && engine.heap_stats()?.live_bytes > 0
        {
            return free_each();
        }
        Ok(())
    }
}

impl DeviceValue for Storage {
    fn locate(&self, site: &Site) -> Option<Path> {
        let mirror = self.mirror_when(Idle::Already).ok()?;
        let path = self.contents().ty.locate(&mirror, site);
        mirror.check().ok().and(path)
    }

    fn poison_state(&self) -> &PoisonState {
        &self.poison
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if self.external_launches {
            self.engine().faults.remove_external(self);
        }
        if let Err(error) = self.free_blocks() {
            tracing::debug!("while freeing heap blocks: {error}");
        }
        if !lock(&self.arenas).is_empty() {
            // Arenas keep no record of their uses. If this wait fails, the device is lost.
            let _ = self.memory.root.uses.wait();
        }
    }
}

impl Engine {
    /// Has `work` queue something on `stream`, or else on the main stream, behind the earlier work that
    /// conflicts with its `accesses`.
    #[inline]
    pub fn in_order<R>(
        &self,
        stream: Option<&Stream>,
        accesses: &[Access],
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if !self.has_streams() {
            return work();
        }
        let buffers = (accesses.iter()).map(|(value, writes)| (&value.memory.root.uses, *writes));
        self.enqueue(stream, buffers, work)
    }

    /// Like [`in_order`](Self::in_order), where `queue` makes a launch with the dynamic shared memory
    /// that it is given. If the kernel records a fault, the values that it may write are poisoned.
    #[inline]
    pub fn launch(
        &self,
        request: LaunchRequest<'_>,
        accesses: &[Access],
        queue: impl FnOnce(usize) -> Result<()>,
    ) -> Result<()> {
        self.in_order(request.stream, accesses, || {
            self.log_launch(request, accesses, queue)
        })
    }
}
