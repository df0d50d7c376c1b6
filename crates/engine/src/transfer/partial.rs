//! Transfers in which only some parts of a plan cross PCIe.
//!
//! A download that must check a value before it writes can fetch the parts with pointers first, and
//! stream the others afterwards. An upload can have the device make its zeros.

use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;

use nestra_backend::error::Result;
use nestra_backend::lock;

use super::placed::{Addresses, PlacedPlan};
use super::ring::{Direction, Ring};
use crate::plan::{Chunk, Plan, RowEnds};
use crate::threads;
use crate::walk::{Source, columns};

/// Where a walk finds the elements of a run, or its out-of-line data.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// The bytes come from the device, and the walk sees them in a staging buffer.
    Streamed,
    /// The bytes come from the device into the host copy, and the walk sees them there.
    Stored,
    /// The bytes are in the host copy already.
    Kept,
    /// The walk gets bytes that mean nothing, and [`Pack::is_backed`](crate::walk::Pack::is_backed)
    /// is false. A run whose elements are absent is not walked.
    Absent,
}

/// The two parts of a chunk, each empty if it is not in that place.
type Parts<'a> = [&'a mut [u8]; 2];

impl PlacedPlan<'_> {
    /// For each run, the size of its elements and that of its out-of-line data.
    pub fn sizes(&self) -> Vec<[usize; 2]> {
        let mut sizes = Vec::from_iter(self.plan.extents.iter().map(|run| [run.bytes(), 0]));
        for chunk in &self.plan.chunks {
            sizes[chunk.run][1] += chunk.out_of_line.len();
        }
        sizes
    }

    /// Walks `runs` as an upload would, but hands them the device's bytes. Each run has two
    /// `routes`, for its elements and its out-of-line data. `copy` has the size of the plan.
    pub fn receive_parts<S: Source>(
        &self,
        runs: &[S],
        routes: &[[Route; 2]],
        copy: &mut [u8],
    ) -> Result<()> {
        let crosses = |route: Route| matches!(route, Route::Streamed | Route::Stored);
        if matches!(self.addresses, Addresses::Separate(..))
            && routes.concat().into_iter().any(crosses)
        {
            self.read(copy)?;
        }
        let in_copy = Vec::from_iter(self.parts_of(copy).map(Mutex::new));
        let work = |index: usize, staged: Parts<'_>| {
            let (chunk, in_copy) = (&self.plan.chunks[index], take(&mut *lock(&in_copy[index])));
            let (routes, mut parts): (_, Parts<'_>) = (routes[chunk.run], in_copy);
            for ((part, staged), route) in parts.iter_mut().zip(staged).zip(routes) {
                match route {
                    _ if staged.is_empty() => {}
                    Route::Stored => part.copy_from_slice(staged),
                    Route::Streamed => *part = staged,
                    Route::Kept | Route::Absent => {}
                }
            }
            self.pack_parts(chunk, runs, parts, routes.map(|it| it != Route::Absent))
        };
        let compact = match self.addresses {
            Addresses::Contiguous(_) => self.plan.without(|run| routes[run].map(|it| !crosses(it))),
            Addresses::Separate(..) => Plan::default(),
        };
        let is_walked = |run: usize| routes[run][0] != Route::Absent;
        self.run_partial(Direction::Down, &compact, runs, is_walked, work)
    }

    /// Packs `runs` into the device memory, and waits until they are there. If many of their bytes
    /// are [zeros](crate::walk::Run::zeros), the device makes those. Otherwise the headers that
    /// `ends` encodes are left to the caller.
    pub(crate) fn send<S: Source>(&self, runs: &[S], ends: Option<&RowEnds>) -> Result<()> {
        let (Addresses::Contiguous(base), true) = (self.addresses, self.plan.has_many_zeros(runs))
        else {
            return self.send_whole(runs, ends);
        };
        let backend = &self.transfers.backend;
        let zeros = Vec::from_iter(runs.iter().map(S::zeros));
        let compact = self.plan.without(|run| zeros[run]);
        for gap in &compact.gaps {
            backend.zero(base + gap.offsets.start as u64, gap.offsets.len())?;
        }
        let work = |index: usize, mut parts: Parts<'_>| {
            let chunk = &self.plan.chunks[index];
            let zeros = zeros[chunk.run];
            (parts.iter_mut().zip(zeros).filter(|it| it.1)).for_each(|(part, _)| part.fill(0));
            self.pack_parts(chunk, runs, parts, zeros.map(|it| !it))
        };
        let sent = self.run_partial(
            Direction::Up(None),
            &compact,
            runs,
            |run| !zeros[run][0],
            work,
        );
        sent.and(backend.main_stream().wait())
    }

    /// Moves the `compact` plan, and calls `work` with the index of each chunk and its parts in the
    /// staging buffer. That includes the chunks that have none there, if their run `is_walked`.
    fn run_partial<S: Source>(
        &self,
        direction: Direction<'_>,
        compact: &Plan,
        runs: &[S],
        is_walked: impl Fn(usize) -> bool,
        work: impl Fn(usize, Parts<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let moved = compact.chunks.iter().flat_map(|it| it.values.clone());
        if let (Addresses::Contiguous(base), false) = (self.addresses, compact.chunks.is_empty()) {
            let ring = Ring::new(self.transfers, direction, base, compact)?.walking(&runs[0]);
            let ring = ring.standing_for(moved.clone().count());
            ring.run(|joined, elements, rest| {
                let from = |start, part: Range<usize>| part.start - start..part.end - start;
                joined.values.clone().try_for_each(|index| {
                    let [first, second] = compact.compact_parts(&self.plan.chunks[index]);
                    let elements = &mut elements[from(joined.elements.start, first)];
                    let rest = &mut rest[from(joined.out_of_line.start, second)];
                    work(index, [elements, rest])
                })
            })?;
        }
        let mut moved = moved.peekable();
        let others = (self.plan.chunks.iter().enumerate())
            .filter(|(index, chunk)| moved.next_if_eq(index).is_none() && is_walked(chunk.run));
        let jobs = others.map(|(index, _)| index).collect();
        let work = |_: &mut (), index, _: &mut _| work(index, Parts::default());
        threads::run_jobs(self.threads(runs), jobs, work).map(drop)
    }

    /// Packs a chunk, of whose `parts` only those are used that are `backed`.
    fn pack_parts<S: Source>(
        &self,
        chunk: &Chunk,
        runs: &[S],
        [elements, out_of_line]: Parts<'_>,
        backed: [bool; 2],
    ) -> Result<()> {
        match backed {
            [false, _] => Ok(()),
            [true, true] => self.pack_chunk(chunk, runs, [elements, out_of_line], true),
            [true, false] => columns::with_scratch(chunk.out_of_line.len(), |scratch| {
                self.pack_chunk(chunk, runs, [elements, scratch], false)
            }),
        }
    }

    /// Cuts `copy` into the parts of each chunk.
    fn parts_of<'c>(&self, copy: &'c mut [u8]) -> impl Iterator<Item = Parts<'c>> {
        let (elements, out_of_line) = copy.split_at_mut(self.plan.elements_end);
        let mut regions = [(0, elements), (self.plan.elements_end, out_of_line)];
        self.plan.chunks.iter().map(move |chunk| {
            [0, 1].map(|part| {
                let ((at, rest), offsets) = (&mut regions[part], chunk.parts()[part]);
                let bytes;
                (bytes, *rest) = take(rest)[offsets.start - *at..].split_at_mut(offsets.len());
                *at = offsets.end;
                bytes
            })
        })
    }
}
