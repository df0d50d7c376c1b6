//! Random numbers, vector arithmetic and aggregated atomics.

use nestra::{ErrorKind, Function, Launch, Result};

use super::with_library;
use crate::support::{assert_fails, device, launched};

/// The answers are those that Random123 publishes for Philox4x32-10.
#[test]
fn philox_gives_its_known_answers() -> Result<()> {
    let source = with_library(
        "__device__ unsigned word(size_t i, uint64_t seed, uint64_t stream, uint64_t position) {
            nestra::Random random(seed, stream, position);
            while (i--) random.next();
            return random.next();
        }",
    );
    let word = device().function::<(u64, u64, u64), u32>(source, "word")?;
    let pi = (
        0x299f31d0_a4093822,
        0x03707344_13198a2e,
        0x85a308d3_243f6a88,
    );
    for ((seed, stream, position), answer) in [
        ((0, 0, 0), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
        (
            (!0, !0, !0),
            [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd],
        ),
        (pi, [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1]),
    ] {
        // SAFETY: the function touches no memory.
        let words = |count, position| unsafe { word.call(count, (seed, stream, position)) };
        assert_eq!(words(4, position)?, answer);
        assert_eq!(words(8, position.wrapping_sub(1))?[4..], answer);
    }
    Ok(())
}

#[test]
fn each_distribution_has_its_range_and_its_moments() -> Result<()> {
    const COUNT: usize = 40_000;
    let source = with_library(
        "__device__ double draw(size_t i, int kind, long long bound) {
            nestra::Random random(1, i);
            return kind == 0 ? random.uniform() : kind == 1 ? random.uniform_double()
                 : kind == 2 ? random.normal() : double(random.below(bound)) / bound;
        }",
    );
    let draw: Function<(i32, i64), f64> = device().function(source, "draw")?;
    let (unit, uniform) = (0.0..1.0, [1. / 2., 1. / 3., 1. / 5.]);
    // Taking remainders would favour the lowest third of the two large ranges.
    for (arguments, range, moments) in [
        ((0, 0), unit.clone(), uniform),
        ((1, 0), unit.clone(), uniform),
        ((2, 0), -7.0..7.0, [0., 1., 3.]),
        ((3, 2), 0.0..0.6, [1. / 4., 1. / 8., 1. / 32.]),
        ((3, 3 << 30), unit.clone(), uniform),
        ((3, 3 << 61), unit, uniform),
    ] {
        // SAFETY: the function touches no memory.
        let drawn = unsafe { draw.call(COUNT, arguments) }?;
        assert!(drawn.iter().all(|x| range.contains(x)), "{arguments:?}");
        for (power, expected) in [1, 2, 4].into_iter().zip(moments) {
            let found = drawn.iter().map(|x| x.powi(power)).sum::<f64>() / COUNT as f64;
            let tolerance = if range.start < 0.0 {
                0.03 * f64::from(power)
            } else {
                0.006
            };
            assert!(
                (found - expected).abs() < tolerance,
                "{arguments:?}: {found}"
            );
        }
    }
    // SAFETY: as above.
    assert_fails(
        unsafe { draw.call(1, (3, 0)) },
        ErrorKind::Kernel,
        &["below 0"],
    );
    Ok(())
}

#[test]
fn vectors_do_arithmetic_and_leave_a_users_own_operators_alone() {
    let source = with_library(
        "__device__ int2 operator+(int2, int2) { return {7, 7}; }
        __global__ void run(nestra::Vec<double>* out) {
            float3 a{1, 2, 2}, b{0, 3, 4}, c = cross(a, b), d = -(2 * a + b / 0.5 - 1) * a;
            d *= 0.5f, d += b;
            float4 e = nestra::normalize(float4{1, 1, 1, -1});
            const float all[] = {dot(a, b), length(a), c.x, c.y, c.z, d.x, d.y, d.z};
            for (float x : all) out->push_back(x);
            out->push_back(e.w);
            out->push_back((int2{1, 2} + int2{3, 4}).y + (uchar4{1, 2, 3, 4} * 2).w);
            out->push_back((a == a) + 2 * (a != float3{1, 2, 3}));
        }",
    );
    let found = launched(&Vec::<f64>::new(), Launch::new(1, 1), source).download();
    assert_eq!(
        found.unwrap(),
        [14., 3., 2., -4., 3., -0.5, -6., -7., -0.5, 15., 3.]
    );
}

#[test]
fn atomic_sum_is_exact_in_any_branch_and_with_any_totals() {
    let source = with_library(
        "__global__ void run(nestra::Tuple<nestra::Vec<long long>, float, double>* totals) {
            for (auto i : nestra::grid(5000)) {
                nestra::atomic_sum(&totals->_1, i % 4);
                if (i % 3) nestra::atomic_sum(&totals->_0[i * i % 11], 100 - int(i));
                else nestra::atomic_sum(&totals->_2, 0.5f);
            }
        }",
    );
    let mut expected = (vec![0; 11], 7500f32, 833.5f64);
    (0..5000)
        .filter(|i| i % 3 > 0)
        .for_each(|i| expected.0[i * i % 11] += 100 - i as i64);
    for launch in [Launch::threads(5000), Launch::new(3, 45)] {
        let found = launched(&(vec![0i64; 11], 0f32, 0f64), launch, &source).download();
        assert_eq!(found.unwrap(), expected);
    }
}
