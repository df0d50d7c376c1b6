//! A lookup never finds a key by narrowing the numbers that it was given.

use std::collections::{BTreeMap, BTreeSet};

use nestra::Nested;

use crate::support::device;

#[derive(Nested, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    x: u8,
    y: i8,
}

#[derive(Nested, PartialEq, Eq, PartialOrd, Ord)]
struct Id(u8);

#[derive(Nested)]
struct Tables {
    bytes: BTreeMap<u8, u8>,
    pairs: BTreeMap<(u8, u8), u8>,
    cells: BTreeSet<Cell>,
    ids: BTreeSet<Id>,
    arrays: BTreeSet<[u8; 2]>,
    nested: BTreeMap<(Cell, [(u8, bool); 2]), u8>,
    wrapped: BTreeSet<(Cell,)>,
    named: BTreeSet<(String, u8)>,
}

#[test]
fn a_key_of_any_shape_is_found_only_by_its_own_numbers() {
    let cell = || Cell { x: 1, y: -2 };
    let tables = Tables {
        bytes: [(1, 0)].into(),
        pairs: [((0, 2), 0), ((1, 2), 0)].into(),
        cells: [cell()].into(),
        ids: [Id(0), Id(1)].into(),
        arrays: [[2, 1]].into(),
        nested: [((cell(), [(3, true), (1, false)]), 0)].into(),
        wrapped: [(cell(),)].into(),
        named: [("one".into(), 1)].into(),
    };
    let lookups = [
        "bytes.find(n)",
        "bytes.find({n})",
        "pairs.find({n, 2})",
        "pairs.contains({n, 2u})",
        "cells.find({n, -2})",
        "cells.contains({1, n - 3})",
        "ids.contains({n})",
        "arrays.contains({2, n})",
        "arrays.contains({{2, n}})",
        "nested.find({n, -2, 3, true, 1, false})",
        "nested.find({cell, 3, n, 1, false})",
        "nested.find({{n, -2}, {3, true, 1, false}})",
        "nested.find({cell, {{{3, true}, {n, false}}}})",
        "wrapped.find({{n, -2}})",
        "named.find({\"one\", n})",
    ];
    let each = lookups.map(|lookup| format!("found.push_back(bool(t->{lookup}));\n"));
    let source = format!(
        "__device__ nestra::Vec<bool> look(size_t, const Tables* t, long long n) {{
            const Cell cell{{1, -2}};
            nestra::Vec<bool> found;
            {}
            return found;
        }}",
        each.concat()
    );
    let look = device().function::<(&Tables, i64), Vec<bool>>(source, "look");
    let (look, tables) = (look.unwrap(), device().upload(&tables).unwrap());
    for number in [1, 257, -255, (1 << 32) + 1] {
        // SAFETY: the tables are only read.
        let found = unsafe { look.call(1, (&tables, number)) }.unwrap();
        assert_eq!(found, [[number == 1; 15]], "{number}");
    }
}
