//! Groups blocks into the parcels that travel through one lane each.

use std::ops::{Range, RangeInclusive};

use super::{Block, Layout};
use crate::backend::Span;
use crate::layouts::stripes;

/// The size of the first and last parcels. The bus idles while the first is packed, and the
/// threads idle while the last travels. All threads together fill the largest with one block each.
const EDGE_BYTES: RangeInclusive<usize> = 1 << 20..=2 << 20;

/// Two ranges of an allocation that lie back to back in a lane. The parcels of a layout cover
/// the allocation exactly, padding included. One with blocks of a striped run has no others.
#[derive(Clone, Debug)]
pub(crate) struct Parcel {
    pub blocks: Range<usize>,
    heads: Range<usize>,
    pub tails: Range<usize>,
}

impl Parcel {
    pub fn bytes(&self) -> usize {
        self.heads.len() + self.tails.len()
    }

    /// Where the head and the tail of one of its blocks are in the lane.
    pub fn locate(&self, block: &Block) -> [Range<usize>; 2] {
        let head = block.head.start - self.heads.start;
        let tail = block.tail.start - self.tails.start + self.heads.len();
        [head..head + block.head.len(), tail..tail + block.tail.len()]
    }

    /// The widths of its run's stripes, its values, and where they start in the lane.
    fn striped<'a>(&self, layout: &'a Layout) -> Option<(&'a [usize], Range<usize>, usize)> {
        let first = &layout.blocks[self.blocks.start];
        let values = first.values.start..layout.blocks[self.blocks.end - 1].values.end;
        let widths = &layout.extents[first.run].stripes[..];
        (!widths.is_empty()).then_some((widths, values, first.head.start - self.heads.start))
    }

    /// Where the head of one of its blocks really is in the lane, if the run is striped.
    pub fn stripes(
        &self,
        layout: &Layout,
        block: usize,
    ) -> Option<impl Iterator<Item = Range<usize>>> {
        let (widths, all, start) = self.striped(layout)?;
        let own = &layout.blocks[block].values;
        let pieces = stripes::pieces(
            widths,
            all.len(),
            own.start - all.start..own.end - all.start,
        );
        Some(pieces.map(move |piece| start + piece.start..start + piece.end))
    }

    /// The copies that move this parcel to or from the allocation at `base`. Any may be empty.
    pub fn spans(&self, layout: &Layout, base: u64) -> Vec<Span> {
        let striped = self.striped(layout);
        let joined = self.heads.end == self.tails.start && striped.is_none();
        let split = if joined {
            self.bytes()
        } else {
            self.heads.len()
        };
        let span = |device: usize, lane| Span {
            address: base + device as u64,
            lane,
        };
        let mut spans = vec![
            span(self.heads.start, 0..split),
            span(self.tails.start, split..self.bytes()),
        ];
        if let Some((widths, values, mut at)) = striped {
            spans[0].lane.end = at;
            let run = &layout.extents[layout.blocks[self.blocks.start].run];
            spans.extend(stripes::pieces(widths, run.count, values).map(|piece| {
                at += piece.len();
                span(run.offset + piece.start, at - piece.len()..at)
            }));
        }
        spans
    }
}

impl Layout {
    /// Cuts the layout into parcels that grow from the start to `full` bytes, and shrink toward the
    /// end.
    pub fn parcels(&self, full: usize) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        let mut open = Parcel {
            blocks: 0..0,
            heads: 0..0,
            tails: self.heads_end..self.heads_end,
        };
        let edge = (self.bytes / 16).clamp(*EDGE_BYTES.start(), *EDGE_BYTES.end());
        let mut done = 0;
        for (index, block) in self.blocks.iter().enumerate() {
            let target = done.min((self.bytes - done) / 2).max(edge).min(full);
            let grown = block.head.end - open.heads.start + block.tail.end - open.tails.start;
            let apart = |other: usize| {
                let striped = |run: usize| !self.extents[run].stripes.is_empty();
                other != block.run && (striped(other) || striped(block.run))
            };
            if !open.blocks.is_empty() && (grown > target || apart(self.blocks[index - 1].run)) {
                done += open.bytes();
                let next = Parcel {
                    blocks: index..index,
                    heads: open.heads.end..open.heads.end,
                    tails: open.tails.end..open.tails.end,
                };
                parcels.push(std::mem::replace(&mut open, next));
            }
            open.blocks.end = index + 1;
            open.heads.end = block.head.end;
            open.tails.end = block.tail.end;
        }
        if !open.blocks.is_empty() {
            parcels.push(open);
        }
        parcels
    }
}
