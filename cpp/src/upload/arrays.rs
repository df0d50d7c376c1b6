//! The walks that find where the arrays of a value are now, be that in other uploads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse;
use rustc_hash::FxHashSet;

use super::memory::{DeviceMemory, MemorySet};
use super::value::{State, Value};
use crate::abi::{Call, SnapshotLink};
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
    /// The pointers of `f.resident`, and some of `f.keep`.
    pub outside: FxHashSet<u64>,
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
            let outside = tally.take_outside();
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
                    outside,
                    is_complete,
                });
            }
            foreign.iter().for_each(|(it, _)| known.add(it, 0));
        }
    }

    /// How many arrays and objects the value has been given in its own memory.
    pub(super) fn expected_arrays(&self) -> usize {
        let threads = self.resident.storage().engine().transfers().threads();
        *lock(&self.array_count).get_or_insert_with(|| self.seen.manifest.count(threads))
    }

    /// The value's arrays, and for its own and each borrowed memory how many of those that it had there are
    /// missing.
    pub(super) fn missing_arrays(&self) -> Result<(Arrays, MemorySet)> {
        let count = |fetch| -> Result<_> {
            let arrays = self.arrays(self.resident.ty(), fetch)?;
            self.walked_count.store(arrays.own, Relaxed);
            let mut missing = lock(&self.borrowed).clone();
            missing.add(&self.own, self.expected_arrays().saturating_sub(arrays.own));
            missing.subtract(&arrays.foreign);
            Ok((arrays, missing))
        };
        // A count that reads an array of numbers finds zeros at first, and what it counts seems
        // missing.
        match count(Fetch::Pointers)? {
            (_, missing) if !missing.is_empty() => count(Fetch::All),
            complete => Ok(complete),
        }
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
        match arrays.foreign.is_empty() && ty.pool.is_none() {
            true => Err(error),
            false => attempt(&arrays.foreign, false)?,
        }
    }
}
