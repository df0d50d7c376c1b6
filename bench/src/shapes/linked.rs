//! Trees, graphs and lists, beside what one thread does by hand: nodes that hold indices, written
//! into pinned memory that is already there.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fastrand::Rng;
use nestra::Nested;

use crate::Bench;
use crate::bus::Place;
use crate::timing::{median, once};

const NONE: u32 = u32::MAX;

/// `flatten` fills exactly `words`. `digest` tells values apart, and may take its argument apart.
fn compare<T: Nested>(
    bench: &mut Bench,
    name: &str,
    (host, words): (T, usize),
    flatten: impl Fn(&T, &mut [u32]) -> usize,
    digest: impl Fn(T) -> u64,
) -> Result<()> {
    let (device, runs) = (&bench.device, bench.options.runs);
    let [target, pinned] =
        [Place::Device, Place::Pinned].map(|place| bench.bus.allocate(place, 4 * words));
    let (mut target, mut pinned) = (target?, pinned?);
    let by_hand = median(runs.div_ceil(5), || {
        ensure!(
            flatten(&host, bytemuck::cast_slice_mut(pinned.bytes())) == words,
            "nodes were lost"
        );
        target.write(pinned.bytes())
    })?;
    let upload = median(runs, || Ok(device.upload(&host)?))?;
    let (on_device, mut back) = (device.upload(&host)?, None);
    let download = once(|| Ok(back.replace(on_device.download()?)))?;
    ensure!(
        back.map(&digest) == Some(digest(host)),
        "`download` gave other data"
    );
    let figures = [
        ("by hand", by_hand),
        ("upload", upload),
        ("by hand / upload", by_hand / upload),
        ("download", download),
    ];
    bench.report.add("Linked values, in ms", name, &figures);
    Ok(())
}

pub(super) fn mix(digest: u64, next: u64) -> u64 {
    (digest ^ next)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(23)
}

#[derive(Nested)]
struct Fork {
    value: u32,
    left: Tree,
    right: Tree,
}

type Tree = Option<Box<Fork>>;

pub fn tree(bench: &mut Bench) -> Result<()> {
    fn grow(first: u32, count: u32) -> Tree {
        let (half, value) = (count / 2, first + count / 2);
        (count > 0).then(|| {
            let (left, right) = (grow(first, half), grow(value + 1, count - half - 1));
            Box::new(Fork { value, left, right })
        })
    }

    fn flatten(tree: &Tree, out: &mut [[u32; 3]], count: &mut usize) -> u32 {
        let Some(fork) = tree else { return NONE };
        let index = std::mem::replace(count, *count + 1);
        out[index] = [
            fork.value,
            flatten(&fork.left, out, count),
            flatten(&fork.right, out, count),
        ];
        index as u32
    }

    fn digest(tree: Tree) -> u64 {
        tree.map_or(1, |it| {
            mix(mix(it.value.into(), digest(it.left)), digest(it.right))
        })
    }

    let count = 1 << (22 - bench.options.shrink);
    let by_hand = |tree: &Tree, out: &mut [u32]| {
        let mut count = 0;
        flatten(tree, bytemuck::cast_slice_mut(out), &mut count);
        3 * count
    };
    compare(
        bench,
        "tree",
        (grow(0, count), 3 * count as usize),
        by_hand,
        digest,
    )
}

#[derive(Nested)]
struct Node {
    value: u32,
    edges: Vec<Arc<Node>>,
}

/// Each node but the first has 8 edges to earlier ones, chosen uniformly.
pub fn graph(bench: &mut Bench) -> Result<()> {
    let (count, mut rng, mut nodes) = (
        1usize << (20 - bench.options.shrink),
        Rng::with_seed(9),
        Vec::new(),
    );
    for value in 0..count {
        let edges = (0..8.min(8 * value))
            .map(|_| Arc::clone(&nodes[rng.usize(..value)]))
            .collect();
        nodes.push(Arc::new(Node {
            value: value as u32,
            edges,
        }));
    }
    let by_hand = |nodes: &Vec<Arc<Node>>, out: &mut [u32]| {
        let numbers: HashMap<_, _> = nodes.iter().map(Arc::as_ptr).zip(0..).collect();
        let (heads, edges) = out.split_at_mut(2 * nodes.len());
        let mut end = 0;
        for (node, head) in nodes.iter().zip(heads.chunks_exact_mut(2)) {
            head.copy_from_slice(&[node.value, end as u32]);
            for edge in &node.edges {
                edges[end] = numbers[&Arc::as_ptr(edge)];
                end += 1;
            }
        }
        2 * nodes.len() + end
    };
    let digest = |nodes: Vec<Arc<Node>>| {
        let edges = nodes
            .iter()
            .flat_map(|node| node.edges.iter().chain([node]));
        edges.fold(0, |all, to| {
            mix(
                all,
                u64::from(to.value) << 32 | Arc::strong_count(to) as u64,
            )
        })
    };
    compare(bench, "graph", (nodes, 10 * count - 8), by_hand, digest)
}

#[derive(Nested)]
pub(super) struct Link {
    value: u32,
    next: Option<Box<Link>>,
}

pub(super) fn build_list(count: usize) -> Option<Box<Link>> {
    (0..count as u32).rfold(None, |next, value| Some(Box::new(Link { value, next })))
}

pub(super) fn digest_list(mut list: Option<Box<Link>>) -> u64 {
    let mut all = 0;
    while let Some(link) = list {
        (all, list) = (mix(all, link.value.into()), link.next);
    }
    all
}

pub fn list(bench: &mut Bench) -> Result<()> {
    let count = 10_000_000 >> bench.options.shrink;
    let host = build_list(count);
    let by_hand = |list: &Option<Box<Link>>, out: &mut [u32]| {
        let links = std::iter::successors(list.as_deref(), |link| link.next.as_deref());
        let mut count = 0;
        for (link, out) in links.zip(out.chunks_exact_mut(2)) {
            count += 1;
            out.copy_from_slice(&[link.value, if link.next.is_some() { count } else { NONE }]);
        }
        2 * count as usize
    };
    compare(bench, "list", (host, 2 * count), by_hand, digest_list)
}
