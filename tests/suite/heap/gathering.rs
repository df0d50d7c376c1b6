//! Large values that kernels have grown are gathered and freed by the engine's own kernels.

use std::collections::BTreeMap;

use nestra::{Device, ErrorKind, Launch, Nested, OnDevice, Source};

use super::{MIB, fresh, live, run};
use crate::support::{assert_fails, in_child, logged, rows};

const GATHERED: &str = "on the device valid=true";
const FREED: &str = "levels on the device";

type Rows = Vec<Vec<u32>>;

const LENGTHEN: &str = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {
    for (auto i : nestra::grid(rows->size()))
        if (i % 3 != 0) (*rows)[i].push_back(i);
}";

fn lengthened(mut rows: Rows) -> Rows {
    let chosen = rows.iter_mut().zip(0..).filter(|(_, index)| index % 3 != 0);
    chosen.for_each(|(row, index)| row.push(index));
    rows
}

/// A value that owns a block, so that no other value is the heap's last owner.
fn bystander(device: &Device) -> OnDevice<Rows> {
    let mut value = device.upload(&rows(2, 3)).unwrap();
    run(device, &mut value, 1, LENGTHEN);
    value
}

/// Runs `source` on `before`. The result must be `after`, and its drop must leave no block behind. If
/// it `is_gathered`, both must happen on the device, and otherwise neither.
#[track_caller]
fn check<T: Nested + PartialEq>(mut before: T, source: &str, after: &T, is_gathered: bool) {
    let device = fresh();
    let (_bystander, left) = (bystander(&device), live(&device));
    let mut value = device.upload(&before).unwrap();
    run(&device, &mut value, 256, source);
    let log = logged(|| {
        assert!(value.download().unwrap() == *after, "`download` differs");
        value.download_into(&mut before).unwrap();
        assert!(before == *after, "`download_into` differs");
        drop(value);
    });
    assert_eq!(
        log.matches(GATHERED).count(),
        2 * usize::from(is_gathered),
        "{log}"
    );
    assert_eq!(log.contains(FREED), is_gathered, "{log}");
    assert_eq!(live(&device), left);
}

#[test]
fn rows_of_every_size_come_home_from_the_heap_and_the_upload() {
    in_child(&[], || {
        let mut host = rows(12_000, 40);
        // These are too long for a chunk, and the second takes several.
        host[3].resize(9_000, 1);
        host[5_000].resize(200_001, 2);
        host[11_999].resize(20_000, 3);
        check(host.clone(), LENGTHEN, &lengthened(host), true);
        check(rows(100, 9), LENGTHEN, &lengthened(rows(100, 9)), false);
    });
}

#[derive(Nested, Clone, PartialEq)]
enum Note {
    Silent,
    Text(u8, String),
    Pair(Vec<u16>, Vec<f64>),
}

#[derive(Nested, Clone, PartialEq)]
struct Point {
    x: f64,
    kind: u8,
    trail: Vec<u16>,
    label: Option<String>,
}

#[derive(Nested, Clone, PartialEq)]
struct Item {
    is_odd: bool,
    name: String,
    notes: [Note; 2],
    extra: Option<Vec<Vec<u8>>>,
    wide: Option<Box<u128>>,
    index: BTreeMap<u32, String>,
}

#[derive(Nested, Clone, PartialEq)]
struct World {
    #[nestra(soa)]
    points: Vec<Point>,
    items: Vec<Item>,
    #[nestra(pitched)]
    image: Vec<Vec<u16>>,
    text: String,
}

fn world(items: usize, points: usize, columns: usize) -> World {
    let note = |i: usize| match i % 3 {
        0 => Note::Silent,
        1 => Note::Text(i as u8, "é".repeat(i % 7)),
        _ => Note::Pair(vec![i as u16; i % 4], vec![i as f64; i % 3]),
    };
    let item = |i: usize| Item {
        is_odd: i % 2 == 1,
        name: "n".repeat(i % 5),
        notes: [note(i), note(i / 3)],
        extra: i
            .is_multiple_of(4)
            .then(|| vec![vec![i as u8; i % 9]; i % 5]),
        wide: i.is_multiple_of(5).then(|| Box::new(i as u128)),
        index: (0..i as u32 % 3).map(|key| (key, i.to_string())).collect(),
    };
    let point = |i: usize| Point {
        x: i as f64,
        kind: i as u8,
        trail: vec![i as u16; i % 3],
        label: i.is_multiple_of(2).then(|| i.to_string()),
    };
    World {
        points: (0..points).map(point).collect(),
        items: (0..items).map(item).collect(),
        image: (0..3)
            .map(|row| (0..columns).map(|at| (row + at) as u16).collect())
            .collect(),
        text: "ü".repeat(points * 20),
    }
}

#[test]
fn every_kind_of_container_is_gathered() {
    let source = "__global__ void run(World* world) {
        for (auto i : nestra::grid(world->points.size())) world->points[i].trail.push_back(9);
        for (auto i : nestra::grid(world->items.size())) {
            Item& item = world->items[i];
            if (i % 2) item.name.push_back('!');
            // An empty container may still hold a block.
            if (i % 7 == 0) item.name.reserve(100), item.name.clear();
            if (item.extra) item.extra->emplace_back().push_back(7);
            if (i % 3 == 0) item.wide.emplace(3);
        }
    }";
    in_child(&[], || {
        for (items, points, columns) in [
            (400, 5, 0),
            (400, 70, 9),
            (2_000, 10_001, 100_000),
            (300, 0, 9_000),
        ] {
            let mut after = world(items, points, columns);
            after.points.iter_mut().for_each(|it| it.trail.push(9));
            for (i, item) in after.items.iter_mut().enumerate() {
                item.name.extend((i % 2 == 1).then_some('!'));
                item.name.retain(|_| i % 7 != 0);
                item.extra.iter_mut().for_each(|it| it.push(vec![7]));
                item.wide = i
                    .is_multiple_of(3)
                    .then(|| Box::new(3))
                    .or(item.wide.take());
            }
            check(world(items, points, columns), source, &after, true);
        }
    });
}

#[derive(Nested, Default, PartialEq)]
struct Node {
    left: Option<Box<Node>>,
    number: u32,
    right: Option<Box<Node>>,
}

/// A balanced tree of this `depth`, whose leftmost leaf carries on as a chain of this length.
fn tree(depth: u32, chain: u32, number: u32) -> Node {
    let child = |depth, chain, number| Some(Box::new(tree(depth, chain, number)));
    let (left, right) = match (depth, chain) {
        (0, 0) => (None, None),
        (0, _) => (child(0, chain - 1, number + 1), None),
        _ => (
            child(depth - 1, chain, 2 * number),
            child(depth - 1, 0, 2 * number + 1),
        ),
    };
    Node {
        left,
        number,
        right,
    }
}

#[test]
fn a_tree_is_gathered_unless_it_is_too_deep() {
    let source = "__global__ void run(Node* node) {
        if (threadIdx.x + blockIdx.x != 0) return;
        while (node->left) node = node->left.get();
        node->left.emplace();
        node->left->number = node->number + 1;
    }";
    in_child(&[], || {
        check(tree(12, 0, 1), source, &tree(12, 1, 1), true);
        check(tree(10, 40, 1), source, &tree(10, 41, 1), true);
        check(tree(10, 120, 1), source, &tree(10, 121, 1), false);
    });
}

#[test]
fn a_part_and_the_results_of_a_function_are_gathered() {
    let source = "__device__ nestra::String f(size_t i) {
        nestra::String text;
        text.resize(i % 20, 'a' + i % 26);
        return text;
    }";
    in_child(&[], || {
        let text = |i: usize| char::from(b'a' + (i % 26) as u8).to_string().repeat(i % 20);
        let device = fresh();
        let log = logged(|| {
            let texts = super::call::<String>(&device, 3_000, source).unwrap();
            assert_eq!(texts, Vec::from_iter((0..3_000).map(text)));

            let mut groups = device.upload(&vec![rows(5, 9), rows(3_000, 9)]).unwrap();
            let source = LENGTHEN.replace(
                "nestra::Vec<nestra::Vec<unsigned>>* rows) {",
                "nestra::Vec<nestra::Vec<nestra::Vec<unsigned>>>* all) { auto* rows = &(*all)[1];",
            );
            run(&device, &mut groups, 256, source);
            let part = groups.part::<Rows>("[1]").unwrap();
            assert!(part.download().unwrap() == lengthened(rows(3_000, 9)));
        });
        assert_eq!(log.matches(GATHERED).count(), 2, "{log}");
    });
}

#[derive(Nested, Clone, Debug, PartialEq)]
struct Record {
    flag: bool,
    name: String,
    numbers: Vec<u32>,
    maybe: Option<Vec<u32>>,
    children: Vec<Record>,
}

#[test]
fn each_kind_of_damage_is_an_error_with_its_path_and_the_value_can_be_dropped() {
    // `A` lies on the heap, `B` in the upload, and `BIG` is a large block.
    let source = "
        template <class T> __device__ size_t* words(T& c) { return (size_t*)&c; }
        __global__ void run(nestra::Vec<Record>* all, int damage) {
            Record &A = (*all)[700], &B = (*all)[701], &BIG = (*all)[9], &OTHER = (*all)[600];
            A.numbers.push_back(1), A.name.push_back('!'), OTHER.numbers.push_back(1);
            BIG.numbers.resize(40000);
            nestra::Vec<unsigned> freed;
            freed.resize(5);
            switch (damage) { CASES }
        }";
    let cases = [
        ("*(char*)&A.flag = 2", "[700].flag", "not a `bool`"),
        ("A.name[1] = -1", "[700].name", "not UTF-8"),
        ("*(char*)&A.maybe = 2", "[700].maybe", "variant"),
        ("words(A.numbers)[0] = 0", "[700].numbers", "lie outside"),
        ("words(A.numbers)[0] = -16", "[700].numbers", "lie outside"),
        ("words(A.numbers)[1] = 9", "[700].numbers", "lie outside"),
        (
            "words(A.numbers)[1] = 1ull << 62",
            "[700].numbers",
            "lie outside",
        ),
        (
            "words(B.numbers)[1] = 1 << 20",
            "[701].numbers",
            "lie outside",
        ),
        (
            "words(BIG.numbers)[1] = 1 << 20",
            "[9].numbers",
            "lie outside",
        ),
        ("words(*all)[1] = -1", "Vec<Record>", "lie outside"),
        (
            "words(A.numbers)[0] = words(freed)[0]",
            "[700].numbers",
            "lie outside",
        ),
        (
            "words(A.numbers)[0] += 4",
            "[700].numbers",
            "middle of a heap block",
        ),
        (
            "words(B.numbers)[0] = words(BIG.numbers)[0] + 65536",
            "[701].numbers",
            "middle of a heap block",
        ),
        ("words(B.numbers)[0] += 2", "[701].numbers", "not aligned"),
        (
            "words(A.numbers)[0] = words(OTHER.numbers)[0]",
            "[700].numbers",
            "overlap",
        ),
        (
            "words(B.numbers)[0] = words(BIG.numbers)[0]",
            "[701].numbers",
            "overlap",
        ),
        (
            "words(B.numbers)[0] = words((*all)[3].numbers)[0] + 12",
            "[701].numbers",
            "overlap",
        ),
        (
            "words(B.numbers)[0] = size_t(all)",
            "[701].numbers",
            "overlap",
        ),
        (
            "words(B.children)[0] = size_t(&B), words(B.children)[1] = 1",
            "[701].children",
            "overlap",
        ),
        (
            "words(A.children)[0] = words(*all)[0], words(A.children)[1] = 1000",
            "[700].children",
            "overlap",
        ),
    ];
    let each = cases
        .iter()
        .zip(1..)
        .map(|(case, number)| format!("case {number}: {}; break; ", case.0));
    let record = Record {
        flag: true,
        name: "name".into(),
        numbers: vec![5; 4],
        maybe: Some(vec![6]),
        children: Vec::new(),
    };
    in_child(&[], || {
        let (device, host) = (fresh(), vec![record; 1_000]);
        let source = Source::new(source.replace("CASES", &each.collect::<String>()));
        let kernel = (device.kernel::<(&mut Vec<Record>, i32)>(source, "run")).unwrap();
        let damaged = |number: i32| {
            let mut value = device.upload(&host).unwrap();
            // SAFETY: the kernel writes only to its argument.
            unsafe { kernel.launch(Launch::new(1, 1), (&mut value, number)) }.unwrap();
            value
        };
        let whole = damaged(0);
        let expected = whole.download().unwrap();
        for ((damage, path, cause), number) in cases.into_iter().zip(1..) {
            println!("{damage}");
            let (value, phrases) = (damaged(number), [&format!("{path}`"), cause]);
            assert_fails(value.download(), ErrorKind::InvalidData, &phrases);
            assert_fails(
                value.download_into(&mut host.clone()),
                ErrorKind::InvalidData,
                &phrases,
            );
            drop(value);
            device.synchronize().unwrap();
        }
        let log = logged(|| assert!(whole.download().unwrap() == expected));
        assert!(log.contains(GATHERED), "{log}");
    });
}

#[test]
fn a_device_that_is_too_full_to_gather_still_downloads_and_frees() {
    in_child(
        &[("NESTRA_DEVICE", "emulator"), ("NESTRA_EMULATOR_MIB", "32")],
        || {
            let (device, host) = (fresh(), rows(6_000, 400));
            let (_bystander, left) = (bystander(&device), live(&device));
            let mut value = device.upload(&host).unwrap();
            run(&device, &mut value, 256, LENGTHEN);
            let (expected, filler) = (lengthened(host), vec![0u8; MIB / 8]);
            let mut fillers = Vec::from_iter(std::iter::from_fn(|| device.upload(&filler).ok()));
            // The first try has no room to find the rows, and the second none for their image.
            for (spare, is_gathered) in [(0, false), (12, false), (48, true)] {
                fillers.truncate(fillers.len() - spare);
                let log = logged(|| assert!(value.download().unwrap() == expected));
                assert_eq!(log.contains(GATHERED), is_gathered, "{spare}: {log}");
            }
            fillers.extend(std::iter::from_fn(|| device.upload(&filler).ok()));
            fillers.pop();
            assert!(!logged(|| drop(value)).contains(FREED));
            assert_eq!(live(&device), left);
        },
    );
}
