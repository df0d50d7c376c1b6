//! Overwrites a host value from an upload that was sent as a tree.
//!
//! Planning the host value again tells what every pointer on the device should be. Nothing is
//! written until those pointers, and the counts, are known to be unchanged. `routes` says which
//! bytes are fetched for that.

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::resident::{HostValue, Resident};
use nestra_engine::{PlacedPlan, Route};

use super::passes::{Pool, Scatter, Verify};
use super::refusal::other_shape;
use super::routes::{Bulk, routes_to_write};
use super::task::Walk;
use super::upload::Tree;
use crate::manifest::{Manifest, Recorder, TargetBuffers};
use crate::value::{Context, Flag, Outcome, Run, ValuePointer, Values};
use crate::walks::compare::compare;
use crate::walks::described_type::DescribedType;
use crate::walks::discover::HostGraph;

/// Overwrites the value of `graph`, if `check` accepts the manifest of that value. `uploaded` is
/// the upload's manifest, and `copy` a buffer of its size. Unless the upload `is_contiguous`, it
/// has an allocation for each array.
pub fn download_into(
    graph: &HostGraph<'_>,
    (resident, is_contiguous): (&Resident<DescribedType>, bool),
    (uploaded, copy): (&Manifest, &mut [u8]),
    check: impl Fn(&Manifest) -> Result<TargetBuffers>,
) -> Result<TargetBuffers> {
    let cx = graph.cx;
    let done = graph.attempt(|| {
        let tree = &Tree::new(graph)?;
        let (plan, tasks) = resident.plan_again(tree.roots())?;
        let placed = &resident.place(&plan).ok_or_else(|| {
            let (new, old) = (plan.bytes(), resident.bytes());
            let how = format!("and would take {new} bytes where that takes {old}");
            other_shape(cx, &graph.root, uploaded, &how)
        })?;
        tree.place(placed, &tasks)?;
        let runs = &Vec::from_iter(tasks.into_iter().map(|task| task.run));
        let children = &tree.children().merged();
        let bulk = Bulk::new(children, placed.bytes(), is_contiguous);
        let values = runs.iter().map(|run| &run.values);
        let routes = &bulk.routes_to_check(children, values.zip(placed.sizes()));

        let pools = runs.iter().zip(placed.roots()).skip(1);
        let pools = &Vec::from_iter(pools.map(|(pool, at)| Pool::new(&pool.values, at.0)));
        let is_described = cx.has_described.is_raised();
        let verify = Verify {
            placed,
            copy: is_described.then(|| copy.as_mut_ptr().expose_provenance()),
            bulk,
            pools,
            has_changed: Flag::default(),
        };
        let mut verify = Walk::new(graph, verify);
        verify.recorder = Recorder::beside(uploaded);
        placed.receive_parts(&verify.tasks(runs.iter().cloned()), routes, copy)?;
        let target = &verify.recorder.finish();
        let buffers = check(target)?;
        let has_changed = verify.pass.has_changed.is_raised();
        if has_changed {
            compare_counts(cx, runs, placed, copy)?;
        }

        // A description may read bulk data. While that is overwritten, each array that the
        // description names is therefore compared with the manifest before it is touched.
        let is_guarded = is_described && routes.concat().contains(&Route::Absent);
        let mut scatter = |writes_structs: bool, routes: Vec<[Route; 2]>| {
            let pass = Scatter {
                pools,
                writes_structs,
            };
            let mut walk = Walk::new(graph, pass);
            walk.expected = is_guarded.then_some(target);
            placed.receive_parts(&walk.tasks(runs.iter().cloned()), &routes, copy)
        };
        let to_write = (runs.iter().zip(routes)).map(|(run, it)| routes_to_write(&run.values, *it));
        scatter(has_changed || !is_described, to_write.collect())?;
        if is_guarded && bulk.has_computed_counts {
            let only_describe = |run: &Run| match run.values.has_fields() || run.values.is_pool() {
                true => [Route::Kept, Route::Absent],
                false => [Route::Absent; 2],
            };
            scatter(false, runs.iter().map(only_describe).collect())?;
        }
        Ok(buffers)
    });
    done.map_err(
        |error| match cx.has_aliases.is_raised() || cx.has_overlap.is_raised() {
            true => error!(
                InvalidArgument,
                "cannot download into this `{}`: it has another shape than the upload, and has \
                 pointers into its own parts where that has none. `download()` needs no host value",
                graph.root.values.shape().ty
            ),
            false => error,
        },
    )
}

/// Compares each root among the host's `runs` with its values in the verified `copy`.
#[allow(unsafe_code)]
fn compare_counts(cx: &Context, runs: &[Run], placed: &PlacedPlan<'_>, copy: &mut [u8]) -> Outcome {
    let start = copy.as_mut_ptr().expose_provenance();
    let pairs = runs.iter().zip(placed.roots()).map(|(host, (_, offsets))| {
        // SAFETY: the plan has put these values at this offset, and `copy` is borrowed throughout.
        let at = unsafe { ValuePointer::new(start + offsets.start) };
        let in_copy = match host.values.is_pool() {
            true => Run::by_type(Values::new(host.values.shape(), at, host.values.count())),
            false => host.at(at),
        };
        (host.clone(), in_copy)
    });
    // SAFETY: `Verify` has made each pointer of the copy lead to where the plan has the same child,
    // or for bulk data to the host's own array.
    unsafe { compare(cx, pairs) }
}
