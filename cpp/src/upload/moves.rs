//! Keeps alive the arrays that kernels move from one value to another, and ends a value.
//!
//! The host does not see a kernel do that. So before a value's memory is freed or overwritten, its
//! arrays are counted. Usually none is missing. Otherwise the values that this one points into are
//! searched, since most moves are swaps. A value that has one of the arrays keeps the memory alive.
//!
//! Any further search must cover all exposed values. So that no call pays for all that is alive, the
//! memory stays *unclaimed* until there is enough of it to pay for that search. A value that ends among
//! few others is not counted, since searching those also finds the pointers that kernels have copied.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::Result;
use nestra_backend::lock;

use super::arrays::Arrays;
use super::memory::MemorySet;
use super::tables::{RowPointers, TABLES};
use super::unclaimed::Unclaimed;
use super::value::{State, VALUES, Value};
use crate::device::{Device, Stream};

/// The *weight* of a walk is its cost, in which each array counts 1. Starting it has this weight.
const WALK_WEIGHT: usize = 64;

/// A walk takes as long for this many bytes of an upload as for one array.
const BYTES_PER_WEIGHT: usize = 16 << 10;

/// Unclaimed memory has one unit of weight for this many bytes, so that little of it piles up.
const UNCLAIMED_BYTES_PER_WEIGHT: usize = 256;

/// A search may have this many times the weight of what pays for it.
const SEARCH_FACTOR: usize = 4;

/// A value may keep this many allocations that it no longer points into, if they are small. A kernel may
/// have lowered a count only for a while.
const SPARE_ALLOCATIONS: usize = 16;

/// What is about to happen to a value's memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    /// It is freed.
    End,
    /// It is overwritten, unless another value has a share in it.
    Update,
    /// The value lets go of what one of its parts leads to.
    Part,
}

impl Unclaimed {
    fn add(&mut self, mut memory: MemorySet) {
        let count = memory.iter().count();
        self.weight += count * WALK_WEIGHT + memory.bytes() / UNCLAIMED_BYTES_PER_WEIGHT;
        self.memory.append(&mut memory);
    }
}

impl State {
    /// All memory that the value keeps alive.
    fn memory(&self) -> MemorySet {
        let mut memory = lock(&self.borrowed).clone();
        memory.add(&self.own, 0);
        memory
    }

    /// Has the value keep alive what its `arrays` have in `memory`, and returns those that are new to it.
    /// If it has kept much that they no longer lead into, that becomes `unclaimed`.
    fn adopt(&self, arrays: &Arrays, memory: &MemorySet, unclaimed: &mut Unclaimed) -> MemorySet {
        let (mut borrowed, mut found) = (lock(&self.borrowed), MemorySet::default());
        for (held, count) in (arrays.foreign.iter()).filter(|(it, _)| memory.count(it).is_some()) {
            let new = count.saturating_sub(borrowed.count(held).unwrap_or(0));
            borrowed.add(held, new);
            found.add(held, new);
        }
        let mut used = borrowed.clone();
        let spare = used.remove_all_but(&arrays.foreign);
        let is_much = spare.iter().count() > SPARE_ALLOCATIONS
            || spare.bytes() > self.resident.bytes() + used.bytes();
        if is_much && arrays.is_complete {
            *borrowed = used;
            unclaimed.add(spare);
        }
        found
    }
}

/// The number of values and tables that a full search covers.
fn searched_count() -> usize {
    VALUES.count() + TABLES.count()
}

/// Takes `weight` from `budget`, and tells whether that has sufficed.
fn spend(budget: &mut usize, weight: usize) -> bool {
    let rest = budget.checked_sub(weight);
    *budget = rest.unwrap_or(0);
    rest.is_some()
}

impl Device {
    /// Calls `visit` with each exposed value at these host `addresses` that is on this
    /// device, for as long as it returns true. Tells whether it always has.
    pub(super) fn for_each_exposed(
        self: &Arc<Self>,
        addresses: Vec<usize>,
        mut visit: impl FnMut(&Value) -> bool,
    ) -> bool {
        (addresses.into_iter().filter_map(|it| VALUES.get(it))).all(|other| {
            let goes_on = !Arc::ptr_eq(&other.device, self) || visit(&other);
            other.release(Stream::ALL);
            goes_on
        })
    }

    /// Whether this `weight` pays for a search of all exposed values and all tables.
    fn can_search_all(self: &Arc<Self>, weight: usize) -> bool {
        let mut budget = SEARCH_FACTOR * weight;
        searched_count() <= 1 + budget / WALK_WEIGHT
            && RowPointers::all(self)
                .iter()
                .all(|it| spend(&mut budget, WALK_WEIGHT + it.rows))
            && self.for_each_exposed(VALUES.addresses(), |other| {
                let weight = other.weight(budget);
                spend(&mut budget, weight)
            })
    }

    /// Has the values at these host `addresses` keep what they have in `memory`. Returns the arrays that
    /// are new to them.
    fn search(
        self: &Arc<Self>,
        addresses: Vec<usize>,
        memory: &MemorySet,
        unclaimed: &mut Unclaimed,
    ) -> MemorySet {
        let mut found = MemorySet::default();
        self.for_each_exposed(addresses, |other| {
            let (copied, state) = (other.copy_back(), other.state());
            // If this fails, the device is lost, and no value can use the memory any more.
            if let Ok((arrays, _)) = copied.and_then(|()| state.missing_arrays()) {
                let adopted = state.adopt(&arrays, memory, unclaimed);
                adopted.iter().for_each(|(it, count)| found.add(it, count));
            }
            true
        });
        found
    }

    /// Frees all of `unclaimed` that no value and no table points into, if the search `is_urgent` or is paid for.
    fn collect(self: &Arc<Self>, mut unclaimed: Unclaimed, is_urgent: bool) {
        if !unclaimed.memory.is_empty() && (is_urgent || self.can_search_all(unclaimed.weight)) {
            let memory = std::mem::take(&mut unclaimed).memory;
            self.search(VALUES.addresses(), &memory, &mut unclaimed);
            (RowPointers::all(self).iter()).for_each(|it| unclaimed.add(it.adopt(&memory)));
        }
        unclaimed.keep(self);
    }
}

impl RowPointers {
    /// Makes sure that neither an update nor the end of the layout takes away a row that a kernel has moved
    /// out of the table. Kernels have ended.
    pub fn hand_over(&self) {
        if searched_count() == 1 {
            return;
        }
        let memory = self.take_memory();
        if !memory.is_empty() {
            let mut unclaimed = Unclaimed::take(&self.device);
            unclaimed.add(memory);
            self.device.collect(unclaimed, true);
        }
    }

    /// The same for a layout that ends. It returns memory to free with the layout's, once the kernels on
    /// `stream` have ended.
    pub fn end(&self, stream: Stream) -> Option<Unclaimed> {
        let is_last = searched_count() == 1;
        if !is_last && self.device.synchronize(stream).is_ok() {
            self.hand_over();
        }
        (is_last && !self.device.is_inherited()).then(|| Unclaimed::take(&self.device))
    }
}

impl Value {
    /// The weight of a walk over the value. One above `limit` may be too low.
    fn weight(&self, limit: usize) -> usize {
        let state = self.state();
        match WALK_WEIGHT + state.resident.bytes() / BYTES_PER_WEIGHT {
            least if least > limit => least,
            least => least + (state.expected_arrays()).max(state.walked_count.load(Relaxed)),
        }
    }

    /// Takes over what kernels have written to the symbols that hold copies of the root. If that fails, the
    /// value's next call says so.
    fn merge_symbols(&self) {
        if lock(&self.root).has_symbol_by_value() {
            drop(self.usable());
        }
    }

    /// The same, and for what they have written to the proxy.
    pub(super) fn copy_back(&self) -> Result<()> {
        self.merge_symbols();
        lock(&self.state().given).copy_back()
    }

    /// Whether there is another exposed value, or a table.
    pub(super) fn has_other_exposed(&self) -> bool {
        searched_count() > usize::from(self.exposure.get().is_some())
    }

    /// Makes sure that no `change` takes away an array that a kernel has moved to another value. Kernels
    /// have ended.
    pub(super) fn hand_over(&self, change: Change) -> Result<()> {
        let was_freed = || self.state().resident.storage().root_buffer().was_freed();
        if self.exposure.get().is_none() || was_freed() {
            return Ok(());
        }
        let mut counted = None;
        if self.has_other_exposed() {
            self.merge_symbols();
            let (arrays, missing) = self.state().missing_arrays()?;
            self.hand_over_residents(&arrays.outside)?;
            counted = Some((arrays, missing));
        }
        let state = self.state();
        // An update must leave memory that is unclaimed, and only `get()` can stay the same then.
        let can_move = !lock(&state.given).has_inner()
            && state.seen.pointee_layout.is_some()
            && !state.seen.is_pointee_shared;
        let own = state.own.clone();
        drop(state);

        let mut unclaimed = Unclaimed::take(&self.device);
        if let Some((arrays, mut missing)) = counted.filter(|it| !it.1.is_empty()) {
            let partners = arrays.foreign.iter().filter_map(|(it, _)| it.value());
            let found = self
                .device
                .search(partners.collect(), &missing, &mut unclaimed);
            missing.subtract(&found);
            if !missing.is_empty() {
                unclaimed.add(missing);
                unclaimed.weight += self.weight(usize::MAX);
            }
        }
        let is_unclaimed = unclaimed.memory.count(&own).is_some();
        let can_wait = change == Change::End || (change == Change::Update && can_move);
        self.device.collect(unclaimed, is_unclaimed && !can_wait);
        Ok(())
    }

    /// Keeps alive all memory of other uploads that the value points into.
    pub(super) fn adopt_all(&self) -> Result<()> {
        let state = self.state();
        let (arrays, _) = state.missing_arrays()?;
        let mut unclaimed = Unclaimed::take(&self.device);
        state.adopt(&arrays, &arrays.foreign, &mut unclaimed);
        drop(state);
        self.device.collect(unclaimed, false);
        Ok(())
    }

    /// Gives up one share in the value. The last one frees its memory and the heap blocks that it
    /// owns, once the kernels on `stream` have ended.
    pub fn release(self: Arc<Self>, stream: Stream) {
        let Some(value) = Arc::into_inner(self) else {
            return;
        };
        let needs_walk = !value.device.is_inherited()
            && (value.has_old_memory() || (value.has_other_exposed() && value.is_given()));
        if needs_walk && value.device.synchronize(stream).is_ok() {
            // If this fails, the device is lost, and no value can use the memory any more.
            let _ = value.end(stream);
        }
        let is_last = value.exposure.get().is_some()
            && !value.device.is_inherited()
            && !value.has_other_exposed();
        let unclaimed = is_last.then(|| Unclaimed::take(&value.device));
        let held = (value.state, value.root, value.usage, value.exposure);
        value.device.free(stream, (held, unclaimed));
    }

    /// Whether kernels may have any pointer into the value.
    fn is_given(&self) -> bool {
        self.exposure.get().is_some() || lock(&self.state().given).is_any()
    }

    fn end(&self, stream: Stream) -> Result<()> {
        self.reconcile_old_memory();
        let storage = self.state().resident.storage().clone();
        let was_freed = storage.root_buffer().was_freed();
        // Kernels on other streams may still be changing the other values.
        let may_search = stream.is_all() && self.has_other_exposed() && !was_freed;
        if may_search && self.device.can_search_all(self.weight(usize::MAX)) {
            self.hand_over_residents(&Default::default())?;
            let mut unclaimed = Unclaimed::take(&self.device);
            unclaimed.add(self.state().memory());
            self.device.collect(unclaimed, true);
        } else {
            self.hand_over(Change::End)?;
        }
        // Another value may keep the memory for long, but has none of its heap blocks.
        storage.vacate()
    }
}
