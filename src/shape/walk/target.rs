//! The two ends of a download: the host values that it overwrites, and the device value that it reads.
//!
//! Invariant: only the engine calls the methods of [`HostTarget`], and it is done with their runs before
//! the [`Target`] is dropped.

#![allow(unsafe_code)]

use std::ptr;

use nestra_engine::mirror::HostMirror;
use nestra_engine::resident::{HostTarget, Part, Resident, Storage};

use super::objects::{AnyGuard, AnyShared};
use super::{DownloadState, SinkRun, scope};
use crate::Result;
use crate::shape::Nested;

/// The host's shared objects that a download overwrites in place.
#[derive(Default)]
pub(crate) struct Reused<'v> {
    /// A pointer to each, and its index in its pool.
    pub objects: Vec<(Box<dyn AnyShared>, usize)>,
    /// Their cells, each with the offset of its value in the mirror.
    pub cells: Vec<(&'v mut (dyn AnyGuard + 'static), usize)>,
}

type ChooseReused<'v> = Box<dyn FnOnce(&HostMirror, &[Vec<bool>]) -> Result<Reused<'v>> + 'v>;

/// The host values that a download overwrites, with their type erased.
pub(crate) struct Target<'v> {
    state: &'v DownloadState,
    /// Makes a run of the values, given how many of them are the user's.
    root: Box<dyn FnMut(usize) -> SinkRun<'v> + 'v>,
    existing: usize,
    choose_reused: Option<ChooseReused<'v>>,
    /// The addresses of the new objects, which the pools' runs lie in.
    new_objects: Vec<Vec<usize>>,
}

impl<'v> Target<'v> {
    /// The first `existing` of `values` are the user's, and the others are placeholders.
    pub fn new<T: Nested>(state: &'v DownloadState, values: &'v mut [T], existing: usize) -> Self {
        let values = ptr::from_mut(values);
        // SAFETY: the values are borrowed for `'v`. Only the engine asks for a root, and it lets go of
        // one before it asks for the next.
        let root = move |existing| SinkRun::of(unsafe { &mut *values }, existing, Some(state));
        Self {
            state,
            root: Box::new(root),
            existing,
            choose_reused: None,
            new_objects: Vec::new(),
        }
    }

    /// Has `choose` pick the objects to reuse, from the validated bytes and the objects that they reach.
    pub fn reusing(
        mut self,
        choose: impl FnOnce(&HostMirror, &[Vec<bool>]) -> Result<Reused<'v>> + 'v,
    ) -> Self {
        self.choose_reused = Some(Box::new(choose));
        self
    }
}

// SAFETY: each root is a new run. The pools' runs cover only new objects, and each cell is lent once.
unsafe impl<'v> HostTarget for Target<'v> {
    type Run = SinkRun<'v>;

    fn root(&mut self) -> SinkRun<'v> {
        // Placeholders that a first attempt has overwritten are placeholders no more.
        let begun = self.state.has_begun();
        (self.root)(if begun { usize::MAX } else { self.existing })
    }

    fn validates_first(&self) -> bool {
        self.state.validates_first
    }

    fn shared_objects(
        &mut self,
        mirror: &HostMirror,
        reached: Vec<Vec<bool>>,
    ) -> Result<Vec<(SinkRun<'v>, usize)>> {
        let (state, choose) = (self.state, self.choose_reused.take());
        let reused = choose.map_or(Ok(Reused::default()), |choose| choose(mirror, &reached))?;
        self.new_objects = state.make_objects(reached, reused.objects);
        let pools = state
            .pools()
            .iter()
            .zip(&mut self.new_objects)
            .map(|((shared, pool), new)| {
                // SAFETY: the state keeps the new objects alive and unread, and by the invariant `self`
                // keeps their addresses for long enough.
                let run =
                    unsafe { (shared.methods.sink)(&mut *ptr::from_mut(&mut new[..]), state) };
                (run, pool.offsets.start)
            });
        let cells = reused
            .cells
            .into_iter()
            .map(|(cell, offset)| (cell.run(state), offset));
        Ok(pools.chain(cells).collect())
    }
}

/// What a download reads.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Whole(&'a Resident),
    Part(&'a Part),
}

impl<'a> Origin<'a> {
    /// The memory of the whole value.
    pub(in crate::shape) fn storage(self) -> &'a Storage {
        match self {
            Self::Whole(resident) => resident.storage(),
            Self::Part(part) => part.storage(),
        }
    }

    pub(in crate::shape) fn is_whole(self) -> bool {
        matches!(self, Self::Whole(_))
    }

    pub(in crate::shape) fn download(self, mut target: Target<'_>) -> Result<()> {
        let state = target.state;
        scope::enter(Some(state), || match self {
            Self::Whole(resident) => resident.download(&mut target),
            Self::Part(part) => part.download(&mut target),
        })?;
        state.finish();
        Ok(())
    }
}
