//! Follows a walk through the page that an earlier walk has recorded.

use super::page::{Page, Series, SeriesIter};
use crate::value::Row;

/// The arrays of one page that a job has yet to meet.
#[derive(Clone, Copy)]
pub struct PageReader<'a> {
    series: SeriesIter<'a>,
    /// What is left of the current series: the start and the size of its next array, the distance
    /// from start to start, and the number of arrays.
    start: usize,
    bytes: usize,
    step: usize,
    left: usize,
}

impl<'a> PageReader<'a> {
    /// A reader of `page`. Without a page, the job has met no array.
    pub(super) fn new(page: Option<&'a Page>) -> Self {
        Self {
            series: page.map(Page::series).unwrap_or_default(),
            start: 0,
            bytes: 0,
            step: 0,
            left: 0,
        }
    }

    /// Takes the next array, and tells whether it has this `start` and these `bytes`.
    #[inline(always)]
    pub fn next_is(&mut self, start: usize, bytes: usize) -> bool {
        if self.left == 0 {
            let Some(Series {
                first,
                gap,
                repeats,
            }) = self.series.next()
            else {
                return false;
            };
            (self.start, self.bytes) = (first.start, first.bytes);
            (self.step, self.left) = (first.bytes.wrapping_add(gap), repeats + 1);
        }
        let is_same = (start, bytes) == (self.start, self.bytes);
        (self.start, self.left) = (self.start.wrapping_add(self.step), self.left - 1);
        is_same
    }

    /// Takes an array for each of `rows` that is not empty, and gives the number of the first that
    /// differs. The reader is of no use after that.
    #[inline(always)]
    pub fn first_unexpected(&mut self, rows: &[Row]) -> Option<usize> {
        // Rows of one length mostly continue a series, and are then compared without a branch.
        if self.left >= rows.len() {
            let (mut start, mut differences) = (self.start, 0);
            for row in rows {
                differences |= (row.address() ^ start) | (row.bytes() ^ self.bytes);
                start = start.wrapping_add(self.step);
            }
            if differences == 0 {
                (self.start, self.left) = (start, self.left - rows.len());
                return None;
            }
        }
        // A copy can stay in registers.
        let mut reader = *self;
        for (number, row) in rows.iter().enumerate() {
            if row.bytes() > 0 && !reader.next_is(row.address(), row.bytes()) {
                return Some(number);
            }
        }
        *self = reader;
        None
    }

    /// Whether all arrays have been taken.
    pub fn is_done(&mut self) -> bool {
        self.left == 0 && self.series.next().is_none()
    }
}
