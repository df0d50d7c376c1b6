//! Fills the arrays of the pitched and the flat layout.
//!
//! Their rows lie end to end as one run of bytes, which the engine may cut anywhere. A block finds
//! its first row from the pitch, or from the survey's starts.

use std::mem::take;
use std::ops::Range;

use nestra_backend::error::Result;
use nestra_engine::walk::memory::AHEAD;

use super::rows::{BATCH, Batch, ListLayout, Span};
use super::runs::Job;

/// The pitch of a row that counts as short.
const SHORT_BYTES: usize = 512;

impl Job<'_> {
    /// Copies the bytes of pitched or flat rows from `start` on.
    pub fn bytes(&self, start: usize, mut lane: &mut [u8]) -> Result<()> {
        let Self { host, way, .. } = *self;
        let (cell, starts) = (host.cell.size, &self.survey.starts);
        let pitch = (host.layout == ListLayout::Pitched).then_some(self.survey.outline.pitch);
        let (mut row, mut skipped) = match pitch {
            Some(pitch) => (start / pitch, start % pitch),
            None => {
                let batch = starts.partition_point(|&before| before * cell <= start) - 1;
                (batch * BATCH, start - starts[batch] * cell)
            }
        };
        // One sweep costs less than a call for each short row's padding.
        let swept = pitch.is_some_and(|pitch| pitch <= SHORT_BYTES);
        if swept {
            way.clear(lane);
        }
        let mut batch = Batch::default();
        while !lane.is_empty() {
            let mut spans = match starts.is_empty() {
                true => host.fetch_checked(row..usize::MAX, &mut batch)?,
                false => host.fetch(row..usize::MAX, &mut batch)?,
            };
            if spans.is_empty() {
                return Err(host.changed());
            }
            row += spans.len();
            while let ([span, rest @ ..], false) = (spans, lane.is_empty()) {
                // A row of which the lane has none, a part, or padding that is still to be cleared.
                let filled = span.len().saturating_mul(cell);
                let room = pitch.unwrap_or(filled);
                spans = rest;
                if skipped >= room {
                    skipped -= room;
                    continue;
                }
                let own;
                (own, lane) = lane.split_at_mut(lane.len().min(room - skipped));
                let filled = own.len().min(filled.saturating_sub(skipped));
                let (cells, padding) = own.split_at_mut(filled);
                way.copy(*span, cell, take(&mut skipped), cells);
                way.clear(padding);
                if swept || pitch.is_none() {
                    (spans, lane) = self.whole_rows(spans, pitch.unwrap_or(0), lane);
                } else if let Some(next) = spans.get(1) {
                    next.prefetch(host.cell);
                }
            }
        }
        Ok(())
    }

    /// Copies rows, at least `pitch` apart, while they fit whole. Gives what is left of both.
    fn whole_rows<'s, 'l>(
        &self,
        spans: &'s [Span],
        pitch: usize,
        mut lane: &'l mut [u8],
    ) -> (&'s [Span], &'l mut [u8]) {
        let (cell, way) = (self.host.cell, self.way);
        (spans.iter().take(AHEAD)).for_each(|next| next.prefetch(cell));
        for (index, &span) in spans.iter().enumerate() {
            let filled = span.len().saturating_mul(cell.size);
            if filled.max(pitch) > lane.len() {
                return (&spans[index..], lane);
            }
            if let Some(next) = spans.get(index + AHEAD) {
                next.prefetch(cell);
            }
            let own;
            (own, lane) = lane.split_at_mut(filled.max(pitch));
            way.copy(span, cell.size, 0, &mut own[..filled]);
        }
        (&[], lane)
    }

    pub fn offsets(&self, rows: Range<usize>, lane: &mut [u8]) -> Result<()> {
        let (mut words, mut batch) = (lane.as_chunks_mut().0.iter_mut(), Batch::default());
        let first = rows.start / BATCH * BATCH;
        let before = self.host.fetch(first..rows.start, &mut batch)?.iter();
        let mut offset = before.fold(self.survey.starts[first / BATCH], |sum, it| sum + it.len());
        for first in rows.clone().step_by(BATCH) {
            let spans = self.host.fetch(first..rows.end, &mut batch)?;
            for (span, word) in spans.iter().zip(&mut words) {
                *word = offset.to_le_bytes();
                offset += span.len();
            }
        }
        // The last has no row.
        words.for_each(|word| *word = offset.to_le_bytes());
        Ok(())
    }
}
