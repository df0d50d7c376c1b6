//! Discovery on graphs whose "host addresses" are only numbers.

use std::ops::Range;

use super::{Graph, GraphVisitor, Region, TypeKey, discover};

/// A type key is the type's size.
impl TypeKey for usize {
    fn size(self) -> usize {
        self
    }

    fn may_overlap(self) -> bool {
        true
    }

    fn holds(self, _: Self) -> bool {
        true
    }
}

const NODE: usize = 24;

/// The root points to node 0. Node `n` is at `(place(n) + 1) * NODE`; `place` is its own inverse.
struct Nodes {
    place: fn(usize) -> usize,
    edges: fn(usize) -> Vec<usize>,
    /// What else the root reports.
    extra: fn(&mut GraphVisitor<'_, Self>),
}

impl Nodes {
    fn address(&self, node: usize) -> usize {
        ((self.place)(node) + 1) * NODE
    }

    fn node(&self, address: usize) -> usize {
        (self.place)(address / NODE - 1)
    }

    fn order(&self, threads: usize) -> Vec<usize> {
        let objects = discover(self, &(), 1, threads).unwrap();
        let (_, pool) = objects.pools().next().unwrap();
        pool.iter().map(|&address| self.node(address)).collect()
    }
}

impl Graph for Nodes {
    type Key = usize;
    type Run = ();

    fn values(&self, (): &(), _: Range<usize>, cx: &mut GraphVisitor<'_, Self>) {
        cx.object(NODE, self.address(0));
        (self.extra)(cx);
    }

    fn objects(
        &self,
        type_key: usize,
        _: usize,
        addresses: &[usize],
        cx: &mut GraphVisitor<'_, Self>,
    ) {
        for &address in addresses.iter().filter(|_| type_key == NODE) {
            for next in (self.edges)(self.node(address)) {
                cx.object(NODE, self.address(next));
            }
        }
    }
}

#[test]
fn the_order_is_breadth_first_whatever_the_addresses_and_threads() {
    const NODES: usize = 50_000;
    let edges = |n: usize| (1..=4).map(|k| (n * 7919 + k * k) % NODES).collect();
    let (mut expected, mut seen, mut next) = (vec![0], vec![false; NODES], 0);
    seen[0] = true;
    while let Some(&node) = expected.get(next) {
        let targets: Vec<usize> = edges(node);
        let new = |&n: &usize| !std::mem::replace(&mut seen[n], true);
        expected.extend(targets.into_iter().filter(new));
        next += 1;
    }
    assert!(expected.len() > NODES / 2);
    for (place, threads) in [((|n| n) as fn(_) -> _, 1), (|n| n ^ 0x5a5a5, 8)] {
        let extra = |_: &mut GraphVisitor<'_, _>| {};
        let graph = Nodes {
            place,
            edges,
            extra,
        };
        assert_eq!(graph.order(threads), expected);
    }
}

#[test]
fn a_long_ring_needs_no_stack() {
    let graph = Nodes {
        place: |n| n,
        edges: |n| vec![(n + 1) % 1_000_000],
        extra: |_| {},
    };
    assert!(graph.order(4).into_iter().eq(0..1_000_000));
}

#[test]
fn objects_in_an_array_or_in_an_object_are_in_no_pool() {
    const ARRAY: Region<usize> = Region {
        bytes: 3 * NODE..5 * NODE,
        type_key: NODE,
    };
    let graph = Nodes {
        place: |n| n,
        edges: |n| if n == 0 { vec![3, 7] } else { vec![] },
        extra: |cx| {
            cx.array(ARRAY);
            cx.object(8, NODE + 8);
        },
    };
    let objects = discover(&graph, &(), 1, 1).unwrap();
    let pools: Vec<_> = objects.pools().map(|(c, at)| (c, at.to_vec())).collect();
    assert_eq!(pools, [(NODE, vec![NODE, 8 * NODE])]);
    assert!(objects.has_embedded());
    assert_eq!(objects.object(NODE, 4 * NODE), None);
}
