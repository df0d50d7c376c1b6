//! The second walk of an upload: writes one block into a lane.
//!
//! Stored pointers are device addresses: never follow them on the host. Every write is checked
//! against the plan, so a value that changed since it was measured gives an error and no overrun.

use std::mem::take;
use std::ops::Range;
use std::slice;

use super::memory::prefetch_staging_write;
use super::nontemporal::NonTemporalWriter;
use super::{Element, Extent, MAX_DEPTH, Source};

use nestra_backend::error;
use nestra_backend::error::{Error, Result};

/// How many bytes of a relayed tail are written before they are passed on.
const RELAYED_BYTES: usize = 2048;

/// Hands out the bytes of a block's tail.
pub struct Pack<'a, S> {
    /// The part of the tail that is still free.
    pub(super) rest: &'a mut [u8],
    /// The device address of `rest`.
    pub(super) address: usize,
    /// If there is one, `rest` lies in its room.
    nontemporal: Option<NonTemporalWriter<'a>>,
    /// The address from which the relay has enough to pass on.
    pub(super) due: usize,
    base: u64,
    far: slice::Iter<'a, Extent>,
    /// How many children are being written.
    depth: usize,
    deep: Vec<(S, &'a mut [u8])>,
    error: Option<Error>,
}

impl<'a, S: Source> Pack<'a, S> {
    /// Prepares to fill `tail`, which lies at `offset` in the allocation at `base`.
    pub(crate) fn new(tail: &'a mut [u8], base: u64, offset: usize, far: &'a [Extent]) -> Self {
        Self {
            rest: tail,
            address: base as usize + offset,
            nontemporal: None,
            due: usize::MAX,
            base,
            far: far.iter(),
            depth: 0,
            deep: Vec::new(),
            error: None,
        }
    }

    /// Writes the tail past the cache, by way of `room`, which is at least as long.
    pub(crate) fn relayed(mut self, room: &'a mut [u8]) -> Self {
        let (nontemporal, rest) = NonTemporalWriter::new(room, self.rest);
        (self.nontemporal, self.rest, self.due) =
            (Some(nontemporal), rest, self.address + RELAYED_BYTES);
        self
    }

    /// A context for values that have no children.
    pub fn for_leaves() -> Self {
        Self::new(&mut [], 0, 0, &[])
    }

    /// Writes the values in `range` to `out`, and their near children to the tail.
    pub(crate) fn chunk(mut self, run: &S, range: Range<usize>, out: &mut [u8]) -> Result<()> {
        run.pack(range, out, &mut self);
        if self.far.len() != 0 {
            self.changed();
        }
        if let Some(nontemporal) = self.nontemporal {
            // SAFETY: only `self` has bytes of the tail, and it ends here.
            unsafe { nontemporal.finish() };
        }
        self.error.map_or(Ok(()), Err)
    }

    /// Places a child of `len` values and returns its device address, which is null if it is
    /// empty. Either `write` fills its bytes now, or the engine sees to it later.
    #[inline(always)]
    pub fn child(
        &mut self,
        len: usize,
        element: Element,
        run: impl FnOnce() -> S,
        write: impl FnOnce(&mut [u8], &mut Self),
    ) -> u64 {
        if len == 0 {
            return 0;
        }
        if self.address >= self.due {
            self.pass_on();
        }
        let span = element.place(self.address, len);
        let (padding, needed) = (span.start - self.address, span.end - self.address);
        if needed > self.rest.len() {
            return self.next_far(span.len());
        }
        let (taken, rest) = take(&mut self.rest).split_at_mut(needed);
        let out = &mut taken[padding..];
        prefetch_staging_write(out);
        self.rest = rest;
        self.address = span.end;
        if !element.has_children || self.depth < MAX_DEPTH {
            self.depth += 1;
            write(out, self);
            self.depth -= 1;
        } else {
            self.deep.push((run(), out));
        }
        span.start as u64
    }

    /// Ends one value of the run that the engine asked for.
    #[inline(always)]
    pub fn flush_deferred(&mut self) {
        if !self.deep.is_empty() && self.depth == 0 {
            self.write_deep();
        }
    }

    /// Fails the upload. The first error is kept.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    #[cold]
    fn write_deep(&mut self) {
        self.depth = 1;
        while let Some((run, out)) = self.deep.pop() {
            run.pack(0..run.count(), out, self);
        }
        self.depth = 0;
    }

    #[cold]
    fn next_far(&mut self, bytes: usize) -> u64 {
        match self.far.next() {
            Some(extent) if extent.bytes() == bytes => self.base + extent.offset as u64,
            _ => {
                self.changed();
                0
            }
        }
    }

    fn changed(&mut self) {
        self.fail(error!(
            InvalidArgument,
            "the value changed its shape while it was being uploaded"
        ));
    }
}

impl<S> Pack<'_, S> {
    /// Lets the relay pass on what has been written, unless some of that is unfinished.
    #[inline(never)]
    pub(super) fn pass_on(&mut self) {
        self.due = self.address + RELAYED_BYTES;
        if let (Some(nontemporal), 0, []) = (&mut self.nontemporal, self.depth, &self.deep[..]) {
            // SAFETY: bytes of the tail are lent only while `depth` counts them or `deep` has them,
            // and `rest` is replaced.
            self.rest = unsafe { nontemporal.pass_on(self.rest.len()) };
        }
    }
}
