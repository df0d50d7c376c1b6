//! The handle by which the engine knows a run of a C++ value.

use nestra_engine::identity::Objects;
use nestra_engine::walk::{self, Element};

use super::routes::ChildrenByShape;
use crate::abi::{Form, Shape};
use crate::manifest::{Manifest, Recorder};
use crate::shape::ShapeKey;
use crate::value::{Context, Row, Run};
use crate::walks::discover::HostGraph;

/// What the runs of one walk share.
pub struct Walk<'a, P> {
    pub cx: &'a Context,
    /// The shared objects. Without them, the first pointer to one ends the walk.
    pub objects: Option<&'a Objects<ShapeKey>>,
    pub pass: P,
    /// Whether the value comes from `allocate`. A download or an update then has real arrays in place
    /// of its scratch.
    is_allocated: bool,
    /// Receives the arrays that the walk meets, if the pass records them.
    pub recorder: Recorder<'a>,
    /// The arrays that the walk must meet, if its pass is guarded.
    pub expected: Option<&'a Manifest>,
    /// Receives what the size pass finds among the children of each run.
    pub children: ChildrenByShape,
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
            is_allocated: graph.root.values.is_scratch(),
            recorder: Recorder::default(),
            expected: None,
            children: ChildrenByShape::default(),
        }
    }

    pub fn task(&'a self, run: Run) -> Task<'a, P> {
        Task { run, walk: self }
    }

    #[cold]
    pub fn row_task(&'a self, row: Row, element: &'static Shape, is_writable: bool) -> Task<'a, P> {
        self.task(Run::by_type(row.values(element, is_writable)))
    }

    pub fn tasks(&'a self, runs: impl IntoIterator<Item = Run>) -> Vec<Task<'a, P>> {
        runs.into_iter().map(|run| self.task(run)).collect()
    }
}

/// What the rows of one field or one run have in common. The row loops refer to it, so that they
/// have one word to keep for the rare row that becomes a task.
pub struct RowType<'a, P> {
    pub walk: &'a Walk<'a, P>,
    pub element: &'static Shape,
    pub is_writable: bool,
}

impl<'a, P> RowType<'a, P> {
    #[cold]
    pub fn task(&self, row: Row) -> Task<'a, P> {
        self.walk.row_task(row, self.element, self.is_writable)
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

    fn zeros(&self) -> [bool; 2] {
        let (is_scratch, form) = (self.run.values.is_scratch(), self.run.values.shape().form);
        [
            is_scratch && !self.run.values.has_fields(),
            is_scratch && form == Form::PlainRow,
        ]
    }

    fn has_only_scratch(&self) -> bool {
        self.zeros()[1] && !self.walk.is_allocated
    }
}
