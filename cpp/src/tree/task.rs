//! The handle by which the engine knows a run of a C++ value.

use nestra_engine::identity::Objects;
use nestra_engine::walk::{self, Element};

use crate::abi::Shape;
use crate::manifest::Recorder;
use crate::shape::ShapeKey;
use crate::value::{Context, Row, Run};
use crate::walks::discover::HostGraph;

/// What the runs of one walk share.
pub struct Walk<'a, P> {
    pub cx: &'a Context,
    /// The shared objects. Without them, the first pointer to one ends the walk.
    pub objects: Option<&'a Objects<ShapeKey>>,
    pub pass: P,
    /// Gets the arrays, if the pass records them.
    pub recorder: Recorder,
}

/// A run of one walk.
pub struct Task<'a, P> {
    pub run: Run,
    pub walk: &'a Walk<'a, P>,
}

impl<'a, P> Walk<'a, P> {
    pub fn new(graph: &'a HostGraph<'a>, pass: P) -> Self {
        Self {
            cx: graph.cx,
            objects: graph.objects(),
            pass,
            recorder: Recorder::default(),
        }
    }

    pub fn task(&'a self, run: Run) -> Task<'a, P> {
        Task { run, walk: self }
    }

    pub fn tasks(&'a self, runs: impl IntoIterator<Item = Run>) -> Vec<Task<'a, P>> {
        runs.into_iter().map(|run| self.task(run)).collect()
    }
}

/// What the rows of one field or one run have in common. The row loops refer to it, so that they have
/// one word to keep for the rare row that becomes a task.
pub struct RowType<'a, P> {
    pub walk: &'a Walk<'a, P>,
    pub element: &'static Shape,
    pub is_writable: bool,
}

impl<'a, P> RowType<'a, P> {
    #[cold]
    pub fn task(&self, row: Row) -> Task<'a, P> {
        (self.walk).task(Run::by_type(row.values(self.element, self.is_writable)))
    }
}

impl<P> Clone for Task<'_, P> {
    fn clone(&self) -> Self {
        self.walk.task(self.run.clone())
    }
}

impl<P: Sync> walk::Run for Task<'_, P> {
    fn element(&self) -> Element {
        self.run.values.element()
    }

    fn count(&self) -> usize {
        self.run.values.count()
    }
}
