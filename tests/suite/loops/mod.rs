//! The loops over ragged rows, on rows of many shapes and in launches of many shapes.

mod elements;
mod layouts;
mod reductions;
mod rows;
mod views;

use nestra::{Launch, Nested, OnDevice, Source};

use crate::support::{device, is_fast};

type Rows = Vec<Vec<u32>>;

fn source() -> Source {
    Source::named("kernels.cu", include_str!("kernels.cu"))
}

/// Compiles a kernel of `kernels.cu`, and gives what launches it.
fn kernel<T: Nested>(name: &str) -> impl Fn(Launch, &mut OnDevice<T>) + use<T> {
    let kernel = device()
        .kernel::<(&mut T,)>(source(), &format!("{name}<Plain>"))
        .unwrap();
    // SAFETY: the kernels stay inside their argument, and each element has one writer.
    move |launch, value| unsafe { kernel.launch(launch, (value,)) }.unwrap()
}

/// Rows of these lengths, in which every number differs from its neighbours.
fn rows_of(lengths: impl IntoIterator<Item = usize>) -> Rows {
    let row = |(i, length)| (0..length).map(|j| (i * 31 + j) as u32).collect();
    lengths.into_iter().enumerate().map(row).collect()
}

/// Short rows, and `long` elements in each of two neighbours and in the last.
fn skewed(count: usize, long: usize) -> Rows {
    let is_long = |i| [count / 3, count / 3 + 1, count - 1].contains(&i);
    rows_of((0..count).map(|i| if is_long(i) { long } else { i * 7919 % 5 }))
}

/// Each length at which a loop changes its method, and each depth of the index.
fn shapes() -> Vec<Rows> {
    let edges = [1, 8, 32, 64, 128, 256, 8192].map(|edge| [edge - 1, edge, edge + 1]);
    let mut all = vec![
        vec![],
        vec![vec![]; 300],
        rows_of([20_000]),
        rows_of(edges.concat()),
        rows_of((0..256).map(|i| i % 40)),
        rows_of((0..257).map(|i| i % 40)),
        rows_of([300; 70]),
        skewed(1500, 9000),
        rows_of((0..33_000).map(|i| usize::from(i % 97 == 0) * (i % 50))),
    ];
    if is_fast() {
        all.push(skewed(1_100_000, 3_000_000));
    }
    all
}

/// Launches whose blocks are whole warps.
fn launches() -> Vec<Launch> {
    let mut all = vec![
        Launch::new(1, 32),
        Launch::new(7, 96),
        Launch::new([2, 1, 2], [4, 8, 2]),
        Launch::new(2, 1024),
    ];
    if is_fast() {
        all.extend([Launch::threads(1 << 22), Launch::new(100_000, 32)]);
    }
    all
}

/// What `mark` in `kernels.cu` makes of each element.
fn marked(rows: &Rows) -> Rows {
    let mark = |i: usize, j: usize, x: u32| x.wrapping_add((1 + 1000 * i + j) as u32);
    let row = |(i, row): (usize, &Vec<u32>)| (0..row.len()).map(|j| mark(i, j, row[j])).collect();
    rows.iter().enumerate().map(row).collect()
}

/// Checks that the kernel `name` marks each element once, for all shapes in each of `launches`.
#[track_caller]
fn assert_marks_all(name: &str, launches: &[Launch]) {
    let run = kernel(name);
    for (number, rows) in shapes().iter().enumerate() {
        for &launch in launches {
            let mut uploaded = device().upload(rows).unwrap();
            run(launch, &mut uploaded);
            let right = uploaded.download().unwrap() == marked(rows);
            assert!(right, "shape {number} in {launch:?}");
        }
    }
}
