//! Groups blocks into the parcels that travel through one lane each.

use std::ops::{Range, RangeInclusive};

use super::placement::{Chunk, Plan};
use crate::walk::columns;
use nestra_backend::Span;

/// The size of the first and last parcels. The bus idles while the first is packed, and the
/// threads idle while the last travels. All threads together fill the largest with one block each.
const EDGE_BYTES: RangeInclusive<usize> = 1 << 20..=2 << 20;

/// Two ranges of an allocation that lie back to back in a lane. The parcels of a layout cover
/// the allocation exactly, padding included. One with blocks of a striped run has no others.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub chunks: Range<usize>,
    heads: Range<usize>,
    pub tails: Range<usize>,
}

impl Batch {
    pub fn bytes(&self) -> usize {
        self.heads.len() + self.tails.len()
    }

    /// Where the head and the tail of one of its blocks are in the lane.
    pub fn locate(&self, chunk: &Chunk) -> [Range<usize>; 2] {
        let head = chunk.head.start - self.heads.start;
        let tail = chunk.tail.start - self.tails.start + self.heads.len();
        [head..head + chunk.head.len(), tail..tail + chunk.tail.len()]
    }

    /// The widths of its run's stripes, its values, and where they start in the lane.
    fn striped<'a>(&self, plan: &'a Plan) -> Option<(&'a [usize], Range<usize>, usize)> {
        let first = &plan.chunks[self.chunks.start];
        let values = first.values.start..plan.chunks[self.chunks.end - 1].values.end;
        let widths = &plan.extents[first.run].columns[..];
        (!widths.is_empty()).then_some((widths, values, first.head.start - self.heads.start))
    }

    /// Where the head of one of its blocks really is in the lane, if the run is striped.
    pub fn columns(&self, plan: &Plan, chunk: usize) -> Option<impl Iterator<Item = Range<usize>>> {
        let (widths, all, start) = self.striped(plan)?;
        let own = &plan.chunks[chunk].values;
        let pieces = columns::pieces(
            widths,
            all.len(),
            own.start - all.start..own.end - all.start,
        );
        Some(pieces.map(move |piece| start + piece.start..start + piece.end))
    }

    /// The copies that move this parcel to or from the allocation at `base`. Any may be empty.
    pub fn spans(&self, plan: &Plan, base: u64) -> Vec<Span> {
        let striped = self.striped(plan);
        let joined = self.heads.end == self.tails.start && striped.is_none();
        let split = if joined {
            self.bytes()
        } else {
            self.heads.len()
        };
        let span = |device: usize, staging| Span {
            address: base + device as u64,
            staging,
        };
        let mut spans = vec![
            span(self.heads.start, 0..split),
            span(self.tails.start, split..self.bytes()),
        ];
        if let Some((widths, values, mut at)) = striped {
            spans[0].staging.end = at;
            let run = &plan.extents[plan.chunks[self.chunks.start].run];
            spans.extend(columns::pieces(widths, run.count, values).map(|piece| {
                at += piece.len();
                span(run.offset + piece.start, at - piece.len()..at)
            }));
        }
        spans
    }
}

impl Plan {
    /// Cuts the layout into parcels that grow from the start to `full` bytes, and shrink toward the
    /// end.
    pub(crate) fn batches(&self, full: usize) -> Vec<Batch> {
        let mut batches = Vec::new();
        let mut open = Batch {
            chunks: 0..0,
            heads: 0..0,
            tails: self.heads_end..self.heads_end,
        };
        let edge = (self.bytes / 16).clamp(*EDGE_BYTES.start(), *EDGE_BYTES.end());
        let mut done = 0;
        for (index, chunk) in self.chunks.iter().enumerate() {
            let target = done.min((self.bytes - done) / 2).max(edge).min(full);
            let grown = chunk.head.end - open.heads.start + chunk.tail.end - open.tails.start;
            let apart = |other: usize| {
                let striped = |run: usize| !self.extents[run].columns.is_empty();
                other != chunk.run && (striped(other) || striped(chunk.run))
            };
            if !open.chunks.is_empty() && (grown > target || apart(self.chunks[index - 1].run)) {
                done += open.bytes();
                let next = Batch {
                    chunks: index..index,
                    heads: open.heads.end..open.heads.end,
                    tails: open.tails.end..open.tails.end,
                };
                batches.push(std::mem::replace(&mut open, next));
            }
            open.chunks.end = index + 1;
            open.heads.end = chunk.head.end;
            open.tails.end = chunk.tail.end;
        }
        if !open.chunks.is_empty() {
            batches.push(open);
        }
        batches
    }
}
