//! Moves bytes between the host's rows and a lane, in either direction.
//!
//! No copy goes past the length in its [`Span`], and the engine hands out each byte of a lane, and
//! so of a row, once.

use std::ops::Range;
use std::slice;

use nestra_engine::format::interleaved::{GROUP_ROWS, Tile};
use nestra_engine::layouts::{deinterleave, interleave};
use nestra_engine::walk::memory::{copy, prefetch_child};

use super::rows::Span;

/// How many bytes of a tile are filled row by row before the next. They stay in the first cache.
const BAND_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

impl Way {
    /// Copies `lane` from or to the bytes of `row` from `offset` on, which has cells of `cell`.
    #[inline(always)]
    pub fn copy(self, row: Span, cell: usize, offset: usize, lane: &mut [u8]) {
        let (start, len) = (row.start.wrapping_add(offset), lane.len());
        if len == 0 {
            return;
        }
        assert!(offset + len <= row.len().saturating_mul(cell));
        match self {
            // SAFETY: the bytes lie in the row.
            Self::Up => copy(lane, unsafe { slice::from_raw_parts(start, len) }),
            // SAFETY: as above, and a download's rows are writable and do not overlap.
            Self::Down => copy(unsafe { slice::from_raw_parts_mut(start, len) }, lane),
        }
    }

    /// Pads the lane.
    #[inline(always)]
    pub fn clear(self, lane: &mut [u8]) {
        if self == Self::Up {
            lane.fill(0);
        }
    }

    /// Copies the `levels` of a tile of `rows`.
    pub fn interleave(
        self,
        tile: Tile<'_>,
        rows: &[Span],
        cell: usize,
        levels: Range<usize>,
        lane: &mut [u8],
    ) {
        if cell == 4 && tile.width >= 4 {
            let mut room = [(std::ptr::null_mut(), 0); GROUP_ROWS];
            for (slot, own) in room.iter_mut().zip(tile.lanes) {
                *slot = (rows[own.row()].start, rows[own.row()].len());
            }
            let (lanes, levels) = (&room[..tile.lanes.len()], levels.clone());
            // SAFETY: each lane is a row, and a download's rows are writable.
            if unsafe {
                match self {
                    Self::Up => interleave::words(lanes, tile.width, levels, lane),
                    Self::Down => deinterleave::words(lanes, tile.width, levels, lane),
                }
            } {
                return;
            }
        }
        let step = tile.width * cell;
        let depth = BAND_BYTES.div_ceil(step);
        for (first, band) in (levels.start..)
            .step_by(depth)
            .zip(lane.chunks_mut(depth * step))
        {
            if tile.width == 1 {
                self.copy(rows[tile.lanes[0].row()], cell, first * cell, band);
                continue;
            }
            let full = (tile.lanes.get(tile.width - 1)).map_or(0, |last| last.length());
            let (end, bytes) = (first + band.len() / step, band.len());
            self.clear(&mut band[bytes.min(full.saturating_sub(first) * step)..]);
            for (index, own) in tile.lanes.iter().enumerate() {
                let (row, cells) = (rows[own.row()], &mut band[index * cell..]);
                let columns = first..end.min(row.len());
                if row.len() > end {
                    prefetch_child(row.start.wrapping_add(end * cell), depth * cell);
                }
                match cell {
                    1 => self.spread(row, 1, columns, cells, step),
                    2 => self.spread(row, 2, columns, cells, step),
                    4 => self.spread(row, 4, columns, cells, step),
                    8 => self.spread(row, 8, columns, cells, step),
                    12 => self.spread(row, 12, columns, cells, step),
                    16 => self.spread(row, 16, columns, cells, step),
                    _ => self.spread(row, cell, columns, cells, step),
                }
            }
        }
    }

    /// Copies `columns` of `row` to or from cells that are `step` apart. Where `cell` is a
    /// constant, each is one move.
    #[inline(always)]
    fn spread(self, row: Span, cell: usize, columns: Range<usize>, lane: &mut [u8], step: usize) {
        if columns.is_empty() {
            return;
        }
        assert!(columns.end <= row.len() && (columns.len() - 1) * step + cell <= lane.len());
        let (host, lane) = (
            row.start.wrapping_add(columns.start * cell),
            lane.as_mut_ptr(),
        );
        for i in 0..columns.len() {
            let (host, lane) = (host.wrapping_add(i * cell), lane.wrapping_add(i * step));
            let (from, to) = if self == Self::Up {
                (host, lane)
            } else {
                (lane, host)
            };
            // SAFETY: the assertion keeps both inside, and a download's rows are writable.
            unsafe { to.copy_from_nonoverlapping(from, cell) };
        }
    }
}
