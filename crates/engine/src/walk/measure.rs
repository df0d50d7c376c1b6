//! The first walk of an upload, which finds where one chunk ends and which of its children are
//! placed separately.
//!
//! A child that does not fit in the chunk's out-of-line data is said to *spill*.

use std::ops::Range;

use super::{CHUNK_BYTES, Element, MAX_DEPTH, OUT_OF_LINE_ALIGN, Run, ZEROS_CHUNK_BYTES};

use nestra_backend::error::{Error, Result};

/// How far the last value of a chunk may take its out-of-line data beyond the size at which the chunk
/// is full.
const LAST_VALUE_BYTES: usize = 2 * CHUNK_BYTES;

/// If more descendants of a value spill than this, the value is measured again, and all its direct
/// children are placed separately. The plan then has a few large runs instead of many small ones.
const MAX_SPILLS: usize = 16;

/// A value is also measured again if it fills the chunk while more deferred descendants than this
/// are waiting, because all their children would spill. A linked list defers few descendants at a
/// time, so it is never measured twice.
const MAX_DEFERRED: usize = 128;

/// The half of [`Source`](super::Source) that this walk calls. Every `Source` implements it.
pub trait Measurable: Run {
    /// As [`Source::measure`](super::Source::measure).
    fn measure_range(&self, range: Range<usize>, cx: &mut Measure<Self>) -> usize;
}

/// The context of the size pass. It counts the bytes of one chunk's out-of-line data.
pub struct Measure<S> {
    /// The bytes of out-of-line data so far.
    pub(super) cursor: usize,
    /// A child that would end beyond this offset spills.
    pub(super) limit: usize,
    /// The cursor at which the chunk takes no further value.
    full_at: usize,
    align: usize,
    /// The cursor at which the loop over values takes its slow path. Spills and deferrals set it to
    /// zero, so that the loop needs only one test.
    pub(super) slow_path_at: usize,
    depth: usize,
    spills: usize,
    /// With more spills than this, the current value will be measured again.
    max_spills: usize,
    /// The in-chunk descendants that were too deep to walk at once.
    deferred: Vec<S>,
    separate: Vec<S>,
    /// How many of `separate` belong to earlier values.
    committed: usize,
    error: Option<Error>,
}

/// What became of a value and its chunk, after the slow path.
enum Outcome {
    /// The value must be measured again.
    Retry,
    Full,
    Open,
}

/// One measured chunk.
pub(crate) struct Measured<S> {
    /// The index after the chunk's last value.
    pub end: usize,
    pub out_of_line_bytes: usize,
    pub out_of_line_align: usize,
    pub separate: Vec<S>,
}

impl<S: Measurable> Measure<S> {
    /// Measures one chunk from the start of `range`. With `all_separate`, no child goes in the
    /// chunk.
    pub(crate) fn chunk(run: &S, range: Range<usize>, all_separate: bool) -> Result<Measured<S>> {
        let most = (CHUNK_BYTES / run.element().size).clamp(1, range.len());
        let full_at = match run.has_only_scratch() {
            true => ZEROS_CHUNK_BYTES,
            false => CHUNK_BYTES,
        };
        let limit = if all_separate {
            0
        } else {
            full_at + LAST_VALUE_BYTES
        };
        Self::until(run, range.start..range.start + most, full_at, limit)
    }

    /// Measures all of `range` as one chunk. Returns `None` if any descendant does not fit in it.
    pub(crate) fn whole(run: &S, range: Range<usize>) -> Result<Option<Measured<S>>> {
        let limit = CHUNK_BYTES + LAST_VALUE_BYTES;
        let measured = Self::until(run, range.clone(), limit, limit)?;
        Ok((measured.end == range.end && measured.separate.is_empty()).then_some(measured))
    }

    fn until(run: &S, range: Range<usize>, full_at: usize, limit: usize) -> Result<Measured<S>> {
        let mut cx = Self {
            cursor: 0,
            limit,
            align: OUT_OF_LINE_ALIGN,
            full_at,
            slow_path_at: full_at,
            depth: 0,
            spills: 0,
            max_spills: MAX_SPILLS,
            deferred: Vec::new(),
            separate: Vec::new(),
            committed: 0,
            error: None,
        };
        let end = run.measure_range(range, &mut cx);
        match cx.error {
            Some(error) => Err(error),
            None => Ok(Measured {
                end,
                out_of_line_bytes: cx.cursor,
                out_of_line_align: cx.align,
                separate: cx.separate,
            }),
        }
    }

    /// Calls `walk` for each index until the chunk is full, and returns the index after the last
    /// one taken. `walk` may be called twice for an index.
    #[inline(always)]
    pub fn values(&mut self, range: Range<usize>, mut walk: impl FnMut(usize, &mut Self)) -> usize {
        let mut index = range.start;
        while index < range.end {
            let start = self.cursor;
            walk(index, self);
            if self.cursor >= self.slow_path_at {
                match self.finish_value(start) {
                    Outcome::Retry => continue,
                    Outcome::Full => return index + 1,
                    Outcome::Open => {}
                }
            }
            index += 1;
        }
        range.end
    }

    /// Reports a child of `len` values. Either `walk` is called now to report the children of those
    /// values, or the engine keeps the result of `run` for later.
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
        if element.align > OUT_OF_LINE_ALIGN {
            self.align = self.align.max(element.align);
        }
        if element.has_children && self.depth < MAX_DEPTH {
            self.depth += 1;
            walk(self);
            self.depth -= 1;
        } else if element.has_children {
            self.slow_path_at = 0;
            self.deferred.push(run());
        }
    }

    /// Reports the children of several values at once, if the chunk is still open after them.
    /// Together they take `bytes` from an offset that is aligned to 16, and they have no children.
    /// Returns false if the values must be reported one by one.
    #[inline(always)]
    pub fn leaves(&mut self, bytes: usize) -> bool {
        let end = match bytes {
            0 => self.cursor,
            _ => {
                Element::leaf(1, OUT_OF_LINE_ALIGN)
                    .place(self.cursor, bytes)
                    .end
            }
        };
        let fits = end < self.slow_path_at.min(self.limit);
        if fits {
            self.cursor = end;
        }
        fits
    }

    /// Returns true if the current value will be measured again, so that the caller may skip its
    /// remaining children.
    #[inline(always)]
    pub fn will_retry(&self) -> bool {
        self.spills > self.max_spills
    }

    /// Fails the upload. The first error is kept.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    #[cold]
    fn spill(&mut self, run: impl FnOnce() -> S) {
        self.slow_path_at = 0;
        self.spills += usize::from(self.depth > 0);
        if !self.will_retry() {
            self.separate.push(run());
        }
    }

    /// The slow path: measures the deferred descendants of the value whose out-of-line data begins
    /// at `start`.
    #[cold]
    fn finish_value(&mut self, start: usize) -> Outcome {
        if self.depth > 0 {
            self.slow_path_at = usize::MAX;
            return Outcome::Open;
        }
        if self.will_retry() {
            return self.undo(start);
        }
        let wide = self.deferred.len() > MAX_DEFERRED;
        (self.depth, self.max_spills) = (1, usize::MAX);
        while let Some(run) = self.deferred.pop() {
            if wide && self.spills > 0 && self.deferred.len() >= MAX_DEFERRED {
                return self.undo(start);
            }
            run.measure_range(0..run.count(), self);
        }
        (self.depth, self.spills, self.slow_path_at) = (0, 0, self.full_at);
        (self.committed, self.max_spills) = (self.separate.len(), MAX_SPILLS);
        if self.cursor >= self.full_at.min(self.limit) {
            Outcome::Full
        } else {
            Outcome::Open
        }
    }

    /// Forgets the value whose out-of-line data begins at `start`, and lets no further child into
    /// the chunk.
    fn undo(&mut self, start: usize) -> Outcome {
        (self.depth, self.spills, self.slow_path_at) = (0, 0, 0);
        (self.cursor, self.limit) = (start, start);
        self.max_spills = MAX_SPILLS;
        self.deferred.clear();
        self.separate.truncate(self.committed);
        Outcome::Retry
    }
}
