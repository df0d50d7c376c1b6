//! Bit intrinsics, conversions, math and vector types.

use std::f64::consts::PI;

use nestra::Launch;

use super::{Kernels, numbers};

const KERNELS: Kernels = Kernels("intrinsics.cu", include_str!("intrinsics.cu"));

/// Checks the row that a thread writes for each input and the next.
#[track_caller]
fn check<const N: usize>(name: &str, input: &[i32], row: impl Fn(i32, i32) -> [i32; N]) {
    let threads = input.len() - 1;
    let got = KERNELS.run(name, Launch::new(1, threads as u32), input, threads * N);
    let rows = got.chunks(N).zip(input.windows(2));
    let rows = rows.map(|(got, pair)| (pair, got, row(pair[0], pair[1])));
    let wrong: Vec<_> = rows.filter(|(_, got, expected)| got != expected).collect();
    assert!(wrong.is_empty(), "(inputs, got, expected): {wrong:x?}");
}

fn words() -> Vec<i32> {
    let scattered = numbers(100, i32::MAX)
        .into_iter()
        .map(|x| x.wrapping_mul(77));
    let edges = [
        0,
        0,
        1,
        -1,
        -1,
        i32::MIN,
        i32::MIN,
        i32::MAX,
        i32::MAX,
        32,
        0,
    ];
    edges.into_iter().chain(scattered).collect()
}

#[test]
fn bit_intrinsics_agree_with_rust() {
    check("bits", &words(), |a, b| {
        let (a, b) = (a as u32, b as u32);
        let (both, shift) = (u64::from(b) << 32 | u64::from(a), b % 64);
        let first = |x: u64| if x == 0 { 0 } else { x.trailing_zeros() + 1 };
        let set = |bit: &u32| a >> bit & 1 == 1;
        let row = [
            a.count_ones(),
            both.count_ones(),
            first(a.into()),
            first(both),
            a.leading_zeros(),
            both.leading_zeros(),
            a.reverse_bits(),
            b.reverse_bits(),
            (both << (shift % 32) >> 32) as u32,
            (both >> (shift % 32)) as u32,
            (both << shift.min(32) >> 32) as u32,
            (both >> shift.min(32)) as u32,
            u32::from_le_bytes([2, 1, 7, 4].map(|i| both.to_le_bytes()[i])),
            (4..32).filter(set).nth(2).unwrap_or(!0),
            (0..=20).rev().filter(set).nth(1).unwrap_or(!0),
        ];
        row.map(|x| x as i32)
    });
}

#[test]
fn integer_intrinsics_agree_with_rust() {
    check("integers", &words(), |a, b| {
        let bytes = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
        let dot: i64 = bytes
            .map(|(a, b)| i64::from(a as i8) * i64::from(b as i8))
            .sum();
        let (short_a, short_b) = (i64::from(a << 8 >> 8), i64::from(b << 8 >> 8));
        let (ua, ub, a, b) = (
            i64::from(a as u32),
            i64::from(b as u32),
            i64::from(a),
            i64::from(b),
        );
        let (high, unsigned_high) = ((a * b) >> 32, ua.wrapping_mul(ub) >> 32);
        let row = [
            high,
            unsigned_high,
            high,
            unsigned_high,
            short_a * short_b,
            (ua & 0xff_ffff) * (ub & 0xff_ffff),
            (a + b) >> 1,
            (a + b + 1) >> 1,
            (ua + ub) >> 1,
            (a - b).abs() + 7,
            (ua - ub).abs() + 7,
            dot + 7,
            ua.min(ub),
        ];
        row.map(|x| x as i32)
    });
}

#[test]
fn conversions_round_as_named_and_saturate() {
    let input = [
        0.5,
        1.5,
        2.5,
        -2.5,
        -0.3,
        7.9,
        3e9,
        -3e9,
        1e15,
        1e30,
        -1e30,
        f32::NAN,
        0.0,
    ];
    check(
        "conversions",
        &input.map(|x| x.to_bits() as i32),
        |bits, _| {
            let x = f32::from_bits(bits as u32);
            if x.is_nan() {
                return [0, 0, 0, 0, 0, i32::MIN, i32::MIN, i32::MIN, 0];
            }
            let nearest = x.round_ties_even();
            [
                nearest as i32,
                x as i32,
                x.ceil() as i32,
                x.floor() as i32,
                nearest as u32 as i32,
                (x.floor() as i64 >> 32) as i32,
                nearest as i32,
                (x.ceil() as u64 >> 32) as i32,
                x.clamp(0.0, 1.0).to_bits() as i32,
            ]
        },
    );
}

#[test]
fn math_intrinsics_are_near_the_true_values() {
    let input: Vec<_> = (1..=64).map(|i| i * 256).collect();
    let got = KERNELS.run("functions", Launch::new(1, 64), &input, 64 * 13);
    for (got, x) in got.chunks(13).zip(input) {
        let x = f64::from(x) / 4096.0;
        let expected = [
            x.sin(),
            x.cos(),
            x.exp(),
            x.log10(),
            x.powf(1.5),
            x.powf(-0.5),
            1.0 / x.cbrt(),
            (PI * x).sin(),
            (PI * x).cos(),
            (x * x + 5.0).sqrt(),
            x.tanh(),
            x * x + 1.0,
            1.0 / x,
        ];
        for (i, (&got, expected)) in got.iter().zip(expected).enumerate() {
            assert!(
                (f64::from(got) - expected * 4096.0).abs() < 1.0,
                "function {i} of {x}"
            );
        }
    }
}

#[test]
fn vector_types_have_cudas_layout() {
    let input = numbers(256, 1 << 20);
    let rows = (0..64).flat_map(|i| {
        [
            input[254 - 4 * i],
            input[255 - 4 * i],
            input[4 * i + 1] % 65536 * 2,
        ]
    });
    let got = KERNELS.run("vectors", Launch::new(1, 64), &input, 192);
    assert_eq!(got, rows.collect::<Vec<_>>());
}
