//! The shared objects that a host value leads to, and which object on the device each of them is.
//!
//! Each pool remembers where its objects were on the host, at the upload and after recent downloads.
//! Those addresses are only compared, and never followed: an object counts only if the value that is
//! being overwritten still leads to it.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::shape::walk::{
    Action, AnyShared, AnyValue, HeldObject, ObjectKey, Place, Pools, SharedType, walk_deep,
};

/// The host's shared objects. Their cells are locked until [`unlock`](Self::unlock).
#[derive(Default)]
pub(super) struct HostGraph {
    pub objects: Vec<Object>,
    /// The number of each object.
    pub numbers: FxHashMap<ObjectKey, usize>,
    /// The pointers in the value and in its objects, before the download.
    pub edges: Vec<Edge>,
    /// Whether the pairing is only a guess, because the device's objects came from another value.
    pub is_guessed: bool,
}

pub(super) struct Object {
    pub held: HeldObject,
    /// The object's own pointers, as indices into the graph's edges.
    pub edges: Range<usize>,
    /// The same object on the device: the number of its pool, and its index there.
    pub on_device: Option<(usize, usize)>,
    pub fate: Fate,
}

/// What a download does with a host object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// The value on the device does not lead to the object.
    Unlinked,
    /// The object stays, and its cells are overwritten.
    Kept,
    /// A new object takes its place, because it has changed outside its cells.
    Replaced,
}

/// A pointer to the object with the number `to`.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub to: usize,
    pub is_weak: bool,
    /// Whether the pointer lies in a shared object, outside its cells.
    pub is_immutable: bool,
}

/// Numbers the objects that pointers lead to.
#[derive(Default)]
struct Search {
    graph: HostGraph,
    /// The objects that have a number, but have not been locked.
    waiting: VecDeque<Box<dyn AnyShared>>,
    is_immutable: bool,
}

impl Action for Search {
    fn shared(&mut self, pointer: &mut dyn AnyShared, is_weak: bool) {
        let next = self.graph.numbers.len();
        let to = *self.graph.numbers.entry(pointer.key()).or_insert(next);
        if to == next {
            self.waiting.push_back(pointer.clone_boxed());
        }
        let is_immutable = self.is_immutable;
        self.graph.edges.push(Edge {
            to,
            is_weak,
            is_immutable,
        });
    }
}

impl HostGraph {
    /// Finds and locks all objects that `root` leads to, through strong and weak pointers.
    pub fn lock(root: &mut dyn AnyValue) -> Result<Self> {
        let mut search = Search::default();
        walk_deep(root, Place::root(0), &mut search);
        while let Some(pointer) = search.waiting.pop_front() {
            let first = search.graph.edges.len();
            search.is_immutable = true;
            let mut held = HeldObject::lock(pointer, &mut search)?;
            search.is_immutable = false;
            for cell in held.cells() {
                walk_deep(cell.value(), Place::root(0), &mut search);
            }
            search.graph.objects.push(Object {
                held,
                edges: first..search.graph.edges.len(),
                on_device: None,
                fate: Fate::Unlinked,
            });
        }
        Ok(search.graph)
    }

    /// The pointers in the object with the number `from`.
    pub fn edges_of(&self, from: usize) -> &[Edge] {
        &self.edges[self.objects[from].edges.clone()]
    }

    /// Pairs each object with the one that the pools remember at its address. Returns false if there are
    /// objects, and the pools remember none of them.
    pub fn pair_by_address(&mut self, pools: &Pools) -> bool {
        let mut unpaired = self.objects.len();
        for (number, (shared, pool)) in pools.iter().enumerate() {
            let mut is_paired = vec![false; pool.count()];
            // The address of a freed object may have been used again, so the list that fits best goes first.
            let mut lists = pool.host_addresses.newest_first();
            let is_known = |&&address: &&usize| self.numbers.contains_key(&(*shared, address));
            lists
                .sort_by_cached_key(|addresses| Reverse(addresses.iter().filter(is_known).count()));
            for addresses in lists {
                if unpaired > 0 {
                    unpaired -= self.pair(*shared, number, &addresses, &mut is_paired);
                }
            }
        }
        self.objects.is_empty() || unpaired < self.objects.len()
    }

    /// Pairs the objects of each type with those of its pool, in the order of `numbered`.
    pub fn pair_by_number(&mut self, pools: &Pools, numbered: &[(SharedType, Vec<usize>)]) {
        self.is_guessed = true;
        for (number, (shared, pool)) in pools.iter().enumerate() {
            if let Some((_, addresses)) = numbered.iter().find(|it| it.0 == *shared) {
                self.pair(*shared, number, addresses, &mut vec![false; pool.count()]);
            }
        }
    }

    /// Pairs the objects at `addresses` with those of a pool, where neither is paired yet. Returns the
    /// number of new pairs.
    fn pair(
        &mut self,
        shared: SharedType,
        pool: usize,
        addresses: &[usize],
        is_paired: &mut [bool],
    ) -> usize {
        let mut pairs = 0;
        for (index, (&address, is_paired)) in addresses.iter().zip(is_paired).enumerate() {
            let found = self.numbers.get(&(shared, address)).filter(|_| !*is_paired);
            let object = found.map(|&number| &mut self.objects[number]);
            if let Some(object) = object.filter(|it| it.on_device.is_none()) {
                (object.on_device, *is_paired) = (Some((pool, index)), true);
                pairs += 1;
            }
        }
        pairs
    }

    pub fn unlock(&mut self) {
        self.objects.iter_mut().for_each(|it| it.held.unlock());
    }
}

impl Drop for HostGraph {
    /// The `Drop` of one object may use the cells of another.
    fn drop(&mut self) {
        self.unlock();
    }
}

/// Marks all nodes that `next` leads to from those that are `marked`.
pub(super) fn spread<I: IntoIterator<Item = usize>>(
    marked: &mut [bool],
    next: impl Fn(usize) -> I,
) {
    let mut stack = Vec::from_iter((0..marked.len()).filter(|&node| marked[node]));
    while let Some(node) = stack.pop() {
        for to in next(node) {
            if !std::mem::replace(&mut marked[to], true) {
                stack.push(to);
            }
        }
    }
}

/// The second ends of those `pairs` that start at `node`. The pairs are sorted.
pub(super) fn neighbours(pairs: &[(usize, usize)], node: usize) -> impl Iterator<Item = usize> {
    let rest = &pairs[pairs.partition_point(|pair| pair.0 < node)..];
    rest.iter()
        .take_while(move |pair| pair.0 == node)
        .map(|pair| pair.1)
}
