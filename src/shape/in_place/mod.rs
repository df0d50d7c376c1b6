//! Downloads into a value that has more to keep than its allocations: shared objects, which other
//! owners may hold, and skipped fields, which the device does not have.
//!
//! The engine overwrites the value position by position. This folder does the work before and after:
//!
//! 1. `graph` locks the host's shared objects, and pairs them with those on the device.
//! 2. `skipped` lists the structs that have skipped fields, and `history` tells their origin tags. If
//!    `unmoved` finds each tag in its place, nothing more is done for those fields.
//! 3. The engine validates the device bytes. `reuse` then decides which objects are overwritten in
//!    place, and `moves` takes the skipped fields out of the structs that kernels have moved.
//! 4. The engine fills the value. If that has shared objects, what is removed is not dropped yet.
//! 5. `release` breaks the cycles among the old objects that nothing needs any more.
//! 6. `moves` puts the skipped fields into the structs that have their tags.
//! 7. The locks are released, and only then the removed values are dropped.
//!
//! This folder may use `walk` and `type_info`. `reuse` and `moves` allow `unsafe`.

mod graph;
mod history;
mod moves;
mod release;
mod reuse;
mod skipped;
mod unmoved;

use self::graph::HostGraph;
pub(crate) use self::history::History;
pub(super) use self::skipped::SkippedFields;

use super::traits::Traits;
use super::type_info::TypeInfo;
use super::walk::{
    DeviceSide, DownloadState, Placeholders, Pools, SinkRoot, Tags, Target, UploadState, in_turn,
};
use crate::Result;

/// Overwrites `value`, whose type `info` describes, from `device`.
pub(super) fn download(
    device: DeviceSide<'_>,
    pools: Pools,
    (info, history): (&TypeInfo, &History),
    value: &mut dyn SinkRoot,
) -> Result<()> {
    // No lock is held while kernels run.
    device.storage().wait_for_download()?;
    let (part, is_whole) = (device.part(), device.is_whole());
    let skipped = info
        .has(Traits::SKIP)
        .then(|| SkippedFields::new(&part, is_whole, info, history));
    let mut skipped = skipped.transpose()?;
    // These are dropped in reverse order, after the turn has ended.
    let mut placeholders = Placeholders::default();
    let mut graph = HostGraph::default();
    let mut state = DownloadState::new(info, pools, device.threads());
    if info.has(Traits::SHARED) {
        state.keep_all_removed();
    }
    in_turn(info.has(Traits::GUARDED), || {
        if info.has(Traits::SHARED) {
            graph = lock_and_pair(is_whole, state.pools(), info, value)?;
        }
        let graph = Unlocking(&mut graph);
        let outcome =
            overwrite(device, (info, &state), value, graph.0, &mut skipped).and_then(|()| {
                state.record_addresses(is_whole);
                state.with_removed(|removed| {
                    release::break_cycles(graph.0, removed, &mut placeholders)
                });
                (skipped.as_mut()).map_or(Ok(()), |it| it.finish(value, graph.0, &state))
            });
        Ok(outcome.map_err(|error| state.explain(error, &info.typed.path)))
    })
}

/// Unlocks the cells of a graph when it is dropped, since the `Drop` of what has been removed may use them.
struct Unlocking<'a>(&'a mut HostGraph);

impl Drop for Unlocking<'_> {
    fn drop(&mut self) {
        self.0.held.unlock_all();
    }
}

/// Locks the shared objects of `value`, and pairs them with the device's.
fn lock_and_pair(
    is_whole: bool,
    pools: &Pools,
    info: &TypeInfo,
    value: &mut dyn SinkRoot,
) -> Result<HostGraph> {
    let expected = (pools.iter().filter(|_| is_whole))
        .map(|it| it.1.count())
        .sum();
    let mut graph = HostGraph::lock(value, expected)?;
    if graph.pair_by_address(pools) || !is_whole {
        return Ok(graph);
    }
    // The device's objects came from another value. An upload numbers its objects by the shape of the
    // value alone, so the numbers that this value would get are the best guess.
    drop(graph);
    let numbered = UploadState::with(
        (&*value, |it| it.discovery()),
        info.facts.traits,
        Tags::default(),
        1,
        |upload, _, _| {
            Vec::from_iter(
                upload
                    .addresses()
                    .map(|(shared, all)| (shared, all.into_owned())),
            )
        },
    )?;
    let mut graph = HostGraph::lock(value, expected)?;
    graph.pair_by_number(pools, &numbered);
    Ok(graph)
}

/// Steps 2 to 4.
fn overwrite(
    device: DeviceSide<'_>,
    (info, state): (&TypeInfo, &DownloadState),
    value: &mut dyn SinkRoot,
    graph: &mut HostGraph,
    skipped: &mut Option<SkippedFields<'_>>,
) -> Result<()> {
    let pools = state.pools();
    let all_stay = (skipped.as_mut()).map_or(Ok(true), |it| it.recognise(value, graph, pools))?;
    let validates_first = info.validates_first || !all_stay;
    device.download(Target::preparing(
        state,
        value,
        validates_first,
        move |value, mirror, reached| {
            let offsets = reuse::choose(graph, pools, mirror, reached)?;
            if let Some(skipped) = skipped {
                skipped.take(value, graph, state);
            }
            Ok(reuse::lend(graph, pools, &offsets))
        },
    ))
}
