//! Every supported kind of type comes back as it went.

use nestra::Nested;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::{round_trip, round_trip_into};

#[derive(Nested, Clone, Copy, Debug, Default, PartialEq)]
pub struct Unit;

#[derive(Nested, Clone, Debug, Default, PartialEq)]
struct Pair<A, B>(A, B);

#[derive(Nested, Clone, Debug, Default, PartialEq)]
#[repr(align(4096))]
pub struct Page(pub u8);

#[derive(Nested, Clone, Debug, PartialEq)]
struct Grid<T: Clone, const N: usize>
where
    T: PartialEq,
{
    cells: [Vec<T>; N],
}

type Scalars = (u8, i16, u32, i64, u128, isize, bool, char, f32, f64);

#[derive(Nested, Clone, Debug, PartialEq)]
struct Mixed {
    scalars: Scalars,
    name: String,
    padded: Vec<Pair<u8, u64>>,
    nothing: Vec<(Unit, [u64; 0], ())>,
    boxed: Box<[Box<[i8]>]>,
    grid: Grid<String, 2>,
    children: Vec<Mixed>,
}

fn mixed() -> impl Strategy<Value = Mixed> {
    let bytes = vec(any::<i8>(), 0..9).prop_map(Vec::into_boxed_slice);
    let words = || vec(".{0,6}", 0..3);
    let parts = (
        any::<Scalars>(),
        ".*",
        vec(any::<(u8, u64)>(), 0..5),
        0..4usize,
    );
    let leaf =
        (parts, vec(bytes, 0..4), [words(), words()]).prop_map(|(parts, boxed, cells)| Mixed {
            scalars: parts.0,
            name: parts.1,
            padded: parts.2.into_iter().map(|(a, b)| Pair(a, b)).collect(),
            nothing: vec![(Unit, [], ()); parts.3],
            boxed: boxed.into(),
            grid: Grid { cells },
            children: Vec::new(),
        });
    let leaf = leaf.boxed();
    leaf.clone().prop_recursive(4, 40, 5, move |inner| {
        (leaf.clone(), vec(inner, 0..5)).prop_map(|(node, children)| Mixed { children, ..node })
    })
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_random_value_comes_back_into_any_other(value in mixed(), other in mixed()) {
        round_trip_into(&value, other);
    }
}

#[test]
fn empty_roots_and_rows_come_back() {
    round_trip(());
    round_trip(Unit);
    round_trip(String::new());
    round_trip_into(&Vec::<Vec<f32>>::new(), vec![vec![1.0]]);
    round_trip(vec![Vec::<u8>::new(); 100_000]);
    round_trip(<[Vec<u8>; 0]>::default());
}

#[test]
fn any_type_can_be_the_root() {
    round_trip(7u8);
    round_trip(('é', true));
    round_trip([1.5f64; 3]);
    round_trip("grüße".to_owned());
    round_trip::<Box<[u16]>>([1, 2].into());
}

#[test]
fn zero_sized_and_over_aligned_elements_come_back() {
    round_trip(vec![vec![(); 3], vec![], vec![(); 1_000_000]]);
    round_trip(Page(9));
    round_trip((1u8, vec![vec![Page(1)], vec![], vec![Page(2); 700]]));
}

#[test]
fn a_nan_keeps_its_bits() {
    let value = vec![(1u8, f32::from_bits(0x7fa0_1234))];
    let back = crate::support::device().upload(&value).unwrap().download();
    assert_eq!(back.unwrap()[0].1.to_bits(), 0x7fa0_1234);
}

#[test]
fn every_value_that_a_download_makes_or_replaces_is_dropped_once() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static DROPPED: AtomicUsize = AtomicUsize::new(0);

    #[derive(Nested)]
    struct Counted(Vec<u8>);
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPPED.fetch_add(1, Relaxed);
        }
    }

    let many = |count| (0..count).map(|_| Counted(vec![1])).collect::<Vec<_>>();
    let (short, mut long) = (many(20_000), many(50_000));
    let uploaded = crate::support::device().upload(&short).unwrap();
    uploaded.download_into(&mut long).unwrap();
    assert_eq!(DROPPED.load(Relaxed), 30_000);
    drop(uploaded.download().unwrap());
    assert_eq!(DROPPED.load(Relaxed), 50_000);
}
