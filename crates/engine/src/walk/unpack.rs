//! The walk of a download: finds the bytes behind each pointer, trusting none of them.
//!
//! No device byte is handed out twice, which rules out aliases and cycles and bounds the host
//! memory that a download can take. On the planned route the tail's cursor only moves forward and
//! far children must be the plan's own; on the free route every child claims its bytes.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::memory::prefetch_staging;
use super::{CHUNK_BYTES, Element, Extent, MAX_DEPTH, Sink};
use crate::mirror::{ByteSet, HostMirror};
use nestra_backend::lock;
use nestra_schema::ValidationError;

/// Work that needs its far children complete. It is dropped unrun if the walk fails.
pub type Finisher = Box<dyn FnOnce() -> Result<(), ValidationError> + Send>;

/// The finishers of a download. They own memory that other threads may be filling, so they are
/// kept here from the start.
#[derive(Default)]
pub(crate) struct Finishers(Mutex<Vec<((usize, usize), Finisher)>>);

impl Finishers {
    /// Runs each after those that lie inside what it finishes.
    pub fn run(self) -> Result<(), ValidationError> {
        let mut all = std::mem::take(&mut *lock(&self.0));
        all.sort_by_key(|(order, _)| std::cmp::Reverse(*order));
        all.into_iter().try_for_each(|(_, finisher)| finisher())
    }
}

/// Where the bytes of a child are.
pub enum Found<'a> {
    /// At hand. Branch values are read inside [`Unpack::descend`].
    Here(&'a [u8]),
    /// Read later: give the host run its length and pass it to [`Unpack::defer`].
    Later(Ticket<'a>),
    /// Nowhere; the download has failed.
    Invalid,
}

/// Stands for a child that the engine reads later.
pub struct Ticket<'a>(Deferred<'a>);

enum Deferred<'a> {
    Planned(usize),
    Free(&'a [u8]),
}

/// How children outside the tail are found.
pub(crate) enum Route<'a, K> {
    /// The value still has the upload's layout, and streams in block by block.
    Planned {
        base: u64,
        extents: &'a [Extent],
        sinks: &'a [OnceLock<K>],
        far: Range<usize>,
    },
    /// Pointers may lead anywhere in a host copy of the whole value.
    Free {
        mirror: &'a HostMirror,
        owned: &'a ByteSet,
        walked: usize,
        jobs: &'a mut Vec<(K, usize)>,
    },
}

/// Resolves the pointers of one block.
pub struct Unpack<'a, K> {
    pub(super) tail: &'a [u8],
    pub(super) address: u64,
    pub(super) cursor: usize,
    depth: usize,
    deep: Vec<(K, &'a [u8])>,
    route: Route<'a, K>,
    finishers: &'a Finishers,
    /// Greater than that of the walk that deferred this one.
    rank: usize,
    postponed: usize,
    fault: Option<ValidationError>,
}

impl<'a, K: Sink> Unpack<'a, K> {
    /// Prepares to read a block whose `tail` came from `address`.
    pub(crate) fn new(
        tail: &'a [u8],
        address: u64,
        route: Route<'a, K>,
        finishers: &'a Finishers,
        rank: usize,
    ) -> Self {
        Self {
            tail,
            address,
            cursor: 0,
            depth: 0,
            deep: Vec::new(),
            route,
            finishers,
            rank,
            postponed: 0,
            fault: None,
        }
    }

    /// Ends the block. On the planned route it must have met every far child of the plan.
    pub(crate) fn end(mut self) -> Result<(), ValidationError> {
        if matches!(&self.route, Route::Planned { far, .. } if !far.is_empty()) {
            self.reject(moved());
        }
        self.fault.map_or(Ok(()), Err)
    }

    /// Finds the `len` values at `address`.
    #[inline(always)]
    pub fn child(&mut self, address: u64, len: usize, element: Element) -> Found<'a> {
        if len == 0 {
            return Found::Here(&[]);
        }
        let start = address.wrapping_sub(self.address) as usize;
        let end = start.saturating_add(len.saturating_mul(element.size));
        let aligned = address as usize & (element.align - 1) == 0;
        if aligned && start >= self.cursor && end <= self.tail.len() {
            self.cursor = end;
            let bytes = &self.tail[start..end];
            prefetch_staging(bytes);
            return Found::Here(bytes);
        }
        self.elsewhere(address, len, element)
            .unwrap_or_else(|problem| {
                self.reject(problem);
                Found::Invalid
            })
    }

    /// Reads the branch values in `bytes`: with `read` now, or through `run` if that is too deep.
    #[inline(always)]
    pub fn descend<T>(
        &mut self,
        values: T,
        bytes: &'a [u8],
        run: impl FnOnce(T) -> K,
        read: impl FnOnce(T, &mut Self),
    ) {
        if self.depth < MAX_DEPTH {
            self.depth += 1;
            read(values, self);
            self.depth -= 1;
        } else if !bytes.is_empty() {
            self.postponed += 1;
            self.deep.push((run(values), bytes));
        }
    }

    /// Has the engine fill `run` with the child that `ticket` stands for.
    pub fn defer(&mut self, ticket: Ticket<'a>, run: K) {
        self.postponed += 1;
        match (ticket.0, &mut self.route) {
            (Deferred::Planned(index), Route::Planned { extents, sinks, .. }) => {
                let extent = &extents[index];
                let same = extent.element == run.element()
                    && extent.count == run.count()
                    && extent.columns == run.columns();
                if !same || sinks[index].set(run).is_err() {
                    self.reject(moved());
                }
            }
            (Deferred::Free(bytes), Route::Free { mirror, jobs, .. }) => {
                jobs.push((run, mirror.offset_of(bytes.as_ptr().addr())));
            }
            _ => unreachable!("a ticket is used in the walk that gave it"),
        }
    }

    /// How much work this walk has put off. A value is complete if reading it added none.
    pub fn postponed(&self) -> usize {
        self.postponed
    }

    /// Runs `finisher` on the calling thread, once every run has been filled and every value
    /// inside its own is finished. `since` was [`postponed`](Self::postponed) before its value.
    pub fn finally(&mut self, since: usize, finisher: Finisher) {
        self.postponed += 1;
        lock(&self.finishers.0).push(((self.rank, since), finisher));
    }

    /// Whether this walk has met a fault.
    pub fn failed(&self) -> bool {
        self.fault.is_some()
    }

    /// Ends one value of the run that the engine asked for.
    #[inline(always)]
    pub fn flush_deferred(&mut self) {
        if !self.deep.is_empty() && self.depth == 0 {
            self.read_deep();
        }
    }

    /// Fails the download. The first problem is kept.
    #[cold]
    pub fn reject(&mut self, problem: ValidationError) {
        self.fault.get_or_insert(problem);
    }

    #[cold]
    fn read_deep(&mut self) {
        self.depth = 1;
        while let Some((run, bytes)) = self.deep.pop() {
            // SAFETY: `descend` made this run and kept the only handle to it.
            unsafe { run.unpack(0..run.count(), bytes, self) };
        }
        self.depth = 0;
    }

    #[inline(never)]
    fn elsewhere(
        &mut self,
        address: u64,
        len: usize,
        of: Element,
    ) -> Result<Found<'a>, ValidationError> {
        match &mut self.route {
            Route::Planned {
                base, extents, far, ..
            } => {
                let index = far.next().ok_or_else(moved)?;
                let extent = &extents[index];
                let same = *base + extent.offset as u64 == address
                    && len.checked_mul(of.size) == Some(extent.bytes());
                let ticket = Ticket(Deferred::Planned(index));
                same.then_some(Found::Later(ticket)).ok_or_else(moved)
            }
            Route::Free {
                mirror,
                owned,
                walked,
                ..
            } => {
                let bytes = mirror.at(mirror.mark_owned(owned, address, len, of)?);
                *walked += bytes.len();
                let worth_sharing = of.has_children && len >= 32 && *walked > 16 * CHUNK_BYTES;
                Ok(if bytes.len() > CHUNK_BYTES || worth_sharing {
                    Found::Later(Ticket(Deferred::Free(bytes)))
                } else {
                    Found::Here(bytes)
                })
            }
        }
    }
}

/// Ends the planned route. Nobody reads it: the free route then finds what is really there.
fn moved() -> ValidationError {
    ValidationError::other("")
}
