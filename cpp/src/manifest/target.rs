//! Checks the target of a `download_into` against what the upload saw.
//!
//! The target may be the uploaded value, or any other of its shape. It may not be the uploaded
//! value with some buffers swapped: the program then most likely has swapped its device pointers
//! too, and each buffer would get the contents of another.
//!
//! Addresses alone do not show a swap, because `malloc` hands freed buffers out again in another
//! order. So samples of a few buffers are kept, which a swap leaves as they are.

#![allow(unsafe_code)]

use std::sync::Arc;

use nestra_engine::threads;
use rustc_hash::{FxHashMap, FxHashSet};

use super::filter::{Contact, suspects};
use super::page::{Array, Flags, Page};
use super::sample::{SAMPLES, Sample, differ_unsampled, differing_offset, looks_blank};
use super::whole::Manifest;
use crate::value::HostBytes;

/// What is said of a pointer that the host has swapped with another.
pub const SWAPPED: &str = "it points to a buffer that was uploaded in another place of the value, \
    and would get the contents of the wrong one. Swap the host's pointers back for this call, or `update` \
    after a swap. If the buffers are new, use `download()`; for rows it also suffices to fill them with zeros";

/// Samples of some of a value's buffers.
#[derive(Clone)]
pub struct Samples {
    /// Those of the arrays that hold pointers come first, and there are `tables` of them.
    all: Vec<Sample>,
    tables: usize,
    /// Whether those that hold no pointers all look alike, so that a swap would not show in them.
    pub are_alike: bool,
}

impl Samples {
    /// The samples of arrays of numbers that are not zeros.
    pub fn of_rows(&self) -> impl Iterator<Item = &Sample> {
        self.all[self.tables..].iter().filter(|it| !it.is_zero())
    }

    /// For each of `buffers` that has been sampled, whether it still matches its sample.
    pub fn compare(&self, buffers: impl Iterator<Item = HostBytes>) -> Vec<bool> {
        let own = |buffer: HostBytes| {
            let sample = self.all.iter().find(|it| it.address == buffer.address());
            sample.map(|it| it.matches(buffer))
        };
        buffers.filter_map(own).collect()
    }

    /// Samples again those of `buffers` that have been sampled.
    pub fn retake(&mut self, buffers: impl Iterator<Item = HostBytes>) {
        for buffer in buffers {
            let own = (self.all.iter_mut()).filter(|it| it.address == buffer.address());
            own.for_each(|it| it.retake(buffer));
        }
    }
}

/// How a target that can be written relates to the uploaded value.
#[derive(Clone, Copy, PartialEq)]
pub enum TargetBuffers {
    /// Each array is where it was.
    Same,
    Other,
    /// Some arrays are new ones that have the addresses of uploaded ones.
    Reused,
}

/// Why a target cannot be written.
pub enum Mismatch {
    /// Some array has another size.
    Sizes,
    /// The array at this address overlaps another in a way that it did not at the upload.
    Overlap(usize),
    /// The upload saw the arrays at these addresses in other places of the value.
    Swapped {
        addresses: FxHashSet<usize>,
        /// Whether their contents suggest that they were freed and allocated again.
        look_reused: bool,
        /// Whether they [differ only where no sample is taken](differ_unsampled).
        are_sparse: bool,
    },
}

/// # Safety
/// The array is part of a host value of the present call.
unsafe fn bytes_of(array: &Array) -> HostBytes {
    // SAFETY: the caller vouches for the array.
    unsafe { HostBytes::new(array.start, array.bytes) }
}

/// Whether a download may write to an array, or to what the array leads to.
fn is_written(array: &Array) -> bool {
    (array.flags).has(Flags::WRITABLE.and(Flags::POINTERS).and(Flags::OBJECT))
}

impl Manifest {
    /// # Safety
    /// The arrays are those of a host value of the present call.
    pub unsafe fn sample(&self) -> Samples {
        let pages = self.pages.iter();
        let pages = pages.step_by(self.pages.len().div_ceil(SAMPLES).max(1));
        let each = SAMPLES / pages.len().max(1);
        let arrays = pages.flat_map(|page| page.arrays().take(each));
        let (tables, plain): (Vec<_>, Vec<_>) =
            (arrays.filter(|it| it.start != 0)).partition(|it| it.flags.has(Flags::POINTERS));
        // SAFETY: the caller vouches for each array that has host memory.
        let bytes = |array: &Array| unsafe { bytes_of(array) };
        let plain = Vec::from_iter(plain.iter().map(bytes));
        let offset = differing_offset(&plain);
        let rows = plain.iter().map(|it| Sample::of(*it, offset.unwrap_or(0)));
        Samples {
            all: (tables.iter().map(|it| Sample::of(bytes(it), 0)))
                .chain(rows)
                .collect(),
            tables: tables.len(),
            are_alike: !plain.is_empty() && offset.is_none(),
        }
    }

    /// Compares `target`, which was recorded beside this manifest, with it. `samples` were taken
    /// from this manifest. `is_same_root` tells whether the target's root is the uploaded one.
    ///
    /// # Safety
    /// The arrays of `target` are those of a host value of the present call.
    pub unsafe fn check_target(
        &self,
        samples: &Samples,
        target: &Self,
        is_same_root: bool,
        threads: usize,
    ) -> Result<TargetBuffers, Mismatch> {
        if self.pages.len() != target.pages.len() {
            return Err(Mismatch::Sizes);
        }
        let moved =
            (self.pages.iter().zip(&target.pages)).filter(|(old, new)| !Arc::ptr_eq(old, new));
        let moved = Vec::from_iter(moved.map(|(old, new)| (&**old, &**new)));
        if moved.is_empty() {
            return Ok(TargetBuffers::Same);
        }
        let pages = Vec::from_iter(
            moved
                .iter()
                .map(|(old, _)| *old)
                .chain(target.pages.iter().map(Arc::as_ref)),
        );
        let compare = |_: &mut (), (old, new): (&Page, &Page), _: &mut _| {
            old.has_sizes_of(new).then_some(()).ok_or(Mismatch::Sizes)
        };
        threads::run_jobs(threads, moved, compare)?;
        if suspects(&pages, Contact::Overlap, threads).is_empty() {
            return Ok(TargetBuffers::Other);
        }

        let old = self.pages.iter().flat_map(|page| page.arrays());
        let pairs = old.zip(target.pages.iter().flat_map(|page| page.arrays()));
        let mut pairs = Vec::from_iter(pairs.filter(|(_, new)| new.start != 0));
        // A container that owns its buffer can only be swapped within the value that it was in.
        let can_be_swapped =
            |new: &Array| is_same_root || new.flags.has(Flags::RAW.and(Flags::OBJECT));
        let uploaded = FxHashSet::from_iter(pairs.iter().map(|(old, _)| (old.start, old.bytes)));
        let swapped = (pairs.iter())
            .filter(|(old, new)| old.start != new.start && is_written(new) && can_be_swapped(new))
            .filter(|(_, new)| uploaded.contains(&(new.start, new.bytes)));
        let left = FxHashSet::from_iter(swapped.clone().map(|(old, _)| old.start));
        let swapped = FxHashMap::from_iter(swapped.map(|(_, new)| (new.start, *new)));

        pairs.retain(|(_, new)| new.flags.has(Flags::WRITABLE));
        if let Some(address) = new_overlap(pairs) {
            return Err(Mismatch::Overlap(address));
        }
        // A new buffer of zeros may have the address of a freed one, but then has not traded places.
        let is_new = |it: &Array| {
            // SAFETY: the array is one of the target's.
            !left.contains(&it.start) && looks_blank(unsafe { bytes_of(it) })
        };
        if swapped.is_empty() {
            return Ok(TargetBuffers::Other);
        }
        let rows = swapped.values().filter(|it| !it.flags.has(Flags::POINTERS));
        // SAFETY: the arrays are the target's.
        let rows = Vec::from_iter(rows.map(|it| unsafe { bytes_of(it) }));
        // New structs may have got the very pointers that the freed ones had, so only rows can tell.
        let are_cleared = samples
            .of_rows()
            .any(|it| swapped.contains_key(&it.address))
            && rows.iter().all(|it| looks_blank(*it));
        if swapped.values().all(is_new) {
            return Ok(TargetBuffers::Reused);
        }
        let samples = samples.all.iter().filter(|it| !it.is_zero());
        let unchanged = Vec::from_iter(samples.filter_map(|sample| {
            // SAFETY: the array is one of the target's.
            Some(sample.matches(unsafe { bytes_of(swapped.get(&sample.address)?) }))
        }));
        Err(Mismatch::Swapped {
            are_sparse: differ_unsampled(rows),
            addresses: swapped.into_keys().collect(),
            look_reused: are_cleared || (!unchanged.is_empty() && !unchanged.contains(&true)),
        })
    }
}

/// The address of a target's array that overlaps another, and that was not at the same distance
/// from that one at the upload. Each pair is an array of the upload and the same array of the
/// target.
fn new_overlap(mut pairs: Vec<(Array, Array)>) -> Option<usize> {
    pairs.sort_unstable_by_key(|(_, new)| new.start);
    // The end of the array that reaches furthest so far, and how far it has moved since the upload.
    let mut furthest = (0, 0);
    for (old, new) in pairs {
        let shift = new.start.wrapping_sub(old.start);
        if new.start < furthest.0 && (shift != furthest.1 || old.start == 0) {
            return Some(new.start);
        }
        furthest = furthest.max((new.end(), shift));
    }
    None
}
