//! Lets go of the shared objects that a download has unlinked or replaced.
//!
//! Reference counts cannot free a cycle. So this finds the old objects that only other old objects own,
//! as a cycle collector does, and severs the pointers that close their cycles.

use super::graph::{Fate, HostGraph, neighbours, spread};
use super::inventory::Inventory;
use super::skipped;
use crate::shape::traits::Traits;
use crate::shape::type_info::TypeInfo;
use crate::shape::walk::{
    Action, AnyShared, DownloadState, ObjectKey, Place, Placeholders, Removed, walk_deep,
};

/// Calls a function with each strong pointer.
struct StrongPointers<F>(F);

impl<F: FnMut(&mut dyn AnyShared)> Action for StrongPointers<F> {
    fn shared(&mut self, pointer: &mut dyn AnyShared, is_weak: bool) {
        if !is_weak {
            (self.0)(pointer);
        }
    }
}

/// Severs the cycles that nothing but the `removed` values owns.
pub(super) fn break_cycles(
    graph: &mut HostGraph,
    removed: &mut Removed,
    placeholders: &mut Placeholders,
) {
    // A cycle of strong pointers can only be closed through a cell.
    if !(graph.objects.iter()).any(|it| it.fate != Fate::Kept && it.held.has_cells) {
        return;
    }
    let is_live = live_objects(graph, removed);
    let garbage = (0..is_live.len()).filter(|&from| !is_live[from]);
    let edges = garbage.flat_map(|from| strong_targets(graph, from).map(move |to| (from, to)));
    let mut edges = Vec::from_iter(edges.filter(|&(_, to)| !is_live[to]));
    // What only leads into a cycle, or out of one, is freed by its counts.
    for _ in 0..2 {
        edges = without_sources(edges, is_live.len());
        edges.iter_mut().for_each(|edge| *edge = (edge.1, edge.0));
    }
    let mut is_in_cycle = vec![false; is_live.len()];
    edges.iter().for_each(|&(from, _)| is_in_cycle[from] = true);

    let HostGraph {
        objects, numbers, ..
    } = graph;
    let is_target = |key: ObjectKey| numbers.get(&key).is_some_and(|&to| is_in_cycle[to]);
    let mut sever = StrongPointers(|pointer: &mut dyn AnyShared| {
        if is_target(pointer.key()) {
            DownloadState::outside(|| pointer.sever(placeholders));
        }
    });
    for (object, _) in objects.iter_mut().zip(&is_in_cycle).filter(|it| *it.1) {
        for cell in object.held.cells() {
            walk_deep(cell.value(), Place::root(0), &mut sever);
        }
    }
}

fn strong_targets(graph: &HostGraph, from: usize) -> impl Iterator<Item = usize> {
    (graph.edges_of(from).iter())
        .filter(|it| !it.is_weak)
        .map(|it| it.to)
}

/// Which objects are kept, or have an owner that will outlast the download.
fn live_objects(graph: &HostGraph, removed: &mut Removed) -> Vec<bool> {
    let is_old = |&number: &usize| graph.objects[number].fate != Fate::Kept;
    // The graph itself holds one strong pointer to each object.
    let mut old_owners = vec![1; graph.objects.len()];
    for from in (0..graph.objects.len()).filter(is_old) {
        strong_targets(graph, from).for_each(|to| old_owners[to] += 1);
    }
    let mut count = StrongPointers(|pointer: &mut dyn AnyShared| {
        if let Some(&to) = graph.numbers.get(&pointer.key()) {
            old_owners[to] += 1;
        }
    });
    for value in removed {
        walk_deep(&mut **value, Place::root(0), &mut count);
    }
    let objects = graph.objects.iter().zip(old_owners);
    let mut is_live = Vec::from_iter(
        objects.map(|(it, owners)| it.fate == Fate::Kept || it.held.pointer().counts().0 > owners),
    );
    // A kept object's cells have been overwritten, so its edges are out of date.
    spread(&mut is_live, |from| {
        strong_targets(graph, from).filter(move |_| is_old(&from))
    });
    is_live
}

/// Removes the nodes that no edge leads to, with their edges, until there is no such node.
fn without_sources(mut edges: Vec<(usize, usize)>, nodes: usize) -> Vec<(usize, usize)> {
    edges.sort_unstable();
    let mut incoming = vec![0usize; nodes];
    edges.iter().for_each(|&(_, to)| incoming[to] += 1);
    let mut sources = Vec::from_iter((0..nodes).filter(|&node| incoming[node] == 0));
    while let Some(source) = sources.pop() {
        for to in neighbours(&edges, source) {
            incoming[to] -= 1;
            sources.extend((incoming[to] == 0).then_some(to));
        }
    }
    edges.retain(|&(from, _)| incoming[from] > 0);
    edges
}

/// Moves the skipped fields of each replaced object to its replacement. That needs the last pointer to
/// the old object, so its old owners are dropped first. Returns how many structs have lost such fields.
pub(super) fn pass_on_skipped(
    graph: &mut HostGraph,
    removed: &mut Removed,
    state: &DownloadState,
    info: &TypeInfo,
) -> usize {
    if !info.has(Traits::SKIP) {
        return 0;
    }
    let mut is_due = Vec::from_iter(graph.objects.iter_mut().map(|it| {
        it.fate == Fate::Replaced
            && (it.held.has_skipped
                || it
                    .held
                    .cells()
                    .any(|cell| Inventory::of_all(&mut cell.value()).has_skipped()))
    }));
    if !is_due.contains(&true) {
        return 0;
    }
    let mut old =
        Vec::from_iter((0..is_due.len()).filter(|&it| graph.objects[it].fate != Fate::Kept));
    old.iter().for_each(|&it| graph.objects[it].held.unlock());
    removed.clear();
    let mut lost = 0;
    while let Some(number) = old.pop() {
        let object = &mut graph.objects[number];
        let Some(mut value) = object.held.take_if_last() else {
            continue;
        };
        if let (true, Some((pool, index))) = (std::mem::take(&mut is_due[number]), object.on_device)
        {
            // SAFETY: the new objects can be reached only through the value, which the download has
            // borrowed, and through the cells of kept objects, which are still locked.
            #[allow(unsafe_code)]
            let new = unsafe { state.new_object(pool, index) };
            lost += skipped::transplant(&mut *value, new);
        }
        drop(value);
        old.extend(
            strong_targets(graph, number).filter(|&to| graph.objects[to].fate != Fate::Kept),
        );
    }
    match graph.is_guessed {
        true => lost,
        false => lost + is_due.iter().filter(|&&it| it).count(),
    }
}
