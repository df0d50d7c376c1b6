//! Atomics, fences, and threads that wait for each other.

use std::collections::BTreeSet;

use nestra::Launch;

use super::{Kernels, numbers, running_sums};

const KERNELS: Kernels = Kernels("atomics.cu", include_str!("atomics.cu"));

#[test]
fn histograms_lose_no_count_in_global_or_shared_memory() {
    let (input, mut counts) = (numbers(50_000, 64), [0; 64]);
    input.iter().for_each(|&x| counts[x as usize] += 1);
    for name in ["histogram", "histogram_in_shared"] {
        assert_eq!(KERNELS.run(name, Launch::new(30, 128), &input, 64), counts);
    }
}

#[test]
fn every_atomic_does_its_own_arithmetic() {
    let input = numbers(100, 1000);
    let (sum, most) = (input.iter().sum::<i32>(), *input.iter().max().unwrap());
    let parity = input.iter().fold(0, |all, x| all ^ x);
    let set = input.iter().fold(0, |all, x| all | 1 << (x % 20));
    assert_eq!(
        KERNELS.run("every_atomic", Launch::new(1, 100), &input, 10),
        [
            -sum,
            1,
            -most,
            most,
            parity,
            100 % 7,
            7 - 100 % 7,
            !set,
            set,
            sum
        ]
    );
}

#[test]
fn a_hash_set_holds_each_key_once() {
    let input = numbers(2048, 300);
    let mut keys = KERNELS.run("hash_set", Launch::new(16, 128), &input, 400);
    keys.retain(|&key| key != 0);
    keys.sort();
    let expected: BTreeSet<_> = input.iter().map(|x| x + 1).collect();
    assert_eq!(keys, Vec::from_iter(expected));
}

#[test]
fn a_spin_lock_admits_one_thread_of_any_warp_or_block() {
    let input = numbers(8 * 96, 1000);
    let got = KERNELS.run("spin_lock", Launch::new(8, 96), &input, 2);
    assert_eq!(got, [0, input.iter().sum()]);
}

#[test]
fn a_thread_that_spins_on_a_volatile_word_lets_the_others_run() {
    let mut input = numbers(100, 1000);
    let mut got = KERNELS.run("take_turns", Launch::new(1, 100), &input, 100);
    input.reverse();
    got.reverse();
    assert_eq!(got, running_sums(&input));
}

#[test]
fn the_last_block_sees_what_the_others_fenced() {
    let input = numbers(40 * 64, 1000);
    for _ in 0..2 {
        let got = KERNELS.run("last_block_sums", Launch::new(40, 64), &input, 41);
        assert_eq!(got[0], input.iter().sum());
    }
}

#[test]
fn more_blocks_than_cores_can_wait_for_each_other() {
    let input = numbers(24, 1000);
    let got = KERNELS.run(
        "wait_for_all_blocks",
        Launch::new(24, 32),
        &input,
        2 + 24 * 32,
    );
    assert_eq!(got[2..], [input.iter().sum(); 24 * 32]);
}
