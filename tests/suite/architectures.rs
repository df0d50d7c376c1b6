//! One source that uses all the device headers. `scripts/test-cuda-versions` has NVRTC compile it
//! for each architecture.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nestra::{Launch, Nested, Source};

use crate::support::launched;

#[derive(Nested, Debug, PartialEq)]
enum Tree {
    Leaf(i32),
    Stem(Box<Tree>),
}

#[derive(Nested, Debug, PartialEq)]
struct Everything {
    name: String,
    rows: Vec<Vec<f32>>,
    counts: Vec<u8>,
    array: [f32; 2],
    tree: Tree,
    maybe: Option<i32>,
    boxed: Option<Box<i32>>,
    shared: Arc<i32>,
    map: BTreeMap<String, u64>,
    set: BTreeSet<u8>,
    total: i32,
    #[nestra(soa)]
    pairs: Vec<(u8, i32)>,
    #[nestra(pitched)]
    pitched: Vec<Vec<i32>>,
    #[nestra(interleaved)]
    interleaved: Vec<Vec<i32>>,
}

#[test]
fn all_device_headers_work_in_one_kernel() {
    let before = Everything {
        name: "a".into(),
        rows: vec![vec![1.0]],
        counts: vec![],
        array: [0.0, 2.0],
        tree: Tree::Leaf(4),
        maybe: Some(5),
        boxed: None,
        shared: Arc::new(6),
        map: [("key".into(), 10)].into(),
        set: [3].into(),
        total: 0,
        pairs: vec![(1, 0)],
        pitched: vec![vec![1, 2]],
        interleaved: vec![vec![], vec![3, 4]],
    };
    let source = Source::named("architectures.cu", include_str!("architectures.cu"));
    let found = launched(&before, Launch::new(1, 64), source).download();
    let after = Everything {
        name: "abc".into(),
        rows: vec![vec![], vec![1.0, 3.0, 9.0, 9.0]],
        counts: vec![1; 40],
        tree: Tree::Stem(Box::new(Tree::Leaf(4))),
        maybe: None,
        boxed: Some(Box::new(9)),
        shared: Arc::new(7),
        map: [("key".into(), 14)].into(),
        total: 3,
        pairs: vec![(1, 18)],
        pitched: vec![vec![11, 12]],
        interleaved: vec![vec![], vec![6, 8]],
        ..before
    };
    assert_eq!(found.unwrap(), after);
}
