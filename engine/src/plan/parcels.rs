//! Groups blocks into the parcels that travel through one lane each.

use std::ops::{Range, RangeInclusive};

use super::Layout;
use crate::backend::Span;

/// The size of a full parcel. Each copy costs the bus about 3 µs, which is 4% of one such parcel.
/// Only a single value larger than this makes a larger one.
pub(crate) const LANE_BYTES: usize = 4 << 20;

/// The size of the first and last parcels. The bus idles while the first is packed, and the
/// threads idle while the last travels. All threads together fill the largest with one block each.
const EDGE_BYTES: RangeInclusive<usize> = 512 << 10..=2 << 20;

/// Two ranges of an allocation that lie back to back in a lane. The parcels of a layout cover
/// the allocation exactly, padding included.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub blocks: Range<usize>,
    heads: Range<usize>,
    tails: Range<usize>,
}

impl Parcel {
    pub fn bytes(&self) -> usize {
        self.heads.len() + self.tails.len()
    }

    /// Where the head and the tail of one of its blocks are in the lane.
    pub fn locate(&self, layout: &Layout, block: usize) -> [Range<usize>; 2] {
        let block = &layout.blocks[block];
        let head = block.head.start - self.heads.start;
        let tail = block.tail.start - self.tails.start + self.heads.len();
        [head..head + block.head.len(), tail..tail + block.tail.len()]
    }

    /// The copies that move this parcel to or from the allocation at `base`. Either may be empty.
    pub fn spans(&self, base: u64) -> [Span; 2] {
        let joined = self.heads.end == self.tails.start;
        let split = if joined {
            self.bytes()
        } else {
            self.heads.len()
        };
        let span = |device: usize, lane| Span {
            address: base + device as u64,
            lane,
        };
        [
            span(self.heads.start, 0..split),
            span(self.tails.start, split..self.bytes()),
        ]
    }
}

impl Layout {
    /// Cuts the layout into parcels that grow from the start and shrink toward the end.
    pub fn parcels(&self) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        let mut open = Parcel {
            blocks: 0..0,
            heads: 0..0,
            tails: self.heads_end..self.heads_end,
        };
        let edge = (self.bytes / 16).clamp(*EDGE_BYTES.start(), *EDGE_BYTES.end());
        let mut done = 0;
        for (index, block) in self.blocks.iter().enumerate() {
            let target = done.min((self.bytes - done) / 2).clamp(edge, LANE_BYTES);
            let grown = block.head.end - open.heads.start + block.tail.end - open.tails.start;
            if grown > target && !open.blocks.is_empty() {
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
