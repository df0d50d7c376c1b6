//! Finds the path to the container of a failed check, such as `Table.rows[3]`.
//!
//! It goes breadth first, so a shared value is named by its shortest path.

use std::any::type_name;

use nestra_engine::HostMirror;
use nestra_engine::fault::{Container, Site};

use super::tour::{Run, Step, Tour};
use crate::Nested;
use crate::shape::schema::{Id, Schema, Shape};
use crate::shape::short_name;

/// A longer path loses its middle.
const MAX_STEPS: usize = 24;

/// A value, by the run that it lies in, the element there, and its own type and offset.
#[derive(Clone, Copy)]
struct Spot {
    run: usize,
    index: usize,
    node: Id,
    at: usize,
}

/// The locator of an upload of a `T`.
pub(crate) fn locate<T: Nested>(image: &HostMirror, site: &Site) -> Option<String> {
    Some(short_name(type_name::<T>()) + &search(Schema::of::<T>(), image, site)?)
}

fn search(schema: &Schema, image: &HostMirror, site: &Site) -> Option<String> {
    let (mut tour, root) = Tour::new(schema, image, 0);
    match (site.address, site.data) {
        (Some(address), _) => tour.target = Some(image.offset(address, 1)?),
        (None, data) => _ = image.offset(data?, 0)?,
    }
    let is_it = |node: Id, at: usize| {
        is_kind(schema, node, site.container)
            && (tour.target).map_or_else(|| Some(tour.number(at, 8)) == site.data, |it| it == at)
    };
    // Each run with the container that it is behind.
    let mut runs: Vec<(Run, Option<Spot>)> = vec![(root, None)];
    let (mut next, mut found, mut steps) = (0, None, Vec::new());
    while let Some(&(run, _)) = runs.get(next) {
        for index in tour.indices(&run) {
            let mut visit = |node, at, _: &[Step]| {
                let run = next;
                let spot = Spot {
                    run,
                    index,
                    node,
                    at,
                };
                found = found.or(is_it(node, at).then_some(spot));
                tour.behind(node, at, |behind| {
                    runs.extend(
                        (!tour.indices(&behind).is_empty()).then_some((behind, Some(spot))),
                    );
                });
            };
            tour.inside(
                run.node?,
                run.start + index * run.step,
                &mut steps,
                &mut visit,
            );
            if let Some(spot) = found {
                return Some(path(&tour, &runs, spot));
            }
        }
        next += 1;
    }
    None
}

fn is_kind(schema: &Schema, node: Id, container: Container) -> bool {
    let size = schema.nodes[node].element.size;
    match (&schema.nodes[node].shape, container) {
        (Shape::Text | Shape::Sequence(_) | Shape::Laid(_), Container::List) => true,
        (Shape::Array(_, len), _) => {
            container == Container::Array(*len, size % Container::ARRAY_BYTES)
        }
        (Shape::Choice(..), Container::Option) => true,
        (Shape::Pointer { .. }, Container::Pointer) => true,
        _ => false,
    }
}

fn path(tour: &Tour, runs: &[(Run, Option<Spot>)], spot: Spot) -> String {
    let mut words = Vec::new();
    for spot in std::iter::successors(Some(spot), |spot| runs[spot.run].1) {
        let run = runs[spot.run].0;
        let mut visit = |node, at, steps: &[Step]| {
            if (node, at) == (spot.node, spot.at) {
                words.extend(steps.iter().rev().map(|step| step.path()));
            }
        };
        if let Some(node) = run.node {
            tour.inside(
                node,
                run.start + spot.index * run.step,
                &mut Vec::new(),
                &mut visit,
            );
        }
        words.push(run.path(spot.index));
    }
    words.retain(|word| !word.is_empty());
    words.reverse();
    if let Some(left_out @ 1..) = words.len().checked_sub(MAX_STEPS) {
        let middle = MAX_STEPS / 2..MAX_STEPS / 2 + left_out;
        words.splice(middle, [format!(" … {left_out} more steps … ")]);
    }
    words.concat()
}
