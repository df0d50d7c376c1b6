//! Dropping or updating a value frees its blocks, and no others.

use nestra::{Device, Function, Kernel, Launch, Nested, Source, Symbol};

use super::{MIB, fresh, live, run};
use crate::support::{is_fast, on_small_stack, rows};

type Rows = Vec<Vec<u32>>;

const GROW: &str = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {
    for (auto i : nestra::grid(rows->size()))
        if (i % 4 == 0) (*rows)[i].reserve(100);
        else (*rows)[i].push_back(i);
}";

fn grown(mut rows: Rows) -> Rows {
    for (i, row) in (0..).zip(&mut rows).filter(|(i, _)| i % 4 != 0) {
        row.push(i);
    }
    rows
}

#[test]
fn a_drop_or_an_update_frees_the_blocks_of_that_value_alone() {
    let (device, host) = (fresh(), rows(2000, 5));
    let [mut kept, mut dropped, mut updated] = [(); 3].map(|()| device.upload(&host).unwrap());
    for value in [&mut kept, &mut dropped, &mut updated] {
        run(&device, value, host.len(), GROW);
    }
    let each = live(&device) / 3;
    assert!(each > 500 * 400);
    drop(dropped);
    assert_eq!(live(&device), 2 * each);
    for next in [&host, &rows(20_000, 5)] {
        updated.update(next).unwrap();
        assert_eq!(live(&device), each);
        assert!(updated.download().unwrap() == *next);
        run(&device, &mut updated, next.len(), GROW);
    }
    drop(updated);
    assert_eq!(live(&device), each);
    assert!(kept.download().unwrap() == grown(host));
    drop(kept);
    assert_eq!(live(&device), 0);
}

#[test]
fn a_drop_leaves_the_blocks_from_malloc() {
    let device = fresh();
    let source = "__global__ void run(nestra::Vec<uint64_t>* list) {
        list->push_back((uint64_t)nestra::malloc(640));
    }";
    let mut list = device.upload(&Vec::<u64>::new()).unwrap();
    run(&device, &mut list, 1, source);
    assert_eq!(live(&device), 640 + 16);
    drop(list);
    assert_eq!(live(&device), 640);
}

#[test]
fn a_symbol_keeps_the_blocks_of_its_value_until_it_goes() {
    let source = "static __device__ nestra::Vec<nestra::Vec<unsigned>> ROWS; // __constant__ ROWS;
        __device__ unsigned grow(size_t i) { ROWS[i].push_back(5); return ROWS[i].size(); }";
    let device = fresh();
    let entries = (
        Symbol::<Rows>::named("ROWS"),
        Function::<(), u32>::named("grow"),
    );
    let (symbol, grow) = device.compile(source, entries).unwrap();
    let value = device.upload(&vec![vec![1], vec![]]).unwrap();
    symbol.set(&value).unwrap();
    // SAFETY: each call has a row of its own.
    let call = || unsafe { grow.call(2, ()) }.unwrap();
    assert_eq!(call(), [2, 1]);
    assert_eq!(value.download().unwrap(), [vec![1, 5], vec![5]]);
    drop(value);
    assert_eq!((call(), live(&device)), (vec![3, 2], 32));
    drop((symbol, grow));
    device.synchronize().unwrap();
    assert_eq!(live(&device), 0);
}

#[derive(Nested, Default)]
struct Tree {
    label: String,
    children: Vec<Tree>,
}

#[test]
fn a_deep_tree_is_freed_without_recursion_by_the_host_and_by_a_kernel() {
    const DEEPEN: &str = "__global__ void run(Tree* tree) {
        for (int depth = 0; depth < 20000; depth++) {
            tree->label = \"x\";
            tree->children.resize(2);
            tree = &tree->children[1];
        }
    }";
    on_small_stack(|| {
        let device = fresh();
        let [mut first, mut second] = [(); 2].map(|()| device.upload(&Tree::default()).unwrap());
        run(&device, &mut first, 1, DEEPEN);
        run(&device, &mut second, 1, DEEPEN);
        drop(first);
        assert_eq!(live(&device), 20_000 * (16 + 64));

        let mut tree = second.download().unwrap();
        for _ in 0..20_000 {
            assert_eq!(tree.label, "x");
            tree = tree.children.pop().unwrap();
        }
        let cut = "__global__ void run(Tree* tree) {
            tree->children = nestra::move(tree->children[1].children);
            tree->children.clear();
        }";
        run(&device, &mut second, 1, cut);
        assert_eq!(live(&device), 16 + 64);
    });
}

/// Keeps two values alive at a time, so that each is freed block by block.
fn upload_grow_and_drop(device: &Device, rounds: usize, count: usize) {
    let grow: Kernel<(&mut Rows,)> = device.kernel(Source::new(GROW), "run").unwrap();
    let mut _previous = None;
    for round in 0..rounds {
        let host = rows(count + round % 97, 3 + round % 40);
        let mut value = device.upload(&host).unwrap();
        // SAFETY: each thread has a row of its own.
        unsafe { grow.launch(Launch::threads(host.len()), (&mut value,)) }.unwrap();
        assert!(value.download().unwrap() == grown(host));
        _previous = Some(value);
    }
}

#[test]
fn a_thousand_rounds_of_upload_grow_and_drop_leave_nothing() {
    let device = fresh();
    upload_grow_and_drop(&device, 1000, if is_fast() { 3000 } else { 20 });
    let stats = device.heap_stats().unwrap();
    assert_eq!((stats.live_bytes, device.uploaded_bytes()), (0, 0));
    assert!(stats.peak_bytes < 64 * MIB, "{stats:?}");
}

#[test]
fn host_threads_share_one_heap() {
    let device = fresh();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| upload_grow_and_drop(&device, 25, 300));
        }
        (0..50).for_each(|_| device.trim_heap().unwrap());
    });
    assert_eq!(live(&device), 0);
}
