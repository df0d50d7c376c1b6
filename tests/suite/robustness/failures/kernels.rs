//! Compiling, launching, streams, symbols and the heap.

use nestra::{ErrorKind, Function, Kernel, Launch, OnDevice, Result, Symbol};

use super::{Rows, Scenario, expect, sweep, update};
use crate::support::rows;

/// Each kernel gives the same result if it runs twice, as it may after a failed launch.
const PLAIN: &str = r#"
using Rows = nestra::Vec<nestra::Vec<unsigned>>;
NESTRA_SYMBOL __constant__ Rows TABLE;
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
__global__ void grow(nestra::Vec<nestra::Vec<unsigned>>* rows, size_t capacity) {
    auto& row = (*rows)[threadIdx.x];
    row.reserve(capacity);
    row.resize(20, 7);
}
__device__ nestra::String dashes(size_t i) {
    nestra::String text;
    text.resize(i, '-');
    return text;
}"#;

type Grow = Kernel<(&'static mut Rows, usize)>;

fn filled(rows: &Rows, k: u32) -> Rows {
    rows.iter().map(|row| vec![k; row.len()]).collect()
}

fn grown(rows: &Rows) -> Rows {
    let longer = |row: &Vec<u32>| [row, &[7; 20][row.len()..]].concat();
    rows.iter().map(longer).collect()
}

/// Moves the rows of `value` to the heap, into blocks of `capacity` numbers.
fn grow(kernel: &Grow, value: &mut OnDevice<Rows>, host: &Rows, capacity: usize) -> Result<()> {
    // SAFETY: each thread has its own row.
    unsafe { kernel.launch(Launch::new(1, host.len() as u32), (value, capacity)) }
}

/// Blocks that could not be freed are reclaimed when the heap next has no owner.
fn assert_heap_recovers(t: &Scenario, kernel: &Grow) {
    if t.disarm() {
        let host = rows(1, 0);
        grow(kernel, &mut t.device.upload(&host).unwrap(), &host, 20).unwrap();
        assert_eq!(t.device.heap_live_bytes().unwrap(), 0);
    }
}

#[test]
fn kernels_compile_and_run_on_streams() {
    let host = rows(8, 9);
    let calls = [
        "compile",
        "load",
        "set_stack_limit",
        "Module::launch",
        "stream",
    ];
    let of_streams = [
        "Stream::wait",
        "Stream::record_event",
        "Stream::wait_event",
        "Event::wait",
    ];
    sweep(&[&calls[..], &of_streams].concat(), |t| {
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
            if t.check_with_drops(value.update(new))?.is_none() {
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
    let calls = ["reserve", "Reservation::map", "mapped_words", "free_bytes"];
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
        let results = t
            .check_with_drops(call())?
            .unwrap_or_else(|| call().unwrap());
        assert_eq!(results, ["", "-", "--"]);
        // No other value's end has taken this one's blocks along.
        assert_eq!(t.step(|| values[1].download())?, grown(&host));
        update(t, &mut values[1], &grown(&host), &other)?;
        t.discard(values);
        assert_heap_recovers(t, &kernel);
        Ok(())
    });
}

/// Finding the path of a failed check reads the device too.
#[test]
fn a_failed_check_is_never_lost() {
    let host = rows(4, 9);
    let source =
        "__global__ void run(nestra::Vec<nestra::Vec<unsigned>>* rows) { (*rows)[1][99] = 1; }";
    sweep(&["wait", "StagingBuffer::fetch"], |t| {
        let kernel = t.device.kernel::<(&mut Rows,)>(source, "run")?;
        let mut value = t.device.upload(&host)?;
        // SAFETY: the index is checked.
        unsafe { kernel.launch(Launch::new(1, 1), (&mut value,)) }?;
        t.arm();
        let first = t.device.synchronize().unwrap_err();
        if !t.disarm() {
            return Ok(());
        }
        let error = match first.kind() {
            ErrorKind::Kernel => first,
            _ => t.device.synchronize().unwrap_err(),
        };
        assert!(error.to_string().contains("index 99"), "{error}");
        assert_eq!(value.download().unwrap_err().kind(), ErrorKind::Poisoned);
        Ok(())
    });
}
