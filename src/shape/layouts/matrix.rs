//! The run of a pitched layout.
//!
//! Its values are whole rows, so that one thread owns each and can give it its length. Rows that are
//! too wide for that are few: they get their length first, and the values are single cells.

use std::any::type_name;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use nestra_backend::error;
use nestra_engine::format::pitched;
use nestra_engine::walk::Element;
use nestra_engine::walk::memory::{copy, prefetch_write_ahead};
use nestra_engine::walk::rows::GROUP;

use super::line::{Cells, Line};
use super::pitched::Extents;
use crate::shape::walk::{Repacked, loops};
use crate::shape::{Measure, Nested, Pack, Reach, Unpack, short_name};

/// A wider row is shared among threads.
const WIDE_BYTES: usize = 128 << 10;

/// Up to this pitch, the work for each row costs more than its bytes.
const NARROW_BYTES: usize = 128;

/// Rows whose elements are far apart on the host are walked this many columns at a time, since
/// the next row then finds its elements in the same cache lines.
const BAND_COLUMNS: usize = 64;

/// The rows of all planes of a grid that is part of the current transfer's value.
pub trait Lines: Clone + 'static {
    type Cell: Nested;

    /// Whether each row is a container of its own, which may have any length.
    const SEPARATE: bool;

    /// # Safety
    /// The transfer is an upload, and the grid has this row.
    unsafe fn row(&self, row: usize) -> Line<Self::Cell>;

    /// # Safety
    /// The transfer is a download, the grid has this row, and no other thread uses it.
    unsafe fn fitted_row(&self, row: usize, columns: usize) -> Line<Self::Cell>;

    /// Asks the cache for a row that comes well after `row`.
    ///
    /// # Safety
    /// No other thread changes the rows from `row` to `end`.
    unsafe fn prefetch_after(&self, _row: usize, _end: usize, _reach: Reach) {}

    /// Whether the elements of a row do not lie side by side.
    fn scattered(&self) -> bool {
        false
    }
}

pub struct Matrix<L: Lines> {
    lines: L,
    extents: Extents,
    pitch: usize,
    /// In a download of wide rows, each of them.
    fitted: Vec<Line<L::Cell>>,
    /// The first row that is not as long as row 0, once one has been met.
    uneven: OnceLock<Option<usize>>,
}

impl<L: Lines> Matrix<L> {
    const CELL: Element = L::Cell::__FORM.element;

    pub fn new(lines: L, extents: Extents) -> Self {
        Self {
            lines,
            extents,
            pitch: pitched::row(Self::CELL, extents[2]).size,
            fitted: Vec::new(),
            uneven: OnceLock::new(),
        }
    }

    /// # Safety
    /// `lines` were fitted to `extents` for a download, and nothing else uses them.
    pub unsafe fn fitted(lines: L, extents: Extents) -> Self {
        let mut matrix = Self::new(lines, extents);
        if matrix.pitch > WIDE_BYTES {
            // SAFETY: passed on to the caller.
            let fit = |row| unsafe { matrix.lines.fitted_row(row, extents[2]) };
            matrix.fitted = (0..matrix.rows()).map(fit).collect();
        }
        matrix
    }

    pub fn shape_of([planes, rows, columns]: Extents) -> (Element, usize) {
        let row = pitched::row(Self::CELL, columns);
        if row.size <= WIDE_BYTES {
            // Only branches are measured, and that is where all threads compare the lengths.
            let has_children = row.has_children || L::SEPARATE;
            return (
                Element {
                    has_children,
                    ..row
                },
                planes * rows,
            );
        }
        let (size, cells) = (Self::CELL.size, row.size.div_ceil(Self::CELL.size));
        (Element { size, ..row }, cells.saturating_mul(planes * rows))
    }

    fn rows(&self) -> usize {
        self.extents[0] * self.extents[1]
    }

    /// Fails the upload, and is false, if wide rows differ. Others are compared as they are measured.
    pub fn may_be_even(&self, cx: &mut Measure) -> bool {
        self.pitch <= WIDE_BYTES || !L::SEPARATE || self.is_even(cx)
    }

    #[cold]
    fn is_even(&self, cx: &mut Measure) -> bool {
        // SAFETY: only an upload measures.
        let (len, columns) = (|row| unsafe { self.lines.row(row) }.len, self.extents[2]);
        let uneven =
            (self.uneven).get_or_init(|| (0..self.rows()).find(|&row| len(row) != columns));
        if let Some(row) = *uneven {
            cx.fail(error!(
                InvalidArgument,
                "cannot upload a pitched `Vec<Vec<{}>>`: row {row} has the length {}, and row 0 has \
                 {columns}; rows that differ take the default layout or `interleaved`",
                short_name(type_name::<L::Cell>()),
                len(row)
            ));
        }
        uneven.is_none()
    }

    /// Calls `piece` for each stretch of a row that the values in `range` cover, padding included,
    /// with the row, the columns, and the offset from the start of the range. A value that has
    /// children is one piece.
    #[inline(always)]
    fn pieces(&self, range: Range<usize>, mut piece: impl FnMut(usize, Range<usize>, usize)) {
        let stride = self.pitch / Self::CELL.size;
        if self.pitch > WIDE_BYTES {
            let most = if Self::CELL.has_children { 1 } else { stride };
            let mut cell = range.start;
            while cell < range.end {
                let (column, at) = (cell % stride, (cell - range.start) * Self::CELL.size);
                let len = most.min(stride - column).min(range.end - cell);
                piece(cell / stride, column..column + len, at);
                cell += len;
            }
            return;
        }
        let banded = self.lines.scattered() && !Self::CELL.has_children;
        let band = if banded { BAND_COLUMNS } else { stride };
        for column in (0..stride).step_by(band) {
            for row in range.clone() {
                let at = (row - range.start) * self.pitch + column * Self::CELL.size;
                piece(row, column..stride.min(column + band), at);
            }
        }
    }

    /// Writes short rows of flat cells. Clearing a whole group first spares each row a call.
    fn pack_narrow(&self, range: Range<usize>, out: &mut [u8]) {
        let groups = range.clone().step_by(GROUP);
        for (first, out) in groups.zip(out.chunks_mut(GROUP * self.pitch)) {
            prefetch_write_ahead(out.as_ptr(), out.len());
            out.fill(0);
            for (row, out) in (first..).zip(out.chunks_exact_mut(self.pitch)) {
                // SAFETY: only an upload packs, the row is one of the run's, and its cells stay.
                let cells = unsafe {
                    self.lines.prefetch_after(row, range.end, Reach::All);
                    let cells = self.lines.row(row).part(0..self.extents[2]).slice();
                    cells.map_or(&[][..], |cells| loops::pod_bytes(&*cells))
                };
                copy(&mut out[..cells.len()], cells);
            }
        }
    }

    /// The row after the last one that may be asked of the cache by who walks `range`.
    fn horizon(&self, range: &Range<usize>) -> usize {
        if self.pitch > WIDE_BYTES {
            0
        } else {
            range.end
        }
    }
}

impl<L: Lines> Repacked for Matrix<L> {
    fn shape(&self) -> (Element, usize) {
        Self::shape_of(self.extents)
    }

    #[inline]
    fn measure(&self, index: usize, cx: &mut Measure) {
        // SAFETY: only an upload measures, and the index is one of the run's.
        let row = |row| unsafe { self.lines.row(row) };
        if self.pitch > WIDE_BYTES {
            return self.pieces(index..index + 1, |at, columns, _| {
                row(at).part(columns).measure(cx)
            });
        }
        // SAFETY: as above.
        unsafe {
            self.lines
                .prefetch_after(index, self.rows(), Reach::Branches)
        };
        if row(index).len == self.extents[2] || self.is_even(cx) {
            row(index).measure(cx);
        }
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_>) {
        if L::SEPARATE && L::Cell::__FORM.pod && self.pitch <= NARROW_BYTES {
            return self.pack_narrow(range, out);
        }
        let (out, size, end) = (Cells::new(out), Self::CELL.size, self.horizon(&range));
        self.pieces(range, |row, columns, at| {
            // SAFETY: only an upload packs, the row is one of the run's, and pieces do not overlap.
            unsafe {
                self.lines.prefetch_after(row, end, Reach::All);
                let line = self.lines.row(row).part(columns.clone());
                line.pack(&out, at, size, cx);
                out.clear(at + line.len * size..at + columns.len() * size);
            }
            if Self::CELL.has_children {
                cx.flush_deferred();
            }
        });
    }

    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        let end = self.horizon(&range);
        self.pieces(range, |row, columns, at| {
            // SAFETY: the caller has these values to itself, which are whole rows unless `fitted`
            // has them.
            unsafe {
                self.lines.prefetch_after(row, end, Reach::All);
                let fit = || self.lines.fitted_row(row, self.extents[2]);
                let line = self.fitted.get(row).copied().unwrap_or_else(fit);
                line.part(columns).unpack(bytes, at, Self::CELL.size, cx);
            }
            if Self::CELL.has_children {
                cx.flush_deferred();
            }
        });
    }

    fn kept(&self) -> Arc<dyn Repacked> {
        Arc::new(Self {
            fitted: self.fitted.clone(),
            ..Self::new(self.lines.clone(), self.extents)
        })
    }
}
