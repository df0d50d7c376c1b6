//! The memory of a resident value, and what launches, parts and symbols must know of that value.

use std::ops::Range;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex};

use nestra_backend::error::{self, ErrorKind, Result};
use nestra_backend::lock;
use nestra_schema::Path;

use super::ValueType;
use super::arenas::Arenas;
use super::memory::Memory;
use super::moves::{Member, Membership};
use crate::device::{Buffer, Engine, Idle, OwnershipLock};
use crate::fault::{Awaited, DeviceValue, PoisonState};
use crate::gather::Subject;
use crate::mirror::HostMirror;
use crate::plan::Plan;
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
    /// Whether the memory is kept although no value is in it any more.
    is_vacated: AtomicBool,
    pub(super) membership: Membership<Self>,
    /// How often queued work has been given the root to write.
    writes: AtomicU64,
    /// How many launches could move the value's parts without being given the value.
    indirect_moves: AtomicU64,
    /// Whether the type has containers or boxes.
    pub(super) can_own_memory: bool,
    pub(super) has_shared_pointers: bool,
}

/// What the last upload has put in the memory.
#[derive(Clone)]
pub(super) struct Contents {
    pub ty: Arc<dyn ValueType>,
    pub bytes: usize,
    /// Whether the upload has anything behind its root.
    has_out_of_line_data: bool,
    /// Whether the plan knows only the root, as that of a restored value does.
    is_root_only: bool,
}

impl Contents {
    pub fn new(ty: Arc<dyn ValueType>, plan: &Plan) -> Self {
        Self {
            ty,
            bytes: plan.bytes,
            has_out_of_line_data: plan.bytes > plan.extents[0].bytes(),
            is_root_only: plan.is_root_only,
        }
    }
}

impl Storage {
    pub(super) fn new(memory: Memory, contents: Contents, external_launches: bool) -> Arc<Self> {
        let storage = Arc::new(Self {
            memory,
            membership: Membership::default(),
            writes: AtomicU64::new(0),
            indirect_moves: AtomicU64::new(0),
            can_own_memory: contents.ty.can_own_blocks(),
            has_shared_pointers: contents.ty.has_shared_pointers(),
            contents: Mutex::new(contents),
            arenas: Mutex::default(),
            poison: PoisonState::default(),
            is_owner: AtomicBool::new(false),
            external_launches,
            is_vacated: AtomicBool::new(false),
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

    /// The allocation that starts with the root.
    #[inline]
    pub fn root_buffer(&self) -> &Buffer {
        &self.memory.root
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

    /// A count that grows whenever work that may write the root is queued.
    #[inline]
    pub fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    /// Notes that such work is about to be queued.
    #[inline]
    pub fn note_write(&self) {
        self.writes.fetch_add(1, Relaxed);
    }

    /// Notes that a kernel can grow or rearrange the value through a symbol, while its parts are in use.
    pub fn note_indirect_move(&self) {
        self.indirect_moves.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn indirect_moves(&self) -> u64 {
        self.indirect_moves.load(Relaxed)
    }

    /// Finds out what kernels have moved between this value and others, so that its memory can be freed
    /// or used again.
    pub(super) fn leave_group(&self) -> Result<()> {
        if !self.membership.is_in_group() {
            return Ok(());
        }
        let _lock = self.engine().lock_ownership()?;
        self.membership.dissolve()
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
        self.mirror_when(Idle::Wait, &[])
    }

    /// Like [`mirror`](Self::mirror), for a value whose pointers may also lead to the `borrowed`
    /// addresses. The caller keeps those alive.
    pub fn mirror_with(&self, borrowed: &[Range<u64>]) -> Result<HostMirror> {
        self.mirror_when(Idle::Wait, borrowed)
    }

    /// The addresses of the allocations that hold the upload.
    pub fn allocated(&self) -> Vec<Range<u64>> {
        let regions = self.memory.regions(self.memory.root.capacity());
        regions.into_iter().map(|it| it.addresses).collect()
    }

    fn mirror_when(&self, idle: Idle, borrowed: &[Range<u64>]) -> Result<HostMirror> {
        let upload = self.memory.regions(self.upload_bytes());
        // The group comes first, since it hands its allocations on before it is dissolved.
        let mut others = self.membership.allocations();
        others.extend(lock(&self.arenas).allocations());
        others.retain(|it| !Arc::ptr_eq(it, &self.memory.root));
        others.sort_unstable_by_key(|it| it.address());
        others.dedup_by_key(|it| it.address());
        let others = others.iter().map(|it| it.addresses());
        let others = others.chain(borrowed.iter().cloned()).collect();
        self.engine().mirror(upload, others, idle)
    }

    /// Frees the old value's heap blocks and arenas, since new `contents` are about to overwrite it.
    pub(super) fn replace(&self, contents: Contents) -> Result<()> {
        self.free_blocks()?;
        *lock(&self.arenas) = Arenas::default();
        *lock(&self.contents) = contents;
        Ok(())
    }

    /// Frees the heap blocks of a value that an update has replaced. Its bytes may then be overwritten.
    pub fn vacate(&self) -> Result<()> {
        let freed = self.free_blocks();
        self.is_vacated.store(true, Relaxed);
        freed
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
    pub(super) fn may_grow(&self) {
        if !self.is_owner() && self.can_own_memory && !self.is_owner.swap(true, SeqCst) {
            self.engine().heap.add_owner();
        }
    }

    /// Whether a launch of the engine's may have given the value heap blocks.
    #[inline]
    pub(crate) fn is_owner(&self) -> bool {
        self.is_owner.load(SeqCst)
    }

    /// Whether the value is likely to lie otherwise than a plan says, and kernels could put it in order.
    pub(super) fn is_worth_gathering(&self) -> bool {
        self.is_owner() || lock(&self.contents).is_root_only && self.engine().has_kernels()
    }

    /// Notes that a value has no heap blocks, since the launch that was to write it has failed.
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
            let (mirror, ty, root) = (self.mirror()?, self.contents().ty, (self.address(), 0));
            let subject =
                (ty.typed()).and_then(|typed| Subject::if_large(engine, typed, &mirror, root));
            if subject.map_or(Ok(false), |subject| subject.free_blocks())? {
                return Ok(());
            }
            engine.free_blocks(
                &mirror,
                ty.heap_pointers(&mirror, engine.transfers().threads()),
            )
        };
        if self.is_owner.swap(false, SeqCst) {
            return engine.remove_owner(free_each);
        }
        let is_exposed = self.external_launches && engine.has_external_heap();
        if is_exposed
            && self.can_own_memory
            && !self.is_vacated.load(Relaxed)
            && !self.memory.root.was_freed()
            && engine.heap_has_live_blocks()?
        {
            return free_each();
        }
        Ok(())
    }
}

impl Member for Storage {
    fn membership(&self) -> &Membership<Self> {
        &self.membership
    }

    fn allocations(&self) -> Vec<Arc<Buffer>> {
        let mut all = lock(&self.arenas).allocations();
        all.extend((lock(&self.contents).has_out_of_line_data).then(|| self.memory.root.clone()));
        all
    }

    fn keep_reached(&self, candidates: &[Arc<Buffer>]) -> Result<()> {
        let mut foreign = candidates.to_vec();
        foreign.retain(|it| !Arc::ptr_eq(it, &self.memory.root) && !lock(&self.arenas).has(it));
        if !foreign.is_empty() {
            self.synchronize()?;
            let (mirror, pointers) = self.heap_pointers()?;
            mirror.check()?;
            lock(&self.arenas).adopt(foreign, pointers);
        }
        Ok(())
    }

    fn check_shared_pointers(&self) -> Result<()> {
        self.synchronize()?;
        let (mirror, threads) = (self.mirror()?, self.engine().transfers().threads());
        let found = self.contents().ty.unknown_shared_pointer(&mirror, threads);
        mirror.check()?;
        if let Some(path) = found.as_ref().and_then(|invalid| invalid.path()) {
            let message = format!(
                "a kernel has made `{path}` point to a shared value of another upload; upload both \
                 values as one"
            );
            (self.poison).poison("", &error::at_path(ErrorKind::InvalidData, path, message));
        }
        Ok(())
    }
}

impl DeviceValue for Storage {
    fn locate(&self, site: &Site) -> Option<Path> {
        if self.is_vacated.load(Relaxed) {
            return None;
        }
        let mirror = self.mirror_when(Idle::Already, &[]).ok()?;
        let path = self.contents().ty.locate(&mirror, site);
        mirror.check().ok().and(path)
    }

    fn poison_state(&self) -> &PoisonState {
        &self.poison
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // In a forked child, the memory and its locks belong to the parent.
        if self.engine().backend().check_process().is_err() {
            return;
        }
        if self.external_launches {
            self.engine().faults.remove_external(self);
        }
        if let Err(error) = self.free_blocks() {
            tracing::debug!("while freeing heap blocks: {error}");
        }
        if self.membership.is_in_group() || !lock(&self.arenas).is_empty() {
            // Only the root keeps a record of its uses. If this wait fails, the device is lost.
            let _ = self.memory.root.uses.wait();
        }
        // If the group cannot be dissolved now, it keeps the memory until another member leaves it.
        if !OwnershipLock::is_held()
            && let Err(error) = self.leave_group()
        {
            tracing::debug!("while looking for moved memory: {error}");
        }
    }
}
