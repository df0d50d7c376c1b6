//! The walk itself: the trait through which it finds pointers, the checks of each pointer, the work
//! list, the threads and the path.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use nestra_backend::lock;
use nestra_schema::{Path, Step, TypeIx};

use super::visited::VisitedObjects;
use super::{Container, Edge, EdgeKind, FoundRun, Interest, Order, Stop, Strided, Visitor};
use crate::mirror::{ByteSet, HostMirror};
use crate::threads::run_jobs;

/// How many pointers deep a walk recurses before it leaves the rest to the work list.
const MAX_DEPTH: usize = 16;
/// A longer run is shared among threads, in pieces of this length.
const JOB_VALUES: usize = 4096;
/// A longer work list is shared among threads, in pieces of half this length.
const JOB_RUNS: usize = 128;

/// The type of a value, as far as a walk over its device bytes needs it.
pub trait Edges: Sync + Sized {
    /// The type of a run that waits in the work list.
    type Ty: Send;

    /// Whether several pointers may lead to the same bytes, as they may in C++. Otherwise bytes
    /// with a second owner are invalid.
    const MAY_OVERLAP: bool;

    /// [Reserves](EdgeSink::reserve) the bytes of the roots, and reports their pointers to `out`.
    fn roots<V: Visitor>(&self, out: &mut EdgeSink<'_, Self, V>) -> Result<(), Stop>;

    /// Reports the pointers of `values`, which were given to [`EdgeSink::walk_later`].
    fn edges<V: Visitor>(
        &self,
        ty: &Self::Ty,
        values: Strided,
        out: &mut EdgeSink<'_, Self, V>,
    ) -> Result<(), Stop>;
}

/// What a walk has found.
pub(super) struct Traversed<N> {
    /// The notes of all threads, even if the walk ended early.
    pub notes: Vec<N>,
    pub visited: VisitedObjects,
    pub outcome: Result<(), Stop>,
}

/// Walks all that the roots of `edges` lead to in `mirror`, on up to `threads` threads.
pub(super) fn traverse<E: Edges, V: Visitor>(
    mirror: &HostMirror,
    edges: &E,
    visitor: &V,
    threads: usize,
) -> Traversed<V::Notes> {
    let walk = Walk {
        mirror,
        edges,
        visitor,
        threads: if V::ORDER == Order::Any { threads } else { 1 },
        marked: mirror.byte_set(),
        visited: VisitedObjects::default(),
        notes: Mutex::default(),
    };
    let outcome = run_jobs(walk.threads, vec![None], |(): &mut (), waiting, more| {
        let mut sink = EdgeSink::new(&walk);
        match waiting {
            Some(waiting) => sink.waiting = waiting,
            None => edges.roots(&mut sink)?,
        }
        sink.drain(more)
    });
    match outcome {
        Err(Stop::Overlap) if walk.threads > 1 => traverse(mirror, edges, visitor, 1),
        outcome => Traversed {
            notes: std::mem::take(&mut lock(&walk.notes)),
            visited: walk.visited,
            outcome: outcome.map(drop),
        },
    }
}

/// What the threads of a walk share.
struct Walk<'a, E, V: Visitor> {
    mirror: &'a HostMirror,
    edges: &'a E,
    visitor: &'a V,
    threads: usize,
    /// The bytes that have an owner. Where values may overlap and one thread walks, it is instead
    /// the first byte of each pointer that has been followed.
    marked: ByteSet,
    visited: VisitedObjects,
    notes: Mutex<Vec<V::Notes>>,
}

/// A run in the work list.
struct Waiting<Ty> {
    ty: Ty,
    values: Strided,
    path: Path,
    tag: usize,
}

/// Where a pointer leads.
pub struct Target {
    /// The offsets of the values in the mirror.
    pub offsets: Range<usize>,
    /// Whether this pointer is the one through which they must be walked.
    pub is_new: bool,
}

/// What an implementation of [`Edges`] reports to. Each thread has its own.
pub struct EdgeSink<'a, E: Edges, V: Visitor> {
    walk: &'a Walk<'a, E, V>,
    notes: V::Notes,
    waiting: VecDeque<Waiting<E::Ty>>,
    depth: usize,
    /// If the walk keeps paths, the current one is `path` followed by `steps`.
    path: Path,
    steps: Vec<Step>,
    /// How many of `steps` lead to the current value of the innermost run.
    run_steps: usize,
    /// What the visitor gave for that run.
    tag: usize,
}

impl<'a, E: Edges, V: Visitor> EdgeSink<'a, E, V> {
    const KEEPS_PATHS: bool = !matches!(V::ORDER, Order::Any);

    fn new(walk: &'a Walk<'a, E, V>) -> Self {
        Self {
            walk,
            notes: V::Notes::default(),
            waiting: VecDeque::new(),
            depth: 0,
            path: Path::default(),
            steps: Vec::new(),
            run_steps: 0,
            tag: 0,
        }
    }

    /// The bytes that are walked.
    #[inline]
    pub fn mirror(&self) -> &'a HostMirror {
        self.walk.mirror
    }

    /// Whether the walk is one in which values with pointers can overlap. Several threads give up when
    /// they meet such values, and leave the walk to one.
    #[inline]
    pub fn allows_overlap(&self) -> bool {
        E::MAY_OVERLAP && self.walk.threads <= 1
    }

    /// Keeps owning pointers from leading to the bytes of a root.
    pub fn reserve(&self, offsets: Range<usize>) {
        if !self.allows_overlap() {
            self.walk.marked.insert(offsets);
        }
    }

    /// Checks a pointer, and tells where it leads. If the target is new and has children, the
    /// caller goes on to walk it: `at_once`, or else later.
    ///
    /// Where values may overlap, the caller may write to the bytes that it walks, and may read what
    /// a child that was walked at once has written. No other thread is then in those bytes.
    #[inline]
    pub fn edge(&mut self, edge: Edge, at_once: bool) -> Result<Target, Stop> {
        let Walk { mirror, marked, .. } = self.walk;
        if edge.kind == EdgeKind::Owned || E::MAY_OVERLAP {
            self.walk.visitor.pointer(&mut self.notes, edge.address);
            (self.walk.visitor).target(edge.count.saturating_mul(edge.element.size))?;
        }
        let (address, count, element) = (edge.address, edge.count, edge.element);
        let (offsets, is_new) = match edge.kind {
            _ if count == 0 => (0..0, false),
            _ if E::MAY_OVERLAP => {
                let offsets = mirror.resolve(address, count, element, false)?;
                let is_new = element.has_children && self.overlapping(edge, &offsets, at_once)?;
                (offsets, is_new)
            }
            EdgeKind::Shared(key) => {
                let offsets = mirror.resolve(address, count, element, false)?;
                let is_new = self.walk.visited.visit(mirror, key, offsets.start);
                (offsets, is_new)
            }
            EdgeKind::Owned if element.has_children || V::INTEREST == Interest::Validity => {
                (mirror.mark_owned(marked, address, count, element)?, true)
            }
            // These values may be many, and cannot make the walk long, so one byte stands for all.
            EdgeKind::Owned => {
                let offsets = mirror.resolve(address, count, element, true)?;
                let is_new = marked.insert(offsets.start..offsets.start + 1);
                (offsets, is_new)
            }
        };
        Ok(Target { offsets, is_new })
    }

    /// Whether the values at `offsets`, which have children and may overlap others, are to be
    /// walked.
    ///
    /// Many threads walk only while no such values overlap, so that each has its bytes to itself.
    /// The exception is a further pointer to a shared object that nobody waits for. One thread
    /// follows each pointer once, and so walks the same bytes again for each description of them.
    fn overlapping(&self, edge: Edge, offsets: &Range<usize>, at_once: bool) -> Result<bool, Stop> {
        let Walk {
            mirror,
            marked,
            visited,
            ..
        } = self.walk;
        let is_known = |key| !visited.visit(mirror, key, offsets.start);
        if matches!(edge.kind, EdgeKind::Shared(key) if is_known(key)) && !at_once {
            Ok(false)
        } else if self.walk.threads <= 1 {
            Ok(marked.insert(edge.slot..edge.slot + 1))
        } else {
            let is_alone = marked.insert(offsets.clone());
            is_alone.then_some(true).ok_or(Stop::Overlap)
        }
    }

    /// Shows the visitor the container at `offset`. `data` is the address of a list's elements.
    #[inline]
    pub fn container(&self, container: Container, offset: usize, data: u64) -> Result<(), Stop> {
        match self.walk.visitor.container(container, offset, data) {
            true => Err(Stop::Found(self.path())),
            false => Ok(()),
        }
    }

    /// Has `walk` report the pointers of the values with these `indices` now. A long run is cut
    /// into pieces for several threads.
    #[inline]
    pub fn walk_now(
        &mut self,
        indices: Range<usize>,
        walk: impl Fn(Range<usize>, &mut Self) -> Result<(), Stop> + Sync,
    ) -> Result<(), Stop> {
        if indices.len() > JOB_VALUES && self.walk.threads > 1 {
            return self.walk_in_parallel(indices, &walk);
        }
        self.depth += 1;
        let outcome = walk(indices, self);
        self.depth -= 1;
        outcome
    }

    #[cold]
    fn walk_in_parallel(
        &mut self,
        indices: Range<usize>,
        walk: &(impl Fn(Range<usize>, &mut Self) -> Result<(), Stop> + Sync),
    ) -> Result<(), Stop> {
        let (shared, depth) = (self.walk, self.depth + 1);
        let starts = indices.clone().step_by(JOB_VALUES).collect();
        let left = run_jobs(
            shared.threads,
            starts,
            |left: &mut Vec<_>, start: usize, _| {
                let mut sink = Self::new(shared);
                sink.depth = depth;
                walk(start..indices.end.min(start + JOB_VALUES), &mut sink)?;
                left.extend(sink.waiting.drain(..));
                Ok::<_, Stop>(())
            },
        )?;
        self.waiting.extend(left.into_iter().flatten());
        Ok(())
    }

    /// Puts `values` in the work list, for [`Edges::edges`].
    #[inline]
    pub fn walk_later(&mut self, ty: E::Ty, values: Strided) {
        self.waiting.push_back(Waiting {
            ty,
            values,
            path: self.path(),
            tag: self.tag,
        });
    }

    /// Walks what is in the work list. If that grows long, it becomes `more` jobs instead.
    fn drain(&mut self, more: &mut Vec<Option<VecDeque<Waiting<E::Ty>>>>) -> Result<(), Stop> {
        while self.walk.threads <= 1 || self.waiting.len() <= JOB_RUNS {
            let next = match V::ORDER {
                Order::BreadthFirst => self.waiting.pop_front(),
                Order::Any | Order::DepthFirst => self.waiting.pop_back(),
            };
            let Some(run) = next else { return Ok(()) };
            (self.path, self.tag) = (run.path, run.tag);
            self.walk.edges.edges(&run.ty, run.values, self)?;
        }
        while !self.waiting.is_empty() {
            let count = self.waiting.len().min(JOB_RUNS / 2);
            more.push(Some(self.waiting.drain(..count).collect()));
        }
        Ok(())
    }

    fn path(&self) -> Path {
        match Self::KEEPS_PATHS {
            true => self.path.clone().then(self.steps.iter().cloned()),
            false => Path::default(),
        }
    }
}

/// What only the walk by a schema needs. A `describe` knows its own path.
impl<E: Edges, V: Visitor> EdgeSink<'_, E, V> {
    pub(super) fn set_root(&mut self, path: impl FnOnce() -> Path) {
        if Self::KEEPS_PATHS {
            self.path = path();
        }
    }

    #[inline]
    pub(super) fn focus(&self) -> Option<usize> {
        self.walk.visitor.focus()
    }

    #[inline]
    pub(super) fn origin(&mut self, tag: u64) {
        self.walk.visitor.origin(&mut self.notes, tag);
    }

    /// Whether a run that is found now must go in the work list.
    #[inline]
    pub(super) fn must_wait(&self) -> bool {
        V::ORDER == Order::BreadthFirst || self.depth >= MAX_DEPTH
    }

    /// Runs `body` with some more steps on the path, which `push` adds if the walk keeps paths.
    #[inline(always)]
    pub(super) fn within<R>(
        &mut self,
        push: impl FnOnce(&mut Vec<Step>),
        body: impl FnOnce(&mut Self) -> R,
    ) -> R {
        if !Self::KEEPS_PATHS {
            return body(self);
        }
        let before = (self.steps.len(), self.run_steps, self.tag);
        push(&mut self.steps);
        let result = body(self);
        self.steps.truncate(before.0);
        (self.run_steps, self.tag) = (before.1, before.2);
        result
    }

    /// Notes that the path has come to a value of a run. It holds until [`within`](Self::within)
    /// ends.
    #[inline(always)]
    pub(super) fn begin_value(&mut self) {
        if Self::KEEPS_PATHS {
            self.run_steps = self.steps.len();
        }
    }

    /// Shows the visitor a run, to whose first value `push` adds the steps. The visitor's tag holds
    /// until [`within`](Self::within) ends.
    #[inline(always)]
    pub(super) fn show_run(
        &mut self,
        ty: Option<TypeIx>,
        values: &Strided,
        push: impl FnOnce(&mut Vec<Step>),
    ) {
        if V::SEES_EVERY_RUN {
            let before = self.steps.len();
            push(&mut self.steps);
            let run = FoundRun {
                parent_tag: self.tag,
                steps: &self.steps[self.run_steps..],
                is_single: self.steps.len() == before,
                ty,
                values,
            };
            self.tag = self.walk.visitor.run(&mut self.notes, &run);
            self.steps.truncate(before);
        }
    }

    /// Decides what becomes of the `outcome` of one value. Invalid bytes get their path, or are
    /// passed over if the visitor does not ask for validity.
    #[inline(always)]
    pub(super) fn conclude(&self, outcome: Result<(), Stop>) -> Result<(), Stop> {
        match outcome {
            Err(Stop::Invalid(_)) if V::INTEREST != Interest::Validity => Ok(()),
            Err(Stop::Invalid(error)) if Self::KEEPS_PATHS && error.path().is_none() => {
                Err(Stop::Invalid(error.at(self.path())))
            }
            outcome => outcome,
        }
    }
}

impl<E: Edges, V: Visitor> Drop for EdgeSink<'_, E, V> {
    fn drop(&mut self) {
        if size_of::<V::Notes>() > 0 {
            lock(&self.walk.notes).push(std::mem::take(&mut self.notes));
        }
    }
}
