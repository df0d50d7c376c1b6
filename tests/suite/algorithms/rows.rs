//! Sorting, filtering and scanning random rows, by one thread and by a whole launch.

use std::fmt::Debug;

use fastrand::Rng;
use nestra::layout::{Interleaved, Pitched};
use nestra::{Kernel, Launch, Nested};

use super::with_library;
use crate::support::{device, is_fast, on_gpu};

/// The lengths of rows: none, tiny, those at which an algorithm changes its method, and huge. Each
/// set comes with a launch.
fn cases(rng: &mut Rng, huge: usize) -> Vec<(Vec<usize>, Launch)> {
    let edges = [1, 16, 32, 128, 512].map(|edge| [edge - 1, edge, edge + 1]);
    let mut skewed = |count: usize, short: usize, long: usize| {
        let mut lengths = Vec::from_iter((0..count).map(|_| rng.usize(..=short)));
        lengths[rng.usize(..count)] = long;
        lengths[count - 1] = long / 3;
        lengths
    };
    let mut all = vec![
        (vec![], Launch::new(2, 32)),
        (vec![0; 70], Launch::new(1, 32)),
        (edges.concat(), Launch::new([2, 1, 2], [4, 8, 2])),
        (skewed(300, 5, 1700), Launch::new(1, 96)),
        (skewed(70, 70, huge), Launch::new(5, 64)),
    ];
    if is_fast() {
        let launches = [
            Launch::threads(1 << 20),
            Launch::new(100_000, 32),
            Launch::new(7, 224),
        ];
        let sets = [
            skewed(50_000, 9, 40 * huge),
            skewed(9000, 700, 4 * huge),
            skewed(50, 9000, 8192),
        ];
        all.extend((sets.into_iter()).flat_map(|set| launches.map(|launch| (set.clone(), launch))));
    }
    all
}

/// Checks that the kernel `body` does to `rows` what `expected` does to each row on the host.
#[track_caller]
fn check<T: Nested + Clone + Debug>(
    huge: usize,
    make: impl Fn(&mut Rng) -> T,
    body: &str,
    expected: impl Fn(usize, &mut Vec<T>),
    is_same: impl Fn(&T, &T) -> bool,
) {
    let source = with_library(&format!(
        "template <class Rows> __device__ void body(Rows& rows) {{ {body} }}
        __global__ void run(Table<ELEMENT>* table) {{ body(table->rows); }}"
    ));
    let element = match std::any::type_name::<T>().rsplit("::").next().unwrap() {
        "f32" => "float",
        "i64" => "long long",
        "String" => "nestra::String",
        own => own,
    };
    let run = device().kernel::<(&mut Table<T>,)>(source.define("ELEMENT", element), "run");
    let (run, mut rng) = (run.unwrap(), Rng::with_seed(17));
    for (lengths, launch) in cases(&mut rng, huge) {
        let row = |&length: &usize| (0..length).map(|_| make(&mut rng)).collect();
        let mut host = Table {
            rows: lengths.iter().map(row).collect(),
        };
        let mut table = device().upload(&host).unwrap();
        // SAFETY: each row has one owner at a time.
        unsafe { run.launch(launch, (&mut table,)) }.unwrap();
        let found = table.download().unwrap().rows;
        for (i, (row, found)) in host.rows.iter_mut().zip(found).enumerate() {
            expected(i, row);
            assert_eq!(found.len(), row.len(), "row {i} in {launch:?}");
            let wrong = row.iter().zip(&found).position(|(a, b)| !is_same(a, b));
            assert_eq!(wrong, None, "row {i} of {} in {launch:?}", row.len());
        }
    }
    assert_eq!(device().heap_live_bytes().unwrap(), 0);
}

#[derive(Nested)]
struct Table<T> {
    rows: Vec<Vec<T>>,
}

/// The function `x -> a * x + b`. Composing two is associative, but not commutative.
#[derive(Nested, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    a: u32,
    b: u32,
}

fn line(rng: &mut Rng) -> Line {
    let (a, b) = (rng.u32(..50) | 1, rng.u32(..));
    Line { a, b }
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(..4))
        .map(|_| ['a', 'b', 'é'][rng.usize(..3)])
        .collect()
}

fn scan<T: Clone>(row: &mut [T], combine: impl Fn(&T, &T) -> T) {
    (1..row.len()).for_each(|i| row[i] = combine(&row[i - 1], &row[i]));
}

#[test]
fn floats_sort_in_ascending_order_with_every_nan_last() {
    let special = [
        f32::NAN,
        -f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        0.0,
        -1e-40,
    ];
    check(
        9000,
        |rng| *special.get(rng.usize(..60)).unwrap_or(&(rng.f32() - 0.5)),
        "nestra::sort_rows(rows);",
        |_, row| row.sort_by(|a, b| (a.is_nan().cmp(&b.is_nan())).then(a.total_cmp(b))),
        |a, b| a == b || (a.is_nan() && b.is_nan()),
    );
}

#[test]
fn structs_sort_by_a_function_and_scan_in_order() {
    let body = "nestra::sort_rows(rows, [](const Line& x, const Line& y) { return x.a != y.a ? x.a > y.a : x.b < y.b; });
        nestra::scan_rows(rows, [](Line f, Line g) { return Line{f.a * g.a, f.b * g.a + g.b}; });";
    let expected = |_, row: &mut Vec<Line>| {
        row.sort_by_key(|it| (!it.a, it.b));
        scan(row, |f, g| Line {
            a: f.a.wrapping_mul(g.a),
            b: f.b.wrapping_mul(g.a).wrapping_add(g.b),
        });
    };
    check(5000, line, body, expected, Line::eq);
}

/// The huge row needs more than one round of tickets.
#[test]
fn the_algorithms_follow_each_other_and_the_owners_code_in_one_kernel() {
    let body = "for (auto i : nestra::grid(rows.size())) if (i % 2) rows[i].push_back(5);
        for (int step = 3; step > 1; step--)
            nestra::retain_rows(rows, [=](long long x, size_t i, size_t j) { return (x + i + j) % (9 * step) != 0; });
        nestra::scan_rows(rows);
        for (auto i : nestra::grid(rows.size())) if (!rows[i].empty()) rows[i].front() = rows[i].back();";
    let expected = |i: usize, row: &mut Vec<i64>| {
        row.extend((i % 2 == 1).then_some(5));
        for step in [3, 2] {
            let mut columns = 0..;
            row.retain(|&x| !(x as usize + i + columns.next().unwrap()).is_multiple_of(9 * step));
        }
        scan(row, |a, b| a + b);
        if let [first, .., last] = &mut row[..] {
            *first = *last;
        }
    };
    let huge = if on_gpu() { 40_000 } else { 110_000 };
    check(huge, |rng| rng.i64(0..1000), body, expected, i64::eq);
}

/// Some blocks have one captured number for all their threads, and others do not.
#[test]
fn each_row_gets_the_function_of_its_own_thread() {
    let body =
        "const size_t threads = gridDim.x * gridDim.z * (blockDim.x * blockDim.y * blockDim.z);
    for (size_t start = 0; start < rows.size(); start += threads) {
        auto some = nestra::view(rows.data() + start, min(rows.size() - start, threads));
        const long long own = (start + *nestra::grid(0)) / 48 % 5 + 2;
        nestra::retain_rows(some, [=](long long x) { return x % own != 0; });
        nestra::sort_rows(some, [&](long long a, long long b) { return own % 2 ? a < b : b < a; });
        nestra::scan_rows(some, [own](long long a, long long b) { return (a + b) % (own * 1000); });
    }";
    let expected = |i: usize, row: &mut Vec<i64>| {
        let own = i as i64 / 48 % 5 + 2;
        row.retain(|x| x % own != 0);
        row.sort_by_key(|&x| if own % 2 == 1 { x } else { -x });
        scan(row, |a, b| (a + b) % (own * 1000));
    };
    check(1000, |rng| rng.i64(0..1000), body, expected, i64::eq);
}

#[test]
fn elements_that_own_memory_are_moved_and_destroyed() {
    let body = r#"for (auto i : nestra::grid(rows.size())) for (auto& text : rows[i]) if (text.size() == 1) text += "!";
        nestra::retain_rows(rows, [](const nestra::String& text) { return text != "a!"; });
        nestra::sort_rows(rows);
        nestra::scan_rows(rows, [](auto& a, auto& b) { return (a.size() > b.size() ? a : b).clone(); });"#;
    let expected = |_, row: &mut Vec<String>| {
        (row.iter_mut().filter(|it| it.len() == 1)).for_each(|it| it.push('!'));
        row.retain(|it| it != "a!");
        row.sort();
        scan(row, |a, b| if a.len() > b.len() { a } else { b }.clone());
    };
    check(2500, word, body, expected, String::eq);
}

#[test]
fn one_thread_sorts_and_searches_structs_by_their_fields() {
    let body = r#"for (auto i : nestra::grid(rows.size())) {
        auto& row = rows[i];
        nestra::sort(row);
        for (size_t j = 0; j < row.size(); j += 7) {
            size_t found = nestra::lower_bound(row, row[j].a, [](const Line& x, unsigned a) { return x.a < a; });
            NESTRA_ASSERT(row[found].a == row[j].a && (found == 0 || row[found - 1].a < row[j].a), "at {}", j);
        }
    }"#;
    check(1000, line, body, |_, row| row.sort(), Line::eq);
}

#[test]
fn pitched_and_interleaved_rows_are_sorted_and_scanned_too() {
    fn check<L: Nested>(layout: &str, lengths: &[usize], of: fn(&mut Vec<Vec<i16>>) -> &mut L) {
        let source = with_library(
            "__global__ void run(nestra::LAYOUT<short>* rows) {
                nestra::sort_rows(*rows);
                nestra::scan_rows(*rows, [](int a, int b) { return a ^ b; });
                for (auto i : nestra::grid(rows->size())) if (i % 2) nestra::sort((*rows)[i]);
            }",
        );
        let run: Kernel<(&mut L,)> = device()
            .kernel(source.define("LAYOUT", layout), "run")
            .unwrap();
        let mut rng = Rng::with_seed(3);
        let row = |&length: &usize| (0..length).map(|_| rng.i16(..)).collect();
        let (mut rows, mut found): (Vec<Vec<i16>>, _) =
            (lengths.iter().map(row).collect(), Vec::new());
        let mut uploaded = device().upload(&*of(&mut rows)).unwrap();
        // SAFETY: each row has one owner at a time.
        unsafe { run.launch(Launch::new(3, 64), (&mut uploaded,)) }.unwrap();
        uploaded.download_into(of(&mut found)).unwrap();
        for (i, row) in rows.iter_mut().enumerate() {
            row.sort_unstable();
            scan(row, |a, b| a ^ b);
            if i % 2 == 1 {
                row.sort_unstable();
            }
        }
        assert!(found == rows, "{layout} rows of {lengths:?}");
    }
    let ragged = Vec::from_iter((0..100).map(|i| if i % 45 < 2 { 1100 + i } else { i % 37 }));
    check("Interleaved", &ragged, Interleaved::of_mut);
    check("Pitched", &[19; 70], Pitched::of_mut);
    check("Pitched", &[1030; 3], Pitched::of_mut);
}

/// The kernel first takes all slots of the job queue, as the blocks of a large launch would.
#[test]
fn a_block_that_finds_the_job_queue_full_works_alone() {
    let source = with_library(
        "__global__ void run(nestra::Vec<nestra::Vec<unsigned char>>* rows) {
            using nestra::detail::algorithm::JobQueue;
            for (int slot = 0; slot < 32 && threadIdx.x < 32; slot++) {
                JobQueue<unsigned long long>::of_module().reserve(slot, 0);
                JobQueue<int>::of_module().reserve(slot, 0);
            }
            nestra::retain_rows(*rows, [](unsigned char x) { return x != 3; });
            nestra::scan_rows(*rows, [](int a, int b) { return (a + b) % 251; });
        }",
    );
    let mut rng = Rng::with_seed(5);
    let row = |i: usize| {
        (0..[1, 530, 0, 1100, 7][i % 5])
            .map(|_| rng.u8(..9))
            .collect()
    };
    let mut rows: Vec<Vec<u8>> = (0..80).map(row).collect();
    let found = crate::support::launched(&rows, Launch::new(1, 64), source);
    for row in &mut rows {
        row.retain(|&x| x != 3);
        scan(row, |a, b| ((u32::from(*a) + u32::from(*b)) % 251) as u8);
    }
    assert!(found.download().unwrap() == rows);
}
