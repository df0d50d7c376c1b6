//! The first walk of an upload: finds where one block ends and which children are far.

use std::ops::Range;

use super::{CHUNK_BYTES, Element, MAX_DEPTH, Source, TAIL_ALIGN};

use nestra_backend::error::{Error, Result};

/// The most that a tail holds. A block ends at [`CHUNK_BYTES`], so its last value has the rest.
const TAIL_LIMIT: usize = 3 * CHUNK_BYTES;

/// A value that leaves more descendants than this outside the tail is measured again, with all
/// its own children far. That keeps the plan small: a few large runs, not many small ones.
const MAX_SPILLS: usize = 16;

/// The same goes for a value that fills the tail while more deep descendants than this wait, each
/// of which would leave its children outside. A chain has few, and so is never measured twice.
const MAX_WAITING: usize = 128;

/// Counts the bytes of a block's tail.
pub struct Measure<S> {
    pub(super) cursor: usize,
    pub(super) limit: usize,
    /// The cursor at which the block takes no further value.
    full: usize,
    align: usize,
    /// The cursor at which the loop over values needs attention. Rare events zero it, so that
    /// the loop has one test.
    pub(super) pause: usize,
    depth: usize,
    spills: usize,
    /// With more spills than this, the current value will be measured again.
    most_spills: usize,
    deep: Vec<S>,
    far: Vec<S>,
    /// How many of `far` belong to earlier values.
    settled: usize,
    error: Option<Error>,
}

/// What became of a value, and of its block.
enum Settled {
    /// It must be measured again.
    Undone,
    Full,
    Open,
}

/// One measured block.
pub(crate) struct Measured<S> {
    /// The index after the block's last value.
    pub end: usize,
    pub tail_bytes: usize,
    pub tail_align: usize,
    pub far: Vec<S>,
}

impl<S: Source> Measure<S> {
    /// Measures one block from the start of `range`.
    /// If children are `separate`, none goes in the chunk.
    pub(crate) fn chunk(run: &S, range: Range<usize>, separate: bool) -> Result<Measured<S>> {
        let most = (CHUNK_BYTES / run.element().size).clamp(1, range.len());
        let limit = if separate { 0 } else { TAIL_LIMIT };
        Self::until(run, range.start..range.start + most, CHUNK_BYTES, limit)
    }

    /// Measures all of `range` as one block; `None` if not all descendants fit in a tail.
    pub(crate) fn whole(run: &S, range: Range<usize>) -> Result<Option<Measured<S>>> {
        let measured = Self::until(run, range.clone(), TAIL_LIMIT, TAIL_LIMIT)?;
        Ok((measured.end == range.end && measured.far.is_empty()).then_some(measured))
    }

    fn until(run: &S, range: Range<usize>, full: usize, limit: usize) -> Result<Measured<S>> {
        let mut cx = Self {
            cursor: 0,
            limit,
            align: TAIL_ALIGN,
            full,
            pause: full,
            depth: 0,
            spills: 0,
            most_spills: MAX_SPILLS,
            deep: Vec::new(),
            far: Vec::new(),
            settled: 0,
            error: None,
        };
        let end = run.measure(range, &mut cx);
        match cx.error {
            Some(error) => Err(error),
            None => Ok(Measured {
                end,
                tail_bytes: cx.cursor,
                tail_align: cx.align,
                far: cx.far,
            }),
        }
    }

    /// Calls `walk` for each index until the block is full, and returns the index after the last
    /// one taken. It may call `walk` twice for an index.
    #[inline(always)]
    pub fn values(&mut self, range: Range<usize>, mut walk: impl FnMut(usize, &mut Self)) -> usize {
        let mut index = range.start;
        while index < range.end {
            let mark = self.cursor;
            walk(index, self);
            if self.cursor >= self.pause {
                match self.settle(mark) {
                    Settled::Undone => continue,
                    Settled::Full => return index + 1,
                    Settled::Open => {}
                }
            }
            index += 1;
        }
        range.end
    }

    /// Reports a child of `len` values. Either `walk` reports their children now, or the engine
    /// keeps `run` for later.
    #[inline(always)]
    pub fn child(
        &mut self,
        len: usize,
        element: Element,
        run: impl FnOnce() -> S,
        walk: impl FnOnce(&mut Self),
    ) {
        if len == 0 {
            return;
        }
        let end = element.place(self.cursor, len).end;
        if end > self.limit {
            return self.spill(run);
        }
        self.cursor = end;
        if element.align > TAIL_ALIGN {
            self.align = self.align.max(element.align);
        }
        if element.has_children && self.depth < MAX_DEPTH {
            self.depth += 1;
            walk(self);
            self.depth -= 1;
        } else if element.has_children {
            self.pause = 0;
            self.deep.push(run());
        }
    }

    /// Whether the current value will be measured again, so that its other children may be left out.
    #[inline(always)]
    pub fn will_retry(&self) -> bool {
        self.spills > self.most_spills
    }

    /// Fails the upload. The first error is kept.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    #[cold]
    fn spill(&mut self, run: impl FnOnce() -> S) {
        self.pause = 0;
        self.spills += usize::from(self.depth > 0);
        if !self.will_retry() {
            self.far.push(run());
        }
    }

    /// Finishes the value that began at `mark`.
    #[cold]
    fn settle(&mut self, mark: usize) -> Settled {
        if self.depth > 0 {
            self.pause = usize::MAX;
            return Settled::Open;
        }
        if self.will_retry() {
            return self.undo(mark);
        }
        let wide = self.deep.len() > MAX_WAITING;
        (self.depth, self.most_spills) = (1, usize::MAX);
        while let Some(run) = self.deep.pop() {
            if wide && self.spills > 0 && self.deep.len() >= MAX_WAITING {
                return self.undo(mark);
            }
            run.measure(0..run.count(), self);
        }
        (self.depth, self.spills, self.pause) = (0, 0, self.full);
        (self.settled, self.most_spills) = (self.far.len(), MAX_SPILLS);
        if self.cursor >= self.full.min(self.limit) {
            Settled::Full
        } else {
            Settled::Open
        }
    }

    /// Forgets the value that began at `mark`, and closes the tail.
    fn undo(&mut self, mark: usize) -> Settled {
        (self.depth, self.spills, self.pause) = (0, 0, 0);
        (self.cursor, self.limit) = (mark, mark);
        self.most_spills = MAX_SPILLS;
        self.deep.clear();
        self.far.truncate(self.settled);
        Settled::Undone
    }
}
