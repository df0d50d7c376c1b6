//! Values that take many chunks, staging buffers and threads, wherever most of their bytes lie.

use nestra::{Device, Launch, Nested};
use proptest::prelude::*;

use super::types::seeded;
use crate::support::{device, launched, on_small_stack, round_trip, round_trip_into, rows};

#[derive(Nested, Clone, Default, PartialEq)]
pub struct Tree {
    pub label: Vec<u8>,
    pub children: Vec<Tree>,
}

/// A tree of about `budget` bytes, in which every scale of width and of label turns up.
fn tree(random: &mut impl FnMut(usize) -> usize, budget: usize, depth: usize) -> Tree {
    let label = random(budget + 1) >> random(16);
    let mut left = budget - label;
    let most = 1 << random(13);
    let width = if depth > 40 {
        0
    } else {
        random(most + 1).min(left / 32)
    };
    let children = (0..width).map(|index| {
        let greedy = random(8) == 0 || index + 1 == width;
        let share = if greedy {
            left - left / 8
        } else {
            left / (width - index)
        };
        left -= share;
        tree(random, share.saturating_sub(32), depth + 1)
    });
    Tree {
        children: children.collect(),
        label: (0..label).map(|i| (i % 251 + depth) as u8).collect(),
    }
}

fn seeded_tree(mut state: u64) -> Tree {
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    let children = (0..4).map(|_| tree(&mut random, 1 << 20, 0)).collect();
    Tree {
        label: Vec::new(),
        children,
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_tree_of_any_proportions_comes_back(seed: u64, other: u64) {
        round_trip_into(&seeded_tree(seed), seeded_tree(other));
    }
}

/// A device's second upload of a given size tries non-temporal stores.
#[test]
fn trees_and_chains_arrive_with_nontemporal_stores_too() {
    let link = |below: Tree, depth: usize| Tree {
        label: vec![depth as u8; depth * 7],
        children: vec![Tree::default(), below],
    };
    let chain = |links: usize| (0..links).fold(Tree::default(), link);
    for seed in 0..6 {
        // The row is placed while the deep end of its chain is still to be written.
        let chains = Vec::from_iter((0..2000).map(|i| (chain((i + seed) % 40), vec![i; 9])));
        let (value, device) = ((seeded_tree(seed as u64), chains), Device::auto().unwrap());
        for _ in 0..2 {
            assert!(device.upload(&value).unwrap().download().unwrap() == value);
        }
    }
}

#[test]
fn a_million_rows_under_one_field_come_back() {
    round_trip(("table".to_owned(), rows(1 << 20, 9), 5u8));
}

#[test]
fn repeated_updates_arrive_in_either_store_mode() {
    let mut value = (rows(100_000, 30), vec![7u8; 1 << 20]);
    let mut uploaded = device().upload(&value).unwrap();
    for round in 0..4 {
        value.0.iter_mut().flatten().for_each(|x| *x += 1);
        value.1.fill(round);
        uploaded.update(&value).unwrap();
        assert!(uploaded.download().unwrap() == value);
    }
}

#[test]
fn bulk_three_levels_down_comes_back() {
    round_trip(vec![vec![], vec![rows(3, 3), rows(200_000, 20)]]);
    round_trip(vec![vec![rows(90, 14); 90]; 30]);
}

#[test]
fn rows_of_every_size_around_the_engines_limits_come_back() {
    let sizes = (12..22).flat_map(|log| [(1 << log) - 1, 1 << log, (3 << log) + 1]);
    round_trip(sizes.map(|len| vec![len as u8; len]).collect::<Vec<_>>());
}

#[test]
fn long_strings_and_long_checked_rows_come_back() {
    round_trip(vec![
        "añ€😀".repeat(300_000),
        "x".into(),
        "€".repeat(70_000),
    ]);
    round_trip((0..3_000_000).map(|i| i % 3 == 0).collect::<Vec<_>>());
}

#[test]
fn an_element_larger_than_a_staging_buffer_comes_back() {
    let body = || round_trip(vec![(true, [7u32; 300_000], vec![1u8, 2]); 3]);
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    thread.spawn(body).unwrap().join().unwrap();
}

#[test]
fn a_kernel_finds_every_number_where_it_belongs() {
    let mut value = (0u64, vec![rows(50_000, 40), vec![], rows(7, 400_000)]);
    let source = "
        using Rows = nestra::Vec<nestra::Vec<unsigned>>;
        __global__ void run(nestra::Tuple<unsigned long long, nestra::Vec<Rows>>* value) {
            for (Rows& rows : value->_1)
                for (auto i : nestra::grid(rows.size())) {
                    unsigned long long right = 0;
                    for (size_t j = 0; j < rows[i].size(); j++) right += rows[i][j]++ == i * 31 + j;
                    atomicAdd(&value->_0, right);
                }
        }";
    let uploaded = launched(&value, Launch::new(7, 64), source);
    for number in value.1.iter_mut().flatten().flatten() {
        (value.0, *number) = (value.0 + 1, *number + 1);
    }
    assert!(uploaded.download().unwrap() == value);
}

#[test]
fn a_chain_a_million_deep_needs_no_stack() {
    /// Counts and drops the links one by one.
    fn unlink(mut chain: Tree) -> usize {
        let mut links = 0;
        while let Some(next) = chain.children.pop() {
            assert_eq!(next.label, [links as u8]);
            (chain, links) = (next, links + 1);
        }
        links
    }

    on_small_stack(|| {
        let mut chain = Tree::default();
        for link in (0..1_000_000).rev() {
            chain.label = vec![link as u8];
            chain = Tree {
                label: Vec::new(),
                children: vec![chain],
            };
        }
        let uploaded = device().upload(&chain).unwrap();
        assert_eq!(unlink(uploaded.download().unwrap()), 1_000_000);

        // This drops the whole chain.
        let stump = device().upload(&Tree::default()).unwrap();
        stump.download_into(&mut chain).unwrap();
        assert_eq!(unlink(chain), 0);
    });
}

#[test]
#[ignore = "needs 13 GiB of memory"]
fn a_vector_of_over_4_gib_comes_back() {
    let pattern: Vec<u8> = (0..=250).collect();
    let mut value = pattern.repeat((4 << 30) / 251 + 1000);
    let source =
        "__global__ void run(nestra::Vec<unsigned char>* v) { (*v)[v->size() - 1] = 255; }";
    let uploaded = launched(&value, Launch::new(1, 1), source);
    *value.last_mut().unwrap() = 255;
    assert!(uploaded.download().unwrap() == value);
}
