//! Barriers and shared memory.

use nestra::Launch;

use super::{Kernels, numbers, running_sums};

const KERNELS: Kernels = Kernels("blocks.cu", include_str!("blocks.cu"));

#[test]
fn a_tree_sums_each_block_in_dynamic_shared_memory() {
    let input = numbers(5000, 1000);
    let sums: Vec<i32> = input.chunks(512).map(|part| part.iter().sum()).collect();
    let launch = Launch::new(10, 512).shared_bytes(2048);
    assert_eq!(KERNELS.run("tree_sum", launch, &input, 10), sums);
}

#[test]
fn barriers_do_not_wait_for_threads_that_returned() {
    let input = numbers(9 * 256, 1 << 30);
    let maxima = input.chunks(256).map(|part| *part.iter().max().unwrap());
    let got = KERNELS.run("shrinking_maximum", Launch::new(9, 256), &input, 9);
    assert_eq!(got, maxima.collect::<Vec<_>>());
}

#[test]
fn the_largest_block_scans() {
    let input = numbers(3072, 1000);
    let sums: Vec<_> = input.chunks(1024).flat_map(running_sums).collect();
    assert_eq!(
        KERNELS.run("scan_by_doubling", Launch::new(3, 1024), &input, 3072),
        sums
    );
}

#[test]
fn ballots_and_a_barrier_compact_in_order() {
    let input = numbers(640, 1000);
    let mut odd: Vec<_> = input.iter().copied().filter(|x| x % 2 == 1).collect();
    odd.resize(640, 0);
    assert_eq!(
        KERNELS.run("compact", Launch::new(1, 640), &input, 640),
        odd
    );
}

#[test]
fn tiles_transpose_a_matrix_with_ragged_edges() {
    let input = numbers(70 * 45, 1000);
    let turned: Vec<_> = (0..70 * 45).map(|i| input[i % 70 * 45 + i / 70]).collect();
    let launch = Launch::new([2, 3, 1], [32, 8, 1]);
    assert_eq!(KERNELS.run("transpose", launch, &input, 70 * 45), turned);
}

#[test]
fn tiles_multiply_matrices() {
    let input = numbers(48 * 48, 100);
    let cell = |i: usize| {
        (0..48)
            .map(|k| input[i / 48 * 48 + k] * input[k * 48 + i % 48])
            .sum()
    };
    let square: Vec<i32> = (0..48 * 48).map(cell).collect();
    let launch = Launch::new([3, 3, 1], [16, 16, 1]);
    assert_eq!(
        KERNELS.run("square_matrix", launch, &input, 48 * 48),
        square
    );
}

#[test]
fn a_stencil_takes_its_weights_from_constant_memory() {
    let input = numbers(324, 1000);
    let weighted = (input.windows(5)).map(|x| x[0] - 2 * x[1] + 3 * x[2] - 4 * x[3] + 5 * x[4]);
    let got = KERNELS.run("stencil", Launch::new(5, 64), &input, 320);
    assert_eq!(got, weighted.collect::<Vec<_>>());
}

#[test]
fn barriers_count_votes() {
    let input = numbers(20 * 70, 100);
    let tallies = input.chunks(70).flat_map(|block| {
        let odd: i32 = block.iter().map(|x| x % 2).sum();
        [odd * 4 + i32::from(block.contains(&0)) * 2 + i32::from(!block.contains(&1)); 70]
    });
    let got = KERNELS.run("counting_barriers", Launch::new(20, 70), &input, 1400);
    assert_eq!(got, tallies.collect::<Vec<_>>());
}

#[test]
fn a_barrier_can_be_the_condition_of_a_loop() {
    let mut input = numbers(128, 1000);
    let got = KERNELS.run("sort_until_quiet", Launch::new(1, 64), &input, 128);
    input.sort();
    assert_eq!(got, input);
}

#[test]
fn a_thread_that_exits_from_a_function_releases_barriers() {
    let input = numbers(5 * 96, 1000);
    let pairs = input
        .chunks(96)
        .flat_map(|row| row.iter().zip(row.iter().rev()));
    let expected = pairs.map(|(own, mirrored)| if own % 4 < 2 { 0 } else { mirrored + 1 });
    let got = KERNELS.run("exit_from_a_function", Launch::new(5, 96), &input, 480);
    assert_eq!(got, expected.collect::<Vec<_>>());
}
