//! Finds the objects of a graph, breadth first and without recursion on its depth.
//!
//! Threads walk a round of jobs while the tables stand still. One thread then numbers what they
//! found, in the order of the jobs, which is why the numbers do not depend on timing.

use std::ops::Range;

use super::table::{MAX_OBJECTS, Table};
use super::visitor::{Finds, JOB_VALUES};
use super::{Graph, GraphVisitor, Objects, Region, TypeKey};
use crate::threads;
use nestra_backend::error;
use nestra_backend::error::Result;

/// The most runs in a round. The newest go first, so that a walk that never ends gets deep soon
/// and its front can notice.
const ROUND_RUNS: usize = 128;

/// The objects of one class.
pub(super) struct ObjectTable<C> {
    pub type_key: C,
    pub table: Table,
    /// The objects with lower numbers have a job, or need none.
    walked: usize,
    /// How many of the arrays have been searched for elements of this class.
    arrays_seen: usize,
}

enum Job<R> {
    Values(R, Range<usize>),
    /// An index into the kins, and some numbers.
    Objects(usize, Range<usize>),
}

/// Finds all objects and aliases that the `len` values of `root` lead to. With one thread, only
/// the calling thread walks.
pub fn discover<E: Graph>(
    explorer: &E,
    root: &E::Run,
    len: usize,
    threads: usize,
) -> Result<Objects<E::Key>> {
    let (mut kins, mut finds, mut jobs) = (Vec::new(), Finds::<E>::default(), Vec::new());
    finds.defer(root, len);
    loop {
        // Owned runs go first: their elements are walked where they are, and not again as objects.
        if finds.runs.is_empty() {
            number(&mut kins, &mut finds, &mut jobs)?;
        } else {
            let newest = finds
                .runs
                .drain(finds.runs.len().saturating_sub(ROUND_RUNS)..);
            jobs.extend(newest.map(|(run, range)| Job::Values(run, range)));
        }
        if jobs.is_empty() {
            return Objects::new(kins, &finds.arrays, finds.aliases, threads);
        }
        round(explorer, &kins, &jobs, &mut finds, threads)?;
        jobs.clear();
    }
}

/// Numbers the objects that were found, and makes jobs of the new ones.
fn number<E: Graph>(
    kins: &mut Vec<ObjectTable<E::Key>>,
    finds: &mut Finds<E>,
    jobs: &mut Vec<Job<E::Run>>,
) -> Result<()> {
    let mut room = true;
    for kin in kins.iter_mut() {
        room &= kin.add_elements(&finds.arrays);
    }
    for (type_key, address) in finds.objects.drain(..) {
        let index = kins.iter().position(|kin| kin.type_key == type_key);
        let index = index.unwrap_or_else(|| {
            let mut kin = ObjectTable {
                type_key,
                table: Table::new(type_key.size()),
                walked: 0,
                arrays_seen: 0,
            };
            room &= kin.add_elements(&finds.arrays);
            kins.push(kin);
            kins.len() - 1
        });
        room &= kins[index].table.add(address);
    }
    if !room {
        return Err(error!(
            InvalidArgument,
            "the value has more than {MAX_OBJECTS} shared objects of one type"
        ));
    }
    for (index, kin) in kins.iter_mut().enumerate() {
        let end = kin.table.addresses.len();
        while kin.walked < end {
            let numbers = kin.walked..end.min(kin.walked + JOB_VALUES);
            kin.walked = numbers.end;
            jobs.push(Job::Objects(index, numbers));
        }
    }
    Ok(())
}

impl<C: TypeKey> ObjectTable<C> {
    /// Numbers the elements of new arrays as objects that have been walked.
    fn add_elements(&mut self, arrays: &[Region<C>]) -> bool {
        let new = &arrays[std::mem::replace(&mut self.arrays_seen, arrays.len())..];
        let mut room = true;
        for array in new.iter().filter(|array| array.type_key == self.type_key) {
            let mut elements = array.bytes.clone().step_by(self.type_key.size());
            room &= elements.all(|address| self.table.add(address));
        }
        self.walked = self.table.addresses.len();
        room
    }
}

fn round<E: Graph>(
    explorer: &E,
    kins: &[ObjectTable<E::Key>],
    jobs: &[Job<E::Run>],
    finds: &mut Finds<E>,
    threads: usize,
) -> Result<()> {
    let work = |job: &Job<E::Run>, finds: &mut Finds<E>| {
        let cx = &mut GraphVisitor::new(kins, finds);
        match job {
            Job::Values(run, range) => explorer.values(run, range.clone(), cx),
            Job::Objects(index, numbers) => {
                let kin = &kins[*index];
                let addresses = &kin.table.addresses[numbers.clone()];
                explorer.objects(kin.type_key, numbers.start, addresses, cx);
            }
        }
        finds.error.take().map_or(Ok(()), Err)
    };
    if threads <= 1 || jobs.len() < 4 {
        return jobs.iter().try_for_each(|job| work(job, finds));
    }
    let indices = (0..jobs.len()).rev().collect();
    let notes = threads::run_jobs(threads, indices, |notes: &mut Vec<_>, index: usize, _| {
        let mut found = Finds::default();
        work(&jobs[index], &mut found).map(|()| notes.push((index, found)))
    })?;
    let mut all: Vec<_> = notes.into_iter().flatten().collect();
    all.sort_unstable_by_key(|(index, _)| *index);
    all.into_iter().for_each(|(_, found)| finds.append(found));
    Ok(())
}
