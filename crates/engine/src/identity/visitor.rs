//! What a front reports to while it walks a graph.

use std::ops::Range;

use super::discover::ObjectTable;
use super::{Graph, Region};
use crate::walk::MAX_DEPTH;
use nestra_backend::error::Error;

/// The most values of a run, or objects, that one job starts with.
pub(super) const JOB_VALUES: usize = 1024;

/// How many further values a job walks before it leaves the rest to other jobs.
const BUDGET: usize = 64 * JOB_VALUES;

/// What leaving a run to another job counts for. It bounds the jobs that one job makes.
const DEFERRAL_COST: usize = 64;

/// What some jobs have found, in walk order.
pub(super) struct Finds<E: Graph> {
    pub runs: Vec<(E::Run, Range<usize>)>,
    /// Objects that had no number when the job began. They may repeat.
    pub objects: Vec<(E::Key, usize)>,
    pub arrays: Vec<Region<E::Key>>,
    pub aliases: Vec<(usize, E::Key)>,
    pub error: Option<Error>,
}

impl<E: Graph> Default for Finds<E> {
    fn default() -> Self {
        Self {
            runs: Vec::new(),
            objects: Vec::new(),
            arrays: Vec::new(),
            aliases: Vec::new(),
            error: None,
        }
    }
}

impl<E: Graph> Finds<E> {
    pub fn append(&mut self, later: Self) {
        self.runs.extend(later.runs);
        self.objects.extend(later.objects);
        self.arrays.extend(later.arrays);
        self.aliases.extend(later.aliases);
    }

    pub fn defer(&mut self, run: &E::Run, len: usize) {
        let starts = (0..len).step_by(JOB_VALUES);
        (self.runs).extend(starts.map(|at| (run.clone(), at..len.min(at + JOB_VALUES))));
    }
}

/// Collects the pointers of one job of [`discover`](super::discover()).
pub struct GraphVisitor<'a, E: Graph> {
    known: &'a [ObjectTable<E::Key>],
    finds: &'a mut Finds<E>,
    depth: usize,
    budget: usize,
}

impl<'a, E: Graph> GraphVisitor<'a, E> {
    pub(super) fn new(known: &'a [ObjectTable<E::Key>], finds: &'a mut Finds<E>) -> Self {
        Self {
            known,
            finds,
            depth: 0,
            budget: BUDGET,
        }
    }

    /// Reports a pointer to a shared object.
    #[inline]
    pub fn object(&mut self, type_key: E::Key, address: usize) {
        let kin = self.known.iter().find(|kin| kin.type_key == type_key);
        if kin.is_none_or(|kin| kin.table.get(address).is_none()) {
            self.finds.objects.push((type_key, address));
        }
    }

    /// Reports an owned child of `len` values that can have pointers. Either `walk` reports those
    /// now, or the engine keeps `run` for later.
    #[inline]
    pub fn child(
        &mut self,
        len: usize,
        run: impl FnOnce() -> E::Run,
        walk: impl FnOnce(&mut Self),
    ) {
        if self.depth < MAX_DEPTH && len <= self.budget.min(JOB_VALUES) {
            self.budget -= len;
            self.depth += 1;
            walk(self);
            self.depth -= 1;
        } else if len > 0 {
            self.budget = self.budget.saturating_sub(DEFERRAL_COST);
            self.finds.defer(&run(), len);
        }
    }

    /// Reports owned memory that objects and aliases may lie in.
    #[inline]
    pub fn array(&mut self, region: Region<E::Key>) {
        self.finds.arrays.push(region);
    }

    /// Reports a pointer into, or one past, something else that is copied.
    #[inline]
    pub fn alias(&mut self, type_key: E::Key, address: usize) {
        self.finds.aliases.push((address, type_key));
    }

    /// Fails the discovery. The first error is kept.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.finds.error.get_or_insert(error);
    }
}
