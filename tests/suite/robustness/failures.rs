//! Each backend call fails in turn. That must give an error, and leave every value either right or
//! marked as poisoned, with nothing leaked.

use std::collections::BTreeMap;
use std::sync::Arc;

use nestra::{ErrorKind, Function, Kernel, Launch, Nested, OnDevice, Result, Symbol};

use super::sweep::{Trial, sweep};
use crate::support::rows;

type Rows = Vec<Vec<u32>>;

#[derive(Nested, Clone, Debug, PartialEq)]
struct Scene {
    name: String,
    rows: Rows,
    tags: BTreeMap<String, Option<Box<u32>>>,
    twins: [Arc<Vec<u32>>; 2],
}

fn scene(size: usize) -> Scene {
    let shared = Arc::new(vec![size as u32; size]);
    let tag = |i: usize| (i.to_string(), (i > 0).then(|| Box::new((i * size) as u32)));
    Scene {
        name: "é".repeat(size),
        rows: rows(size, 9),
        tags: (0..3).map(tag).collect(),
        twins: [shared.clone(), shared],
    }
}

/// Each kernel gives the same result if it runs twice, as it may after a failed launch.
const PLAIN: &str = r#"
using Rows = nestra::Vec<nestra::Vec<unsigned>>;
__constant__ Rows TABLE;
__global__ void fill(Rows* rows, unsigned k) {
    for (auto& x : (*rows)[threadIdx.x]) x = k;
}
__global__ void copy(const Rows* from, Rows* to) {
    for (size_t j = 0; j < (*to)[threadIdx.x].size(); j++) (*to)[threadIdx.x][j] = (*from)[threadIdx.x][j];
}
__device__ unsigned total(size_t) {
    unsigned sum = 0;
    for (auto& row : TABLE) for (auto x : row) sum += x;
    return sum;
}"#;

const GROWING: &str = r#"
__global__ void grow(nestra::Vec<nestra::Vec<unsigned>>* rows, size_t room) {
    auto& row = (*rows)[threadIdx.x];
    row.reserve(room);
    row.resize(20, 7);
}
__device__ nestra::String dashes(size_t i) {
    nestra::String text;
    text.resize(i, '-');
    return text;
}"#;

type Grow = Kernel<(&'static mut Rows, usize)>;

const LANES: [&str; 4] = ["lane", "Lane::buffer", "Lane::send", "Lane::fetch"];

/// After a failed change, the value is the old one or the new one, or else says that it is neither.
#[track_caller]
fn assert_whole_or_poisoned<T: Nested + PartialEq>(value: &OnDevice<T>, either: [&T; 2]) {
    match value.download() {
        Ok(found) => assert!(either.contains(&&found), "the value is damaged"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Poisoned, "{error}"),
    }
}

#[track_caller]
fn update<T: Nested + PartialEq>(
    t: &Trial,
    value: &mut OnDevice<T>,
    old: &T,
    new: &T,
) -> Result<()> {
    if t.judge_freeing(value.update(new))?.is_none() {
        assert_whole_or_poisoned(value, [old, new]);
        value.update(new).unwrap();
    }
    Ok(())
}

/// Downloads in both ways. The first `download_into` may leave `host` half overwritten.
#[track_caller]
fn expect<T: Nested + PartialEq>(
    t: &Trial,
    value: &OnDevice<T>,
    mut host: T,
    right: &T,
) -> Result<()> {
    t.step(|| value.download_into(&mut host))?;
    assert!(host == *right && t.step(|| value.download())? == *right);
    Ok(())
}

fn filled(rows: &Rows, k: u32) -> Rows {
    rows.iter().map(|row| vec![k; row.len()]).collect()
}

fn grown(rows: &Rows) -> Rows {
    let longer = |row: &Vec<u32>| [row, &[7; 20][row.len()..]].concat();
    rows.iter().map(longer).collect()
}

/// `host` with its rows on the heap, in blocks of `room` numbers.
fn grow(kernel: &Grow, value: &mut OnDevice<Rows>, host: &Rows, room: usize) -> Result<()> {
    // SAFETY: each thread has its own row.
    unsafe { kernel.launch(Launch::new(1, host.len() as u32), (value, room)) }
}

/// Blocks whose freeing has failed go when the heap next has no owner.
fn assert_heap_recovers(t: &Trial, kernel: &Grow) {
    if t.disarm() {
        let host = rows(1, 0);
        grow(kernel, &mut t.device.upload(&host).unwrap(), &host, 20).unwrap();
        assert_eq!(t.device.heap_live_bytes().unwrap(), 0);
    }
}

#[test]
fn small_values_go_up_change_and_come_down() {
    let [first, alike, larger] = [scene(20), scene(19), scene(200)];
    sweep(&[&LANES[..], &["allocate", "wait"]].concat(), |t| {
        t.arm();
        let mut value = t.step(|| t.device.upload(&first))?;
        expect(t, &value, larger.clone(), &first)?;
        update(t, &mut value, &first, &alike)?;
        update(t, &mut value, &alike, &larger)?;
        expect(t, &value, first.clone(), &larger)
    });
}

/// More parcels than there are lanes, so that each lane's turn comes again.
fn large() -> Rows {
    rows(2800, 4000)
}

#[test]
fn a_large_value_goes_up_on_several_threads() {
    let host = large();
    sweep(&LANES[..3], |t| {
        t.arm();
        t.step(|| t.device.upload(&host)).map(drop)
    });
}

#[test]
fn a_large_value_comes_down_on_several_threads() {
    let host = large();
    sweep(&["Lane::buffer", "Lane::fetch"], |t| {
        let (value, mut back) = (t.device.upload(&host)?, Rows::new());
        t.arm();
        t.step(|| value.download_into(&mut back))?;
        assert!(back == host);
        Ok(())
    });
}

#[test]
fn parts_are_read_and_replaced() {
    let first = rows(6, 9);
    sweep(&[&LANES[1..], &["allocate"]].concat(), |t| {
        let (mut value, mut host) = (t.device.upload(&first)?, first.clone());
        t.arm();
        // In place, in an annex, in a second one, and in a third, which frees the first.
        for len in [first[2].len(), 70_000, 70_001, 70_002] {
            let old = host.clone();
            host[2] = vec![len as u32; len];
            let replace = |value: &mut OnDevice<Rows>| value.part_mut("[2]")?.update(&host[2]);
            if t.judge_freeing(replace(&mut value))?.is_none() {
                assert_whole_or_poisoned(&value, [&old, &host]);
                replace(&mut value).or_else(|_| value.update(&host))?;
            }
        }
        assert_eq!(t.step(|| value.part::<u32>("[2][5]")?.download())?, 70_002);
        assert!(t.step(|| value.part::<Vec<u32>>("[2]")?.download())? == host[2]);
        assert!(t.step(|| value.download())? == host);
        Ok(())
    });
}

#[test]
fn kernels_compile_and_run_on_streams() {
    let host = rows(8, 9);
    let calls = [
        "compile",
        "load",
        "set_stack_limit",
        "Module::launch",
        "queue",
    ];
    let of_queues = ["Queue::wait", "Queue::mark", "Queue::follow", "Mark::wait"];
    sweep(&[&calls[..], &of_queues].concat(), |t| {
        let (mut from, mut to) = (t.device.upload(&host)?, t.device.upload(&host)?);
        t.arm();
        t.step(|| t.device.set_stack_limit(4096))?;
        let (fill, copy) = t.step(|| {
            let fill = Kernel::<(&mut Rows, u32)>::named("fill");
            (t.device).compile(PLAIN, (fill, Kernel::<(&Rows, &mut Rows)>::named("copy")))
        })?;
        let [one, other] = [t.step(|| t.device.stream())?, t.step(|| t.device.stream())?];
        let each_row = Launch::new(1, 8);
        // SAFETY: each thread has its own row, and both values have the same shape.
        unsafe {
            t.step(|| fill.launch(each_row, (&mut from, 1)))?;
            t.step(|| fill.launch_on(&one, each_row, (&mut from, 2)))?;
            t.step(|| copy.launch_on(&other, each_row, (&from, &mut to)))?;
        }
        t.discard(from);
        expect(t, &to, host.clone(), &filled(&host, 2))?;
        t.step(|| one.synchronize())?;
        t.step(|| t.device.synchronize())
    });
}

#[test]
fn a_symbol_follows_its_value() {
    let [first, alike, larger] = [rows(20, 9), rows(19, 9), rows(200, 9)];
    let sum = |rows: &Rows| rows.iter().flatten().sum::<u32>();
    sweep(&["Module::set_symbol"], |t| {
        let entries = (Symbol::named("TABLE"), Function::<(), u32>::named("total"));
        let (table, total) = t.device.compile(PLAIN, entries)?;
        // SAFETY: it only reads the symbol.
        let total = || unsafe { total.call(1, ()) }.map(|totals| totals[0]);
        let mut value = t.device.upload(&first)?;
        t.arm();
        t.step(|| table.set(&value))?;
        for (old, new) in [(&first, &alike), (&alike, &larger)] {
            if t.judge_freeing(value.update(new))?.is_none() {
                match total() {
                    Ok(found) => assert!([sum(old), sum(new)].contains(&found)),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Poisoned, "{error}"),
                }
                value.update(new).unwrap();
            }
            assert_eq!(t.step(total)?, sum(new));
        }
        Ok(())
    });
}

#[test]
fn the_heap_starts_grows_and_shrinks() {
    let host = rows(4, 9);
    let calls = ["reserve", "Reservation::map", "shared_words", "free_bytes"];
    sweep(&calls, |t| {
        let mut value = t.device.upload(&host)?;
        t.arm();
        let kernel: Grow = t.step(|| t.device.kernel(GROWING, "grow"))?;
        let mut is_first = true;
        t.step(|| {
            // A kernel that has found no memory has poisoned the value.
            if !std::mem::take(&mut is_first) {
                value.update(&host)?;
            }
            grow(&kernel, &mut value, &host, 1 << 20)?;
            t.device.synchronize()
        })?;
        assert!(t.step(|| t.device.heap_live_bytes())? >= 16 << 20);
        t.step(|| t.device.set_heap_limit(64 << 20))?;
        t.step(|| t.device.trim_heap())?;
        assert_eq!(t.step(|| value.download())?, grown(&host));
        t.discard(value);
        assert_heap_recovers(t, &kernel);
        Ok(())
    });
}

#[test]
fn values_that_own_heap_blocks_change_and_are_dropped() {
    let (host, other) = (rows(4, 9), filled(&rows(4, 9), 3));
    sweep(&["Module::launch", "wait"], |t| {
        let entries = (Grow::named("grow"), Function::<(), String>::named("dashes"));
        let (kernel, dashes) = t.device.compile(GROWING, entries)?;
        let mut values = Vec::new();
        for _ in 0..3 {
            values.push(t.device.upload(&host)?);
            grow(&kernel, values.last_mut().unwrap(), &host, 20)?;
        }
        t.arm();
        t.discard(values.pop());
        update(t, &mut values[0], &grown(&host), &other)?;
        // SAFETY: each call builds its own string.
        let call = || unsafe { dashes.call(3, ()) };
        let results = t.judge_freeing(call())?.unwrap_or_else(|| call().unwrap());
        assert_eq!(results, ["", "-", "--"]);
        // No other value's end has taken this one's blocks along.
        assert_eq!(t.step(|| values[1].download())?, grown(&host));
        update(t, &mut values[1], &grown(&host), &other)?;
        t.discard(values);
        assert_heap_recovers(t, &kernel);
        Ok(())
    });
}
