//! Each check, and the path that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use nestra::{ErrorKind, Function, Kernel, Launch, Nested, Source, Symbol};

use super::{Table, list, outcome, table};
use crate::support::{after, assert_fails, device, launched};

/// Runs `source` on `value` once for each case, with the case's number, and compares the message.
#[track_caller]
fn each_case_says<T: Nested>(value: &T, source: &str, sentences: &[&str]) {
    let kernel = device().kernel::<(&mut T, i32)>(source, "run").unwrap();
    for (case, sentence) in (0..).zip(sentences) {
        let mut uploaded = device().upload(value).unwrap();
        // SAFETY: the checks keep the kernel inside its argument.
        unsafe { kernel.launch(Launch::new(1, 1), (&mut uploaded, case)) }.unwrap();
        let error = device().synchronize().unwrap_err();
        let whole = format!("kernel `run`: {sentence}, in block (0,0,0), thread (0,0,0)");
        assert_eq!(
            (error.kind(), error.to_string()),
            (ErrorKind::Kernel, whole)
        );
    }
}

#[test]
fn a_bad_index_is_one_sentence_and_the_device_goes_on() {
    let source = "__global__ void scale(Table* table, int column) {
        if (blockIdx.x == 2 && threadIdx.x == 17) table->rows[3][column] *= 2;
    }";
    let scale = device()
        .kernel::<(&mut Table, i32)>(source, "scale")
        .unwrap();
    let run = |column| {
        let mut uploaded = device().upload(&table())?;
        // SAFETY: one thread writes.
        unsafe { scale.launch(Launch::new(4, 64), (&mut uploaded, column)) }?;
        uploaded.download()
    };
    assert_eq!(
        run(9).unwrap_err().to_string(),
        "kernel `scale`: index 9 is out of bounds for `Table.rows[3]` (length 7), \
         in block (2,0,0), thread (17,0,0)"
    );
    let mut expected = table();
    expected.rows[3][6] = 2.0;
    assert_eq!(run(6).unwrap(), expected);
}

#[test]
fn an_index_of_any_type_is_shown_as_it_is() {
    let source = "enum Side { far = 70 };
    __global__ void run(nestra::Vec<int>* v, int n) {
        if (n == 0) (*v)[n - 1] = 1;
        if (n == 1) (*v)[unsigned(n) - 2] = 1;
        if (n == 2) (*v)[size_t(n) - 3] = 1;
        if (n == 3) (*v)[LLONG_MIN + n - 3] = 1;
        if (n == 4) (*v)[size_t(n) << 30] = 1;
        if (n == 5) (*v)[(signed char)(-n)] = 1;
        if (n == 6) (*v)[far] = 1;
    }";
    let indices = [
        -1,
        0xffff_ffff,
        (1 << 64) - 1,
        -1 << 63,
        1 << 32,
        -5,
        70i128,
    ];
    let says = indices.map(|i| format!("index {i} is out of bounds for `Vec<i32>` (length 3)"));
    each_case_says(&vec![0; 3], source, &says.each_ref().map(String::as_str));
}

#[derive(Nested)]
enum Figure {
    Dot,
    Path { points: Vec<u8> },
}

#[derive(Nested)]
struct Cell {
    matrix: [[u8; 3]; 3],
    weight: Option<f64>,
}

#[derive(Nested)]
struct Zoo {
    name: String,
    cells: Vec<Cell>,
    boxed: Box<(u8, Vec<u8>)>,
    maybe: Option<Vec<Vec<u8>>>,
    figures: [Figure; 2],
    by_name: BTreeMap<u8, Vec<u8>>,
    far: Vec<Vec<Rc<Vec<u8>>>>,
    near: Rc<Vec<u8>>,
    nothing: Option<Rc<u8>>,
}

#[test]
fn every_kind_of_container_is_checked_and_named() {
    let shared = Rc::new(vec![0; 4]);
    let cell = || Cell {
        matrix: [[0; 3]; 3],
        weight: None,
    };
    let zoo = Zoo {
        name: "é".into(),
        cells: (0..900).map(|_| cell()).collect(),
        boxed: Box::new((0, vec![0])),
        maybe: Some(vec![vec![], vec![]]),
        figures: [Figure::Dot, Figure::Path { points: vec![0; 2] }],
        by_name: [(3, vec![]), (5, vec![0])].into(),
        far: vec![vec![shared.clone()]],
        near: shared,
        nothing: None,
    };
    let source = "__global__ void run(Zoo* z, int n) {
        if (n == 0) z->name[2] = 0;
        if (n == 1) z->cells[700].matrix[n + 2][0] = 0;
        if (n == 2) z->cells[700].matrix[0][n + 1] = 0;
        if (n == 3) *z->cells[899].weight = 1;
        if (n == 4) z->boxed->_1[n] = 0;
        if (n == 5) (*z->maybe)[1][0] = 0;
        if (n == 6) z->figures[1].as<Figure::Path>()->points[n] = 0;
        if (n == 7) (*z->by_name.find(5))[n] = 0;
        if (n == 8) (*z->far[0][0])[n] = 0;
        if (n == 9) *z->nothing = 0;
        if (n == 10) (*z->maybe)[0].back() = 0;
        if (n == 11) { nestra::Array<int, 2> local{}; z->name[0] = local[n]; }
        if (n == 12) { nestra::Option<int> local; z->name[0] = *local; }
    }";
    let sentences = [
        "index 2 is out of bounds for `Zoo.name` (length 2)",
        "index 3 is out of bounds for `Zoo.cells[700].matrix` (length 3)",
        "index 3 is out of bounds for `Zoo.cells[700].matrix[0]` (length 3)",
        "`Zoo.cells[899].weight` was followed, but is an empty `Option`",
        "index 4 is out of bounds for `Zoo.boxed.1` (length 1)",
        "index 0 is out of bounds for `Zoo.maybe[1]` (length 0)",
        "index 6 is out of bounds for `Zoo.figures[1].Path.points` (length 2)",
        "index 7 is out of bounds for `Zoo.by_name[1].value` (length 1)",
        "index 8 is out of bounds for `Zoo.near` (length 4)",
        "`Zoo.nothing` was followed, but is a null pointer",
        "`back()` was called on `Zoo.maybe[0]`, which is empty",
        "index 11 is out of bounds for an array (length 2)",
        "a variable was followed, but is an empty `Option`",
    ];
    each_case_says(&zoo, source, &sentences);
}

#[test]
fn containers_that_grew_on_the_heap_are_named() {
    let source = "__global__ void run(Table* t, int n) {
        t->rows.resize(100);
        t->rows[77].resize(5);
        if (n == 0) t->rows[77][5] = 0;
        if (n == 1) t->rows[100].clear();
        if (n == 2) t->rows[3][7] = 0;
        if (n == 3) { nestra::Vec<float> local; local.resize(n); t->rows[1][0] = local[n]; }
    }";
    let sentences = [
        "index 5 is out of bounds for `Table.rows[77]` (length 5)",
        "index 100 is out of bounds for `Table.rows` (length 100)",
        "index 7 is out of bounds for `Table.rows[3]` (length 7)",
        "index 3 is out of bounds for a container (length 3)",
    ];
    each_case_says(&table(), source, &sentences);
    assert_eq!(device().heap_live_bytes().unwrap(), 0);
}

#[test]
fn a_row_is_named_even_if_another_thread_has_since_moved_its_parent() {
    let source = "__global__ void run(Table* t) {
        if (threadIdx.x == 0) t->rows[2][5] = 0;
        __syncthreads();
        if (threadIdx.x == 32) t->rows.resize(1000);
    }";
    let failed = outcome(&table(), Launch::new(1, 64), source);
    assert_fails(failed, ErrorKind::Kernel, &["`Table.rows[2]` (length 5)"]);
}

#[test]
fn a_long_path_loses_its_middle() {
    let source = "__global__ void run(Node* node) {
        while (node->value != 999999) node = &*node->next;
    }";
    let half = ".next".repeat(12);
    let path = format!("`Node{half} … 976 more steps … {half}`");
    let failed = outcome(&list(1000), Launch::new(1, 1), source);
    assert_fails(failed, ErrorKind::Kernel, &[path]);
}

#[test]
fn containers_in_symbols_parts_and_large_parameters_are_checked() {
    let source = "__constant__ nestra::Vec<float> WEIGHTS;
    __device__ float weight(size_t i) { return WEIGHTS[i]; }
    __global__ void poke(nestra::Vec<float>* row) { (*row)[50] = 1; }
    __device__ int pick(size_t i, nestra::Array<int, 99> all) { return all[i]; }";
    let entries = (
        Symbol::<Vec<f32>>::named("WEIGHTS"),
        Function::<(), f32>::named("weight"),
        Kernel::<(&mut Vec<f32>,)>::named("poke"),
        Function::<([i32; 99],), i32>::named("pick"),
    );
    let (weights, weight, poke, pick) = device().compile(source, entries).unwrap();
    weights
        .set(&device().upload(&vec![1.0; 2]).unwrap())
        .unwrap();
    let mut whole = device().upload(&table()).unwrap();
    let mut row = whole.part_mut::<Vec<f32>>("rows[4]").unwrap();
    // SAFETY: the checks keep the kernels inside their arguments.
    let outcomes = unsafe {
        [
            weight.call(3, ()).map(drop),
            (poke.launch(Launch::new(1, 1), (&mut row,))).and_then(|()| device().synchronize()),
            pick.call(100, ([0; 99],)).map(drop),
        ]
    };
    let sentences = [
        "kernel `weight`: index 2 is out of bounds for `Vec<f32>` (length 2)",
        "kernel `poke`: index 50 is out of bounds for `Table.rows[4]` (length 9)",
        "kernel `pick`: index 99 is out of bounds for an array (length 99)",
    ];
    for (outcome, sentence) in outcomes.into_iter().zip(sentences) {
        assert_fails(outcome, ErrorKind::Kernel, &[sentence]);
    }
}

#[test]
fn threads_that_fail_hold_up_no_barrier_shuffle_or_allocation() {
    let source = "__global__ void run(nestra::Tuple<nestra::Vec<int>, nestra::Vec<int>>* both) {
        for (int round = 0; round < 6; round++) {
            int x = both->_0[(threadIdx.x + blockIdx.x) % 7 == round ? 1 : 0];
            __syncthreads();
            nestra::Vec<int> own;
            own.resize(1 + threadIdx.x % 9, __any_sync(~0u, x));
            both->_1.atomic_push_back(own[threadIdx.x % 11]);
        }
    }";
    let failed = outcome(&(vec![0], Vec::<i32>::new()), Launch::new(24, 128), source);
    assert_fails(failed, ErrorKind::Kernel, &["out of bounds"]);
    assert_eq!(device().heap_live_bytes().unwrap(), 0);
}

#[test]
fn a_million_failures_are_one_error() {
    let source = "__global__ void run(nestra::Vec<int>* v) {
        (*v)[blockIdx.x * blockDim.x + threadIdx.x + 1] = 1;
    }";
    let failed = outcome(&vec![0], Launch::threads(1 << 20), source).unwrap_err();
    let digits = failed.to_string();
    let numbers = digits.split(|c: char| !c.is_ascii_digit());
    let numbers: Vec<usize> = numbers.filter_map(|it| it.parse().ok()).collect();
    let [index, 32, 1, block, 0, 0, thread, 0, 0] = numbers[..] else {
        panic!("{failed}");
    };
    assert_eq!(index, block * 256 + thread + 1);
    device().synchronize().unwrap();
}

#[test]
fn an_assertion_shows_its_numbers_and_outlasts_the_other_checks() {
    let source = "__global__ void run(int* x) {
        NESTRA_ASSERT(*x != 1, \"plain {}\");
        NESTRA_ASSERT(*x != 2, \"{} and {}, then\", -*x, ~0ull, 0.1f, 1e300);
        NESTRA_ASSERT(*x != 3, LONG);
        *x += 10;
    }";
    let long = format!("\"{}\"", "a".repeat(2000));
    let run = |x| {
        let source = Source::named("mass.cu", source).define("LONG", &long);
        outcome(&x, Launch::new(1, 1), source.unchecked())
    };
    let cut = format!("mass.cu:4: {}, in block", "a".repeat(511));
    let sentences = [
        "kernel `run`: the assertion `*x != 1` failed at mass.cu:2: plain {}, in block (0,0,0)",
        "mass.cu:3: -2 and 18446744073709551615, then 0.1 1e300, in block",
        &cut,
    ];
    for (x, sentence) in (1..).zip(sentences) {
        assert_fails(run(x), ErrorKind::Kernel, &[sentence]);
    }
    assert_eq!(run(4).unwrap(), 14);
}

#[test]
fn without_checks_an_overrun_lands_in_the_next_row() {
    let source = "__global__ void run(nestra::Vec<nestra::Vec<int>>* rows) {
        (*rows)[0][(*rows)[1].data() - (*rows)[0].data()] = 7;
    }";
    let (rows, one) = (vec![vec![0; 4], vec![0; 4]], Launch::new(1, 1));
    assert_fails(outcome(&rows, one, source), ErrorKind::Kernel, &["[0]`"]);
    let by_macro = Source::new(source).define("NESTRA_UNCHECKED", 1);
    for unchecked in [Source::new(source).unchecked(), by_macro] {
        assert_eq!(launched(&rows, one, unchecked).download().unwrap()[1][0], 7);
    }
}

#[test]
fn a_number_that_no_key_can_equal_is_not_found() {
    let source = "__global__ void run(
        nestra::Tuple<nestra::Map<uint8_t, int>, nestra::Set<uint64_t>, nestra::Vec<bool>>* all) {
        const auto& [map, set, _] = *all;
        bool found[] = {map.find(1) != nullptr, all->_0.find(257) != nullptr, map.contains(-1),
                        map.contains('\\xff'), set.find(-1) != nullptr, set.contains(~0ull)};
        for (int i = 0; i < 6; i++) all->_2[i] = found[i];
    }";
    let map = BTreeMap::from([(1u8, 0), (255, 0)]);
    let all = after((map, BTreeSet::from([u64::MAX]), vec![false; 6]), source);
    assert_eq!(all.2, [true, false, false, true, false, true]);
}
