//! Warps of 32, under divergence and after early exits.

use nestra::Launch;

use super::{Kernels, numbers, running_sums};

const KERNELS: Kernels = Kernels("warps.cu", include_str!("warps.cu"));

/// Checks the row that each thread writes against `row(its warp's inputs, its lane)`.
#[track_caller]
fn check_in<const N: usize>(name: &str, block: [u32; 3], row: impl Fn(&[i32], usize) -> [i32; N]) {
    let threads = block.iter().product::<u32>() as usize;
    let input = numbers(3 * threads, 100);
    let warps = input.chunks(threads).flat_map(|block| block.chunks(32));
    let lanes = warps.flat_map(|warp| (0..warp.len()).map(move |lane| (warp, lane)));
    let expected: Vec<_> = lanes.flat_map(|(warp, lane)| row(warp, lane)).collect();
    let got = KERNELS.run(name, Launch::new(3, block), &input, expected.len() + 1);
    for (thread, (got, expected)) in got.chunks(N).zip(expected.chunks(N)).enumerate() {
        assert_eq!(got, expected, "thread {thread} of `{name}`");
    }
}

#[track_caller]
fn check<const N: usize>(name: &str, row: impl Fn(&[i32], usize) -> [i32; N]) {
    check_in(name, [128, 1, 1], row);
}

fn ballot(warp: &[i32], vote: impl Fn(i32) -> bool) -> i32 {
    (warp.iter().rev()).fold(0, |mask, &x| mask << 1 | i32::from(vote(x)))
}

#[test]
fn a_butterfly_gives_every_lane_the_sum() {
    check("butterfly_sum", |warp, _| [warp.iter().sum()]);
}

#[test]
fn warps_are_cut_from_blocks_of_three_dimensions() {
    check_in("warp_scan", [4, 6, 4], |warp, lane| {
        [running_sums(warp)[lane]]
    });
}

#[test]
fn shuffles_stay_within_their_width() {
    check("narrow_shuffles", |warp, lane| {
        let up = if lane % 8 >= 3 { lane - 3 } else { lane };
        let down = if lane % 16 < 11 { lane + 5 } else { lane };
        let next = (lane + 1).min(31);
        [lane / 8 * 8 + 3, lane | 3, up, down, lane & !8, next].map(|source| warp[source])
    });
}

#[test]
fn shuffles_carry_all_the_bits_of_any_type() {
    check("wide_shuffles", |warp, lane| {
        let x = warp[lane ^ 1];
        [x, 4 * x + 1, -x, -x]
    });
}

#[test]
fn votes_count_every_lane() {
    check("votes", |warp, _| {
        let uniform = matches!(ballot(warp, |x| x < 98), 0 | -1);
        let (any, all) = (warp.contains(&0), !warp.contains(&1));
        [
            ballot(warp, |x| x & 2 != 0),
            any.into(),
            all.into(),
            uniform.into(),
        ]
    });
}

#[test]
fn each_branch_votes_under_its_own_mask() {
    check("divergent_votes", |warp, lane| {
        [lane, lane ^ 1].map(|lane| match warp[lane] % 2 {
            1 => ballot(warp, |x| x % 2 == 1 && x > 50),
            _ => ballot(warp, |x| x % 2 == 0 && x > 20),
        })
    });
}

#[test]
fn two_branches_can_meet_in_one_shuffle() {
    check("shuffle_across_branches", |warp, lane| {
        [if lane < 16 {
            -warp[lane + 16]
        } else {
            warp[lane - 16] + 1
        }]
    });
}

#[test]
fn votes_leave_out_lanes_that_ended_or_never_were() {
    check_in("votes_after_exits", [77, 1, 1], |warp, lane| {
        match warp[lane] % 3 {
            0 => [0, 0],
            _ => [ballot(warp, |x| x % 3 != 0), 1],
        }
    });
}

#[test]
fn matches_find_the_lanes_with_equal_values() {
    check("matches", |warp, lane| {
        let peers = ballot(warp, |x| x == warp[lane]);
        [peers, peers, peers, 1, 0, 0]
    });
}

#[test]
fn reductions_keep_to_their_mask_and_sign() {
    check("reductions", |warp, lane| {
        let half = warp[lane & 16..][..16].iter().map(|x| x - 50);
        let fold = |step: fn(i32, i32) -> i32| half.clone().reduce(step).unwrap();
        [
            fold(|a, b| a + b),
            fold(i32::min),
            fold(i32::max),
            fold(|a, b| (a as u32).min(b as u32) as i32),
            fold(|a, b| (a as u32).max(b as u32) as i32),
            fold(|a, b| a & b) | 0x55,
            fold(|a, b| a | b) & 0x1ff,
            fold(|a, b| a ^ b),
        ]
    });
}

#[test]
fn an_aggregated_append_loses_nothing_in_loops_of_uneven_length() {
    let input = numbers(5000, 1000);
    let lists = KERNELS.run("aggregated_append", Launch::new(7, 192), &input, 20_000);
    for (list, parity) in lists.chunks(10_000).zip([1, 0]) {
        let kept = input.iter().filter(|&x| x % 2 == parity);
        let mut expected: Vec<_> = kept.flat_map(|&x| vec![x; x as usize % 3]).collect();
        let mut got = list[1..][..list[0] as usize].to_vec();
        got.sort();
        expected.sort();
        assert!(got == expected, "the list of parity {parity} differs");
    }
}

#[test]
fn the_active_mask_follows_branches_and_a_short_last_warp() {
    check_in("active_masks", [77, 1, 1], |warp, lane| {
        let inside = match warp[lane] % 2 {
            1 => ballot(warp, |x| x % 2 == 1),
            _ => !ballot(warp, |x| x % 2 == 0),
        };
        [ballot(warp, |_| true), inside, ballot(warp, |_| true)]
    });
}

#[test]
fn syncwarp_orders_shared_memory() {
    check(
        "rotate_through_shared",
        |warp, lane| [warp[(lane + 5) % 32]],
    );
}

#[test]
fn a_warp_sorts_with_shuffles() {
    check("bitonic_sort", |warp, lane| {
        let mut sorted = warp.to_vec();
        sorted.sort();
        [sorted[lane]]
    });
}
