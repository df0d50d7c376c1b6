//! Uploading a value, and replacing it.

use std::sync::Arc;

use nestra_backend::error::{ErrorKind, Result};

use super::memory::Memory;
use super::storage::{Contents, Storage};
use super::{HostValue, Options, ValueType};
use crate::capacity::check_size;
use crate::device::{Buffer, Engine};
use crate::plan::Plan;
use crate::transfer::PlacedPlan;
use crate::traverse::Typed;
use crate::walk::{Element, Source};

/// A value on a device, its type `T`, and the plan by which it was put there.
pub struct Resident<T = Typed> {
    storage: Arc<Storage>,
    pub(super) ty: Arc<T>,
    pub(super) plan: Plan,
    options: Options,
}

/// When an update writes the new value into the memory of the old one. It always does if the two have
/// the same size.
#[derive(Clone, Copy)]
pub enum Reuse {
    /// Only then.
    IfSameSize,
    /// If the new value fills at least half of the memory.
    IfHalfFull,
    /// However small the new value is.
    IfItFits,
}

impl<T: ValueType> Resident<T> {
    /// Copies `value` and all that it owns to the device, and waits until it is there.
    pub fn upload(
        engine: &Arc<Engine>,
        value: &impl HostValue<Type = T>,
        options: Options,
    ) -> Result<Self> {
        let transfers = engine.transfers();
        let planner = transfers.planner(options.separate_arrays);
        let (mut plan, runs) = planner.estimate(value.roots())?;
        if !plan.has_many_zeros(&runs) && transfers.should_speculate(&plan) {
            // The estimate has a margin, so the exact plan may fit where this one does not.
            match Memory::new(engine, &plan, false) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                Err(error) => return Err(error),
                Ok(memory) => {
                    let ty = value.place(&memory.place(&plan), &runs)?;
                    if memory.send_speculatively(&mut plan, &runs)? {
                        return Ok(Self::new(memory, ty, plan, options));
                    }
                }
            }
        }
        let (plan, runs) = planner.finalize(plan, runs)?;
        Self::send_to_new_memory(engine, value, plan, &runs, options)
    }

    /// Uploads `value` in place of the old one, into the same memory if that suits it. An error before
    /// anything is freed or overwritten leaves the old value whole, and a later one poisons it.
    pub fn update(&mut self, value: &impl HostValue<Type = T>) -> Result<()> {
        self.update_with(value, Reuse::IfHalfFull)
    }

    /// Like [`update`](Self::update), where `reuse` says which memory suits the value.
    pub fn update_with(&mut self, value: &impl HostValue<Type = T>, reuse: Reuse) -> Result<()> {
        let (plan, runs) = self.plan_again(value.roots())?;
        let storage = &self.storage;
        storage.leave_group()?;
        let may_reuse = plan.bytes == self.plan.bytes
            || match reuse {
                Reuse::IfSameSize => false,
                Reuse::IfHalfFull => plan.bytes >= storage.root_buffer().capacity() / 2,
                Reuse::IfItFits => true,
            };
        if !may_reuse || !storage.memory.fits(&plan) {
            *self = Self::send_to_new_memory(storage.engine(), value, plan, &runs, self.options)?;
            return Ok(());
        }
        let placed = storage.memory.place(&plan);
        let ty = Arc::new(value.place(&placed, &runs)?);

        storage.synchronize()?;
        let contents = Contents::new(ty.clone(), &plan);
        let sent = storage
            .replace(contents)
            .and_then(|()| storage.memory.send(&plan, &runs));
        (self.ty, self.plan) = (ty, plan);
        match &sent {
            Ok(()) => storage.poison_state().clear(),
            Err(cause) => storage.poison_state().poison_by_update(cause),
        }
        sent
    }

    fn send_to_new_memory<V: HostValue<Type = T>>(
        engine: &Arc<Engine>,
        value: &V,
        plan: Plan,
        runs: &[V::Run],
        options: Options,
    ) -> Result<Self> {
        let memory = Memory::new(engine, &plan, options.separate_arrays)?;
        let placed = memory.place(&plan);
        let ty = value.place(&placed, runs)?;
        memory.send(&plan, runs)?;
        Ok(Self::new(memory, ty, plan, options))
    }

    fn new(memory: Memory, ty: T, plan: Plan, options: Options) -> Self {
        let ty = Arc::new(ty);
        let contents = Contents::new(ty.clone(), &plan);
        Self {
            storage: Storage::new(memory, contents, options.external_launches),
            ty,
            plan,
            options,
        }
    }

    /// Takes over a value that is in `memory` already.
    pub(crate) fn adopt(memory: Buffer, ty: T, plan: Plan, options: Options) -> Self {
        Self::new(memory.into(), ty, plan, options)
    }

    /// Takes over a value that lies in the first `bytes` of `memory`, where no plan has put it. The value starts
    /// with a `root`, and its largest alignment is `align`.
    pub fn unplanned(
        memory: Buffer,
        ty: T,
        (root, bytes, align): (Element, usize, usize),
        options: Options,
    ) -> Self {
        Self::adopt(memory, ty, Plan::of_root(root, bytes, align), options)
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The value's memory.
    #[inline]
    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    /// The value's type.
    pub fn ty(&self) -> &Arc<T> {
        &self.ty
    }

    /// The size of the value as it was uploaded, padding included.
    pub fn bytes(&self) -> usize {
        self.plan.bytes
    }

    /// The largest alignment in the value.
    pub fn align(&self) -> usize {
        self.plan.align
    }

    /// The plan of the last upload, in the value's memory.
    pub fn placed(&self) -> PlacedPlan<'_> {
        self.storage.memory.place(&self.plan)
    }

    /// Plans `roots` as an update would, and gives the plan with its runs.
    pub fn plan_again<S: Source>(&self, roots: Vec<S>) -> Result<(Plan, Vec<S>)> {
        let transfers = self.storage.engine().transfers();
        transfers.planner(self.options.separate_arrays).plan(roots)
    }

    /// `plan` in the value's memory, unless it has another size than the last upload.
    pub fn place<'a>(&'a self, plan: &'a Plan) -> Option<PlacedPlan<'a>> {
        (plan.bytes == self.plan.bytes).then(|| self.storage.memory.place(plan))
    }
}

impl Resident {
    /// Makes room for values of the type `ty`, which a kernel will write. They are downloaded as a run
    /// of `count` such `element`s.
    pub fn reserve(
        engine: &Arc<Engine>,
        ty: Typed,
        element: Element,
        count: usize,
    ) -> Result<Self> {
        check_size(engine.backend(), element.place(0, count).end)?;
        let plan = Plan::bare(element, count);
        let memory = Memory::new(engine, &plan, false)?;
        Ok(Self::new(memory, ty, plan, Options::default()))
    }

    /// Like [`reserve`](Self::reserve), where the values are the `length` items of a list of the type
    /// `ty`. Returns the list, and the address of its first item.
    pub fn reserve_list(
        engine: &Arc<Engine>,
        ty: Typed,
        length: usize,
        (element, count): (Element, usize),
    ) -> Result<(Self, u64)> {
        check_size(engine.backend(), element.place(0, count).end)?;
        let plan = Plan::bare_list(ty.schema[ty.ty].element, element, count);
        let memory = Memory::new(engine, &plan, false)?;
        let root = memory.root.address();
        let first = if length > 0 {
            root + plan.extents[1].offset as u64
        } else {
            0
        };
        (engine.transfers()).write(root, bytemuck::bytes_of(&[first, length as u64]))?;
        Ok((Self::new(memory, ty, plan, Options::default()), first))
    }
}
