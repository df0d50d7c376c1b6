//! Downloads into a value that has more to keep than its allocations: shared objects, which other
//! owners may hold, and skipped fields, which the device does not have.
//!
//! The engine overwrites the value position by position. This folder does the work before and after:
//!
//! 1. `graph` locks the host's shared objects, and pairs them with those on the device.
//! 2. `inventory` lists the structs that hold skipped fields.
//! 3. The engine validates the device bytes. `reuse` then decides which objects are overwritten in
//!    place, and the engine fills the value. What it removes from the value is not dropped yet.
//! 4. `inventory` and `matching` find the structs that a kernel has moved, and `skipped` moves their
//!    skipped fields after them.
//! 5. `release` breaks the cycles among the old objects that nothing needs any more.
//! 6. The locks are released, and only then the removed values are dropped.
//!
//! This folder may use `walk` and `type_info`. Its one `unsafe` block is in `release`.

mod graph;
mod inventory;
mod matching;
mod release;
mod reuse;
mod skipped;

use std::slice::from_mut;

use nestra_backend::error;

use self::graph::HostGraph;
use self::inventory::{Inventory, Roots};
use super::nested::Nested;
use super::traits::Traits;
use super::type_info::TypeInfo;
use super::walk::{
    Action, AnyValue, DownloadState, Origin, Place, Placeholders, Pools, Target, UploadState,
    in_turn, walk_deep,
};
use crate::Result;

/// Overwrites `value`, whose type `info` describes, from `origin`.
pub(super) fn download<T: Nested>(
    origin: Origin<'_>,
    pools: Pools,
    info: &TypeInfo,
    value: &mut T,
) -> Result<()> {
    // No lock is held while kernels run.
    origin.storage().wait_for_download()?;
    let may_have_moved = true;
    // These are dropped in reverse order, after the turn has ended.
    let mut placeholders = Placeholders::default();
    let mut held = HostGraph::default();
    let state = DownloadState::keeping_removed(info, pools);
    in_turn(info.has(Traits::GUARDED), || {
        if info.has(Traits::SHARED) {
            held = lock_and_pair(origin, state.pools(), info, value)?;
        }
        let graph = &mut held;
        let before = Inventory::of_movable(&mut WholeValue { value, graph }, info, may_have_moved);
        let reused = &mut *graph;
        let target = Target::new(&state, from_mut(value), 1)
            .reusing(|mirror, reached| reuse::choose(reused, state.pools(), mirror, reached));
        let outcome = origin.download(target).and_then(|()| {
            state.record_addresses(origin.is_whole());
            let mut whole = WholeValue { value, graph };
            let after = Inventory::of_movable(&mut whole, info, may_have_moved);
            finish(whole, [before, after], &state, info, &mut placeholders)
        });
        graph.unlock();
        Ok(outcome.map_err(|error| state.explain(error, &info.typed.path)))
    })
}

/// Locks the shared objects of `value`, and pairs them with the device's.
fn lock_and_pair<T: Nested>(
    origin: Origin<'_>,
    pools: &Pools,
    info: &TypeInfo,
    value: &mut T,
) -> Result<HostGraph> {
    let mut graph = HostGraph::lock(value)?;
    if graph.pair_by_address(pools) || !origin.is_whole() {
        return Ok(graph);
    }
    // The device's objects came from another value. An upload numbers its objects by the shape of the
    // value alone, so the numbers that this value would get are the best guess.
    drop(graph);
    let numbered = UploadState::with(value, info.facts.traits, 1, |upload, _, _| {
        Vec::from_iter(upload.objects().map(|(shared, at)| (shared, at.to_vec())))
    })?;
    let mut graph = HostGraph::lock(value)?;
    graph.pair_by_number(pools, &numbered);
    Ok(graph)
}

/// The work after the engine has filled the value.
fn finish(
    mut whole: WholeValue<'_>,
    [before, after]: [Inventory; 2],
    state: &DownloadState,
    info: &TypeInfo,
    placeholders: &mut Placeholders,
) -> Result<()> {
    let lost = state.with_removed(|removed| {
        let ambiguous = skipped::follow_moves(&before, &after, &mut whole, removed);
        release::break_cycles(whole.graph, removed, placeholders);
        ambiguous + release::pass_on_skipped(whole.graph, removed, state, info)
    });
    match lost {
        0 => Ok(()),
        _ => Err(error!(
            InvalidArgument,
            "a kernel has moved or changed {lost} structs so that their `skip` fields could not \
             follow them, and those fields now have their defaults; give such structs a field that \
             tells them apart and that kernels leave unchanged, such as an id"
        )),
    }
}

/// All that a download overwrites in place: the value itself, and the cells of its shared objects.
struct WholeValue<'a> {
    value: &'a mut dyn AnyValue,
    graph: &'a mut HostGraph,
}

impl Roots for WholeValue<'_> {
    fn walk(&mut self, action: &mut dyn Action) {
        walk_deep(self.value, Place::root(0), action);
        let cells = self.graph.objects.iter_mut().flat_map(|it| it.held.cells());
        for (cell, number) in cells.zip(1..) {
            walk_deep(cell.value(), Place::root(number), action);
        }
    }
}
