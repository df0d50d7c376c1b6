//! What nestra says when a kernel is wrong, on whichever device the tests run.

mod blame;
mod checks;
mod facts;
mod gallery;
mod inspecting;
mod threads;

use nestra::{Launch, Nested, Source};

use crate::support::launched;

#[derive(Nested, Clone, Debug, PartialEq)]
struct Table {
    name: String,
    rows: Vec<Vec<f32>>,
    best: Option<f32>,
}

/// Its row `i` has `2 * i + 1` numbers, except that the first is empty.
fn table() -> Table {
    let row = |i: usize| vec![1.0; if i == 0 { 0 } else { 2 * i + 1 }];
    Table {
        name: "tubes".into(),
        rows: (0..5).map(row).collect(),
        best: None,
    }
}

#[derive(Nested, Default)]
struct Node {
    value: u32,
    next: Option<Box<Node>>,
}

fn list(len: u32) -> Node {
    (1..len).fold(Node::default(), |next, value| Node {
        value,
        next: Some(Box::new(next)),
    })
}

/// What becomes of `value` when `launch` runs the kernel `run` of `source` on it.
#[track_caller]
fn outcome<T: Nested>(value: &T, launch: Launch, source: impl Into<Source>) -> nestra::Result<T> {
    launched(value, launch, source).download()
}
