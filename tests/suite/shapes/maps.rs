//! Maps and sets.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use nestra::{ErrorKind, Launch, Nested};

use crate::support::{after, assert_fails, device, launched, on_small_stack, round_trip};

#[derive(Nested, Clone, Debug, PartialEq)]
struct Index {
    words: HashMap<String, Vec<u32>>,
    queries: Vec<String>,
    stop: HashSet<String>,
    total: u32,
}

#[test]
fn a_kernel_finds_string_keys_and_changes_their_values() {
    let source = r#"__global__ void run(Index* index) {
        for (unsigned i = 0; i < index->queries.size(); i++)
            if (auto* hits = index->words.find(index->queries[i]); hits && !index->stop.contains(index->queries[i]))
                hits->push_back(i);
        for (auto& [word, hits] : index->words) index->total += word.size() * hits.size();
        index->total += 1000 * index->words.size() + 100 * !!index->stop.find("the") + !!index->words.find("ca");
    }"#;
    let words = ["", "cat", "cats", "the", "é", "zebra"];
    let mut index = Index {
        words: words.map(|word| (word.into(), vec![])).into(),
        queries: ["é", "dog", "the", "cat", "", "é", "c"]
            .map(String::from)
            .into(),
        stop: ["the".into(), "a".into()].into(),
        total: 0,
    };
    let back = after(index.clone(), source);
    index.words.extend([
        ("é".into(), vec![0, 5]),
        ("cat".into(), vec![3]),
        ("".into(), vec![4]),
    ]);
    index.total = 6107;
    assert_eq!(back, index);
}

#[derive(Nested, Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Side {
    Right = 1,
    Left = -1,
}

#[derive(Nested, Clone, Debug, PartialEq, Eq, Hash)]
struct Place {
    side: Side,
    cell: [i8; 2],
    path: (bool, Vec<u8>, String),
}

#[test]
fn every_key_of_a_large_map_is_found_and_no_other() {
    let place = |n: u32| Place {
        side: [Side::Left, Side::Right][n as usize % 2],
        cell: [(n / 2 % 3) as i8 - 1, (n / 6 % 3 * 100) as i8],
        path: (
            n % 36 < 18,
            vec![200; n as usize / 36 % 3],
            (n / 108).to_string(),
        ),
    };
    let map: HashMap<_, _> = (0..30_000)
        .filter(|n| n % 5 > 0)
        .map(|n| (place(n), n))
        .collect();
    let source = "__device__ long long look(size_t i, const nestra::Map<Place, unsigned>* map, const nestra::Vec<Place>* keys) {
        auto* found = map->find((*keys)[i]);
        return found ? *found : -1ll;
    }";
    let look = device()
        .function::<(&HashMap<Place, u32>, &Vec<Place>), i64>(source, "look")
        .unwrap();
    let (uploaded, keys) = (
        device().upload(&map).unwrap(),
        device()
            .upload(&Vec::from_iter((0..30_000).map(place)))
            .unwrap(),
    );
    // SAFETY: it only reads.
    let found = unsafe { look.call(30_000, (&uploaded, &keys)) }.unwrap();
    assert!(
        found
            .into_iter()
            .eq((0..30_000).map(|n| if n % 5 > 0 { n } else { -1 }))
    );
    assert!(uploaded.download().unwrap() == map);
}

#[test]
fn integer_keys_are_visited_in_order() {
    let source = "__global__ void run(nestra::Tuple<nestra::Map<long long, unsigned char>, nestra::Set<char32_t>>* t) {
        unsigned char number = 0;
        for (auto& entry : t->_0) entry.value = number++;
        for (char32_t letter : t->_1) *t->_0.find(0) = letter;
        *t->_0.find(9) += t->_0.contains(-4) + 2 * t->_1.contains('b');
    }";
    let before = (
        BTreeMap::from([(9i64, 7u8), (-4, 7), (0, 7)]),
        BTreeSet::from(['z', 'a']),
    );
    assert_eq!(after(before, source).0, [(-4, 0), (0, b'z'), (9, 3)].into());
}

#[test]
fn many_small_maps_and_maps_of_long_rows_come_back() {
    round_trip(Vec::from_iter(
        (0..50_000u32).map(|n| BTreeMap::from_iter((0..n % 4).map(|k| (k, n)))),
    ));
    let inner = |n: u8| HashMap::from([(n, "é".repeat(300_000)), (n + 1, String::new())]);
    round_trip(BTreeMap::from([
        ("a".repeat(500_000), vec![inner(1)]),
        ("b".into(), vec![inner(3), inner(5)]),
    ]));
}

#[test]
fn maps_nested_a_hundred_thousand_deep_need_no_stack() {
    #[derive(Nested, Default)]
    struct Trie(BTreeMap<u32, Trie>);

    on_small_stack(|| {
        let mut host = (0..100_000).fold(Trie::default(), |rest, n| Trie([(n, rest)].into()));
        device()
            .upload(&host)
            .unwrap()
            .download_into(&mut host)
            .unwrap();
        let keys =
            std::iter::from_fn(|| host.0.pop_first().map(|(key, rest)| (key, host = rest).0));
        assert!(keys.eq((0..100_000).rev()));
    });
}

#[test]
fn a_bad_value_in_a_map_is_an_error_with_a_path_and_the_host_map_stays() {
    let source =
        "__global__ void run(nestra::Map<int, nestra::String>* map) { (*map->find(7))[0] = -1; }";
    let mut host = BTreeMap::from([(7, "x".to_owned()), (3, "y".to_owned())]);
    let result = launched(&host, Launch::new(1, 1), source).download_into(&mut host);
    assert_fails(result, ErrorKind::InvalidData, &["[1].value`", "UTF-8"]);
    assert_eq!(host[&7], "x");
}
