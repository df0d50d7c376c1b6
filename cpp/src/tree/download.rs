//! Overwrites a host value from an upload that was sent as a tree.
//!
//! Planning the host value again tells what every pointer on the device should be. Nothing is written
//! until those pointers, and all counts, are known to be unchanged.

use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_engine::resident::{HostValue, Resident};

use super::passes::{Pool, Scatter, Verify};
use super::task::Walk;
use super::upload::Tree;
use crate::manifest::{Manifest, Sameness};
use crate::value::{Context, Outcome, Run, ValuePointer, Values};
use crate::walks::compare::compare;
use crate::walks::discover::HostGraph;
use crate::walks::edges::DescribedType;

/// A smaller upload comes sooner in one copy than in two.
const TWO_COPIES_BYTES: usize = 1 << 20;

/// Overwrites the value of `graph`, if `check` accepts its manifest. `copy` is a buffer of the size of
/// the upload. Unless the upload `is_contiguous`, it has an allocation for each array.
pub fn download_into(
    graph: &HostGraph<'_>,
    (resident, is_contiguous): (&Resident<DescribedType>, bool),
    copy: &mut [u8],
    check: impl Fn(&Manifest) -> Result<Sameness>,
) -> Result<Sameness> {
    let cx = graph.cx;
    let done = graph.attempt(|| {
        let tree = &Tree::new(graph)?;
        let (plan, tasks) = resident.plan_again(tree.roots())?;
        let placed = &resident.place(&plan).ok_or_else(|| {
            let (new, old) = (plan.bytes(), resident.bytes());
            other_shape(
                graph,
                &format!("would take {new} bytes where that takes {old}"),
            )
        })?;
        tree.place(placed, &tasks)?;
        let runs = || tasks.iter().map(|task| task.run.clone());

        // If no count can be on the device, only the pointers need checking. The POD then goes straight
        // from the staging buffers to its place.
        let is_streamed = placed.bytes() > TWO_COPIES_BYTES
            && is_contiguous
            && graph.objects().is_none()
            && !cx.has_described.is_raised();
        let is_table = |run: usize| tasks[run].run.values.shape().row_element.is_some();
        match is_streamed {
            true => placed.read_pointers(copy, is_table)?,
            false => placed.read(copy)?,
        }

        let pools = runs().zip(placed.roots()).skip(1);
        let pools = &Vec::from_iter(pools.map(|(pool, at)| Pool::new(&pool.values, at.0)));
        let verify = Verify {
            placed,
            copy: (!is_streamed).then(|| copy.as_mut_ptr().expose_provenance()),
            pools,
        };
        let verify = Walk::new(graph, verify);
        placed.pack(&verify.tasks(runs()), copy)?;
        let sameness = check(&verify.recorder.finish())?;

        let scatter = Walk::new(graph, Scatter(pools));
        if is_streamed {
            placed.receive(&scatter.tasks(runs()))?;
        } else {
            let offsets = placed.roots().map(|(_, offsets)| offsets.start);
            compare_counts(cx, runs().zip(offsets), copy)?;
            placed.pack(&scatter.tasks(runs()), copy)?;
        }
        Ok(sameness)
    });
    done.map_err(
        |error| match cx.has_aliases.is_raised() || cx.has_overlap.is_raised() {
            true => other_shape(graph, "has pointers into its own parts where that has none"),
            false => error,
        },
    )
}

/// Compares each of the host's `roots` with the values at its offset in the verified `copy`.
#[allow(unsafe_code)]
fn compare_counts(
    cx: &Context,
    roots: impl Iterator<Item = (Run, usize)>,
    copy: &mut [u8],
) -> Outcome {
    let start = copy.as_mut_ptr().expose_provenance();
    let pairs = roots.map(|(host, offset)| {
        // SAFETY: the plan has put these values at this offset, and `copy` is borrowed throughout.
        let at = unsafe { ValuePointer::new(start + offset) };
        let in_copy = match host.values.is_gathered() {
            true => Run::by_type(Values::new(host.values.shape(), at, host.values.count())),
            false => host.at(at),
        };
        (host, in_copy)
    });
    // SAFETY: `Verify` has made each pointer of the copy lead to where the plan has the same child.
    unsafe { compare(cx, pairs) }
}

fn other_shape(graph: &HostGraph<'_>, how: &str) -> Error {
    error!(
        InvalidArgument,
        "cannot download into this `{}`: it has another shape than the upload, and {how}. \
         `download()` needs no host value",
        graph.root.values.shape().ty
    )
}
