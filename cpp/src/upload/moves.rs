//! Follows, and keeps alive, the arrays that kernels move from one value to another.
//!
//! The host does not see a kernel do that. So before a value's memory is freed or overwritten, its
//! arrays are counted. Usually none is missing. Otherwise the other values that kernels can write
//! are searched, first those that this one points into, until each missing array has been found. A
//! value that has one keeps the memory alive. With only one such value on a device, nothing is
//! counted at all.

use std::sync::Arc;

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse;

use super::memory::{DeviceMemory, MemorySet};
use super::value::{EXPOSED, State, Value};
use crate::abi::{Call, SnapshotLink};
use crate::device::Stream;
use crate::value::shards::Shards;
use crate::value::{Context, DeviceFacts, Failed};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::explain;
use crate::walks::edges::Fetch;
use crate::walks::pointer_tally::PointerTally;

/// The arrays and objects that a value has now.
pub(super) struct Arrays {
    /// How many lie in its own upload or in the heap.
    pub own: usize,
    /// Where the others lie.
    pub foreign: MemorySet,
    /// False if the walk has ended at some damage.
    pub is_complete: bool,
}

impl State {
    /// Walks the value of the type `ty`, and each other upload that it turns out to lead into.
    pub(super) fn arrays(&self, ty: &DescribedType, fetch: Fetch) -> Result<Arrays> {
        let (engine, mut known) = (
            self.resident.storage().engine(),
            lock(&self.borrowed).clone(),
        );
        loop {
            let mirror = self.mirror(&known)?;
            let (cx, tally) = (
                Context::without_call(DeviceFacts::of(engine)).on_mirror(),
                PointerTally::new(&mirror),
            );
            traverse::heap_pointers(
                &mirror,
                &ty.edges(&cx).fetching(fetch, Some(&tally)),
                engine.transfers().threads(),
            );
            mirror.check()?;
            let ((own, addresses), mut foreign) = (tally.finish(), MemorySet::default());
            let reached = addresses
                .into_iter()
                .filter_map(|address| DeviceMemory::at(engine, address));
            (reached.filter(|it| !Arc::ptr_eq(it, &self.own))).for_each(|it| foreign.add(&it, 1));
            if foreign.iter().all(|(it, _)| known.count(it).is_some()) {
                let is_complete = cx.take_failure().is_none();
                return Ok(Arrays {
                    own,
                    foreign,
                    is_complete,
                });
            }
            foreign.iter().for_each(|(it, _)| known.add(it, 0));
        }
    }

    /// The value's arrays, and how many of those that it had in its own or in borrowed memory are
    /// missing.
    fn missing_arrays(&self) -> Result<(Arrays, usize)> {
        let threads = self.resident.storage().engine().transfers().threads();
        let expected =
            *lock(&self.array_count).get_or_insert_with(|| self.seen.manifest.count(threads));
        let count = |fetch| {
            let arrays = self.arrays(self.resident.ty(), fetch)?;
            let lost = |(it, count): (&Arc<DeviceMemory>, usize)| {
                count.saturating_sub(arrays.foreign.count(it).unwrap_or(0))
            };
            let missing = expected.saturating_sub(arrays.own)
                + lock(&self.borrowed).iter().map(lost).sum::<usize>();
            Ok((arrays, missing))
        };
        // A count that reads an array of numbers finds zeros at first, and what it counts seems
        // missing.
        match count(Fetch::Pointers)? {
            (_, 1..) => count(Fetch::All),
            complete => Ok(complete),
        }
    }

    /// Has the value keep alive what its `arrays` have in `memory`. Returns how many of those are
    /// new to it.
    fn adopt(&self, arrays: &Arrays, memory: &MemorySet) -> usize {
        let mut borrowed = lock(&self.borrowed);
        let taken = arrays
            .foreign
            .iter()
            .filter(|(it, _)| memory.count(it).is_some());
        let adopt = |(held, count): (&Arc<DeviceMemory>, usize)| {
            let new = count.saturating_sub(borrowed.count(held).unwrap_or(0));
            borrowed.add(held, new);
            new
        };
        taken.map(adopt).sum()
    }
}

impl Value {
    /// A mirror in which all pointers of the value of the type `ty` have been checked and swizzled,
    /// and the links in it. An error says that the call could not `verb`.
    pub(super) fn follow(
        &self,
        call: &Call,
        state: &State,
        ty: &DescribedType,
        verb: &str,
    ) -> Result<(HostMirror, Vec<SnapshotLink>)> {
        let attempt = |more: &MemorySet, by_pool: bool| -> Result<Result<_>> {
            let fresh = || -> Result<_> {
                let cx = Context::new(call, &self.device.engine).on_mirror();
                Ok((cx, state.mirror(more)?, Shards::default()))
            };
            let (mut cx, mut mirror, mut links) = fresh()?;
            let edges = ty.edges(&cx).noting(&links);
            let pool = ty.pool.as_ref().filter(|_| by_pool);
            let mut followed = traverse::follow(&mirror, &edges.by_pool(pool), cx.threads);
            if followed.is_ok() && cx.has_overlap.is_raised() {
                (cx, mirror, links) = fresh()?;
                let edges = ty.edges(&cx).noting(&links).agreeing(&mirror);
                followed = traverse::follow(&mirror, &edges, 1);
            }
            mirror.check()?;
            Ok((followed.map(|()| (mirror, links.take())))
                .map_err(|_| explain(&cx, ty.root(), verb, Failed.into())))
        };
        let error = match attempt(&MemorySet::default(), true)? {
            Ok(followed) => return Ok(followed),
            Err(error) => error,
        };
        // Only following the pointers tells whether damage in a pool can be reached, and by which
        // path.
        let arrays = state.arrays(ty, Fetch::All)?;
        match arrays.foreign.iter().next().is_none() && ty.pool.is_none() {
            true => Err(error),
            false => attempt(&arrays.foreign, false)?,
        }
    }

    /// Whether kernels may have moved an array of this value to another.
    fn may_have_given(&self) -> bool {
        !self.device.is_inherited()
            && self.exposure.get().is_some()
            && lock(EXPOSED.get()).len() > 1
            && !self.state().resident.storage().root_buffer().was_freed()
    }

    /// Has each value that has got one of this value's arrays keep its memory. Kernels have ended.
    /// If the value `is_ending`, the arrays that it has got from other values end with it, and
    /// those values no longer count them.
    pub(super) fn hand_over(&self, is_ending: bool) -> Result<()> {
        if !self.may_have_given() {
            return Ok(());
        }
        let state = self.state();
        let (arrays, mut missing) = state.missing_arrays()?;
        if missing == 0 {
            return Ok(());
        }
        let (partners, mut memory) = (arrays.foreign, lock(&state.borrowed).clone());
        memory.add(&state.own, 0);
        drop(state);

        let mut search = |others: Vec<Arc<Self>>| {
            for other in others {
                if missing > 0
                    && !other.this.ptr_eq(&self.this)
                    && Arc::ptr_eq(&other.device, &self.device)
                {
                    other.reconcile_old_memory();
                    let state = other.state();
                    if let Ok((arrays, _)) = state.missing_arrays() {
                        missing = missing.saturating_sub(state.adopt(&arrays, &memory));
                        let ending = partners.count(&state.own).filter(|_| is_ending);
                        if let (Some(count), Some(ending)) =
                            (&mut *lock(&state.array_count), ending)
                        {
                            *count = count.saturating_sub(ending).max(arrays.own.min(*count));
                        }
                    }
                }
                other.release(Stream::ALL);
            }
            missing
        };
        let exposed = |key: &usize| lock(EXPOSED.get()).get(key)?.upgrade();
        let first = Vec::from_iter(partners.iter().filter_map(|(it, _)| it.value()));
        if search(first.iter().filter_map(exposed).collect()) > 0 {
            let all = Vec::from_iter(lock(EXPOSED.get()).keys().copied());
            search(
                all.iter()
                    .filter(|it| !first.contains(it))
                    .filter_map(exposed)
                    .collect(),
            );
        }
        Ok(())
    }

    /// Gives up one share in the value. The last one frees its memory and the heap blocks that it
    /// owns, once the kernels on `stream` have ended.
    pub fn release(self: Arc<Self>, stream: Stream) {
        let Some(value) = Arc::into_inner(self) else {
            return;
        };
        let needs_walk =
            value.may_have_given() || (!value.device.is_inherited() && value.has_old_memory());
        if needs_walk && value.device.synchronize(stream).is_ok() {
            value.reconcile_old_memory();
            // If this fails, the device is lost, and no value can use the memory any more.
            let _ = value.hand_over(true);
        }
        let held = (value.state, value.root, value.usage, value.exposure);
        value.device.free(stream, held);
    }
}
