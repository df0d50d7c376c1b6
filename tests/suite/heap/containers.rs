//! Containers that grow in a kernel, and come home.

use nestra::{ErrorKind, Nested, Source};

use super::{call, fresh, live, run};
use crate::support::{assert_fails, rows};

#[derive(Nested, Clone, Debug, Default, PartialEq)]
struct Entry {
    id: u32,
    name: String,
    rows: Vec<Vec<u16>>,
}

#[test]
fn rows_of_an_upload_grow_shrink_and_download() {
    let source = "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) {
        for (auto i : nestra::grid(rows->size())) {
            auto& row = (*rows)[i];
            if (i % 7 == 0) row.clear();
            if (i % 5 == 0 && !row.empty()) row.pop_back();
            if (i % 3 == 0) row.reserve(40);
            for (unsigned j = 0; j < i % 23; j++) row.push_back(row.empty() ? j : row[0] + j);
            if (i % 11 == 0) row.resize(row.size() / 2);
            if (i % 13 == 0) row.resize(row.size() + 3);
            if (i == 1) row.resize(300000, 9);
        }
    }";
    let (device, mut host) = (fresh(), rows(5000, 9));
    let (mut uploaded, mut reused) = (device.upload(&host).unwrap(), host.clone());
    for _ in 0..2 {
        run(&device, &mut uploaded, host.len(), source);
        for (i, row) in host.iter_mut().enumerate() {
            row.truncate(if i % 7 == 0 { 0 } else { row.len() });
            row.truncate(row.len().saturating_sub(usize::from(i % 5 == 0)));
            for j in 0..i as u32 % 23 {
                row.push(row.first().map_or(j, |first| first + j));
            }
            row.truncate(row.len() / if i % 11 == 0 { 2 } else { 1 });
            row.resize(row.len() + if i % 13 == 0 { 3 } else { 0 }, 0);
            row.resize(if i == 1 { 300_000 } else { row.len() }, 9);
        }
        uploaded.download_into(&mut reused).unwrap();
        assert!(uploaded.download().unwrap() == host && reused == host);
    }
}

#[test]
fn structs_strings_and_rows_are_built_at_any_depth() {
    let source = r#"__global__ void run(nestra::Vec<Entry>* all) {
        for (unsigned id = 1; id < 40; id++) {
            Entry& entry = all->emplace_back(id, "é");
            entry.name += (*all)[id - 1].name;
            nestra::Vec<unsigned short> row;
            row.resize(id, 7);
            entry.rows.emplace_back().push_back(id);
            entry.rows.push_back(nestra::move(row));
        }
        (*all)[0].rows[1] = nestra::move((*all)[2].rows[1]);
        (*all)[3] = {};
        all->pop_back();
    }"#;
    let first = Entry {
        id: 0,
        name: "x".into(),
        rows: vec![vec![1], vec![2, 3]],
    };
    let device = fresh();
    let mut uploaded = device.upload(&vec![first.clone()]).unwrap();
    run(&device, &mut uploaded, 1, source);

    let later = (1..39).map(|id| Entry {
        id,
        name: "é".repeat(id as usize) + "x",
        rows: vec![vec![id as u16], vec![7; id as usize]],
    });
    let mut expected: Vec<_> = std::iter::once(first).chain(later).collect();
    expected[0].rows[1] = std::mem::take(&mut expected[2].rows[1]);
    expected[3] = Entry::default();
    assert_eq!(uploaded.download().unwrap(), expected);

    let empty = "__global__ void run(nestra::Vec<Entry>* all) { *all = {}; }";
    run(&device, &mut uploaded, 1, empty);
    assert_eq!(live(&device), 0);
}

#[test]
fn a_function_returns_nested_values_and_frees_its_locals() {
    let source = "__device__ Entry f(size_t i) {
        nestra::Vec<nestra::String> scratch;
        scratch.resize(3);
        Entry entry{unsigned(i)};
        for (size_t n = i; n > 0; n /= 10) scratch[1].push_back('0' + n % 10);
        entry.name += scratch[1];
        entry.rows.resize(i % 4);
        for (auto& row : entry.rows) row.resize(i % 50, i);
        return entry;
    }";
    let device = fresh();
    // It keeps the heap from being emptied at one stroke.
    let mut other = device.upload(&vec![0u8]).unwrap();
    let grow = "__global__ void run(nestra::Vec<uint8_t>* v) { v->push_back(1); }";
    run(&device, &mut other, 1, grow);
    for count in [0, 3000] {
        let expected = (0..count).map(|i| Entry {
            id: i as u32,
            name: i
                .to_string()
                .trim_start_matches('0')
                .chars()
                .rev()
                .collect(),
            rows: vec![vec![i as u16; i % 50]; i % 4],
        });
        let results = call::<Entry>(&device, count, source).unwrap();
        assert!(results.into_iter().eq(expected));
        assert_eq!(live(&device), 16);
    }
}

#[test]
fn many_threads_append_to_the_same_lists() {
    let source = "__global__ void run(nestra::Vec<nestra::Vec<Entry>>* lists) {
        for (auto i : nestra::grid(COUNT)) {
            if (i % 5 == 4) continue;
            Entry entry{unsigned(i)};
            if (i % 9 == 0) entry.name += \"n\";
            (*lists)[i < COUNT / 2 ? 0 : i % 3].atomic_push_back(nestra::move(entry));
        }
    }";
    let count = if crate::support::on_gpu() {
        1 << 20
    } else {
        20_000
    };
    let entry = |id: u32| Entry {
        id,
        name: "n".repeat(usize::from(id.is_multiple_of(9))),
        rows: Vec::new(),
    };
    let mut expected = vec![vec![entry(count); 3], vec![], vec![entry(count)]];
    let device = fresh();
    let mut lists = device.upload(&expected).unwrap();
    let source = Source::new(source).define("COUNT", count);
    run(&device, &mut lists, count as usize, source);

    for id in (0..count).filter(|id| id % 5 != 4) {
        expected[if id < count / 2 { 0 } else { id as usize % 3 }].push(entry(id));
    }
    let mut found = lists.download().unwrap();
    assert_eq!(found[0][..3], expected[0][..3]);
    for list in found.iter_mut().chain(&mut expected) {
        list.sort_by_key(|entry| entry.id);
    }
    assert!(found == expected);
}

#[test]
fn an_append_returns_the_index_of_its_element() {
    let source =
        "__global__ void run(nestra::Tuple<nestra::Vec<size_t>, nestra::Vec<size_t>>* both) {
        for (auto i : nestra::grid(both->_1.size())) both->_1[i] = both->_0.atomic_push_back(i);
    }";
    let source = source.replace("size_t", "uint64_t");
    let device = fresh();
    let mut both = device
        .upload(&(vec![0usize; 0], vec![0usize; 3000]))
        .unwrap();
    run(&device, &mut both, 3000, source);
    let (list, places) = both.download().unwrap();
    assert!(places.iter().map(|&place| list[place]).eq(0..3000));
}

#[test]
fn a_pointer_that_owns_no_live_block_is_an_error_with_its_path() {
    let source = "__global__ void run(nestra::Vec<Entry>* all) {
        all->resize(3);
        for (Entry& entry : *all) entry.rows.emplace_back().resize(24);
        auto words = [&](int i) { return (unsigned long long*)&(*all)[i].rows[0]; };
        DAMAGE;
    }";
    for (damage, cause) in [
        ("nestra::free((void*)words(2)[0])", "lie outside"),
        ("words(2)[1] = 25", "lie outside"),
        ("words(2)[0] += 48", "lie outside"),
        (
            "words(2)[0] += 16, words(2)[1] = 1",
            "middle of a heap block",
        ),
        ("words(2)[0] = words(1)[0]", "overlap"),
    ] {
        let device = fresh();
        let mut all = device.upload(&Vec::<Entry>::new()).unwrap();
        let source = Source::new(source).define("DAMAGE", damage);
        run(&device, &mut all, 1, source);
        let phrases = ["`Vec<Entry>[2].rows[0]`", cause];
        assert_fails(all.download(), ErrorKind::InvalidData, &phrases);
        drop(all);
        device.synchronize().unwrap();
    }
}
