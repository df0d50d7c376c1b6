//! Leaves some parts of a plan out of a transfer.
//!
//! The result is a *compact* plan, whose offsets count only the bytes that cross PCIe. The ring
//! moves it like any other plan, and only the copies themselves know where the gaps are.

use std::ops::Range;

use nestra_backend::Span;

use super::placement::{Chunk, Gap, Plan};
use crate::walk::{Element, Extent};

/// Copying a smaller gap along with its neighbours costs less than starting another copy.
const LEAST_GAP_BYTES: usize = 256 << 10;

/// Threads that take smaller chunks spend most of their time waiting for each other's turn. So up to
/// `MAX_JOINED` neighbours become one chunk, as long as they have no more than `JOINED_BYTES`.
const JOINED_BYTES: usize = 32 << 10;
const MAX_JOINED: usize = 32;

impl Gap {
    /// The bytes in this gap and in all before it.
    fn total(&self) -> usize {
        self.before + self.offsets.len()
    }

    /// The compact offset at which the gap lies.
    fn compact_offset(&self) -> usize {
        self.offsets.start - self.before
    }
}

impl Chunk {
    /// The offsets of the elements, and those of the out-of-line data.
    pub fn parts(&self) -> [&Range<usize>; 2] {
        [&self.elements, &self.out_of_line]
    }
}

impl Plan {
    /// The compact plan without the large stretches of those parts that are `unwanted`. That
    /// function gets the index of a run, and says whether to leave out its elements and its
    /// out-of-line data.
    ///
    /// The values of a chunk of the result are the indices of the chunks in this plan that it
    /// stands for. Chunks that have no bytes left are dropped.
    pub(crate) fn without(&self, unwanted: impl Fn(usize) -> [bool; 2]) -> Self {
        assert!(self.extents.iter().all(|run| run.columns.is_empty()));
        let mut compact = Self {
            extents: vec![Extent {
                offset: 0,
                count: self.chunks.len(),
                element: Element::leaf(1, 1),
                columns: Vec::new(),
            }],
            gaps: self.find_gaps(unwanted),
            ..Self::default()
        };
        compact.elements_end = compact.compact_offset(self.elements_end);
        compact.bytes = compact.compact_offset(self.bytes);
        for (index, chunk) in self.chunks.iter().enumerate() {
            let [elements, out_of_line] = compact.compact_parts(chunk);
            if elements.is_empty() && out_of_line.is_empty() {
                continue;
            }
            let can_join = |last: &&mut Chunk| {
                let bytes = (elements.end - last.elements.start)
                    + (out_of_line.end - last.out_of_line.start);
                last.values.end == index && last.values.len() < MAX_JOINED && bytes <= JOINED_BYTES
            };
            match compact.chunks.last_mut().filter(can_join) {
                Some(last) => {
                    (last.elements.end, last.out_of_line.end) = (elements.end, out_of_line.end);
                    last.values.end += 1;
                }
                None => compact.chunks.push(Chunk {
                    run: 0,
                    values: index..index + 1,
                    elements,
                    out_of_line,
                    ..chunk.clone()
                }),
            }
        }
        compact
    }

    /// Where the parts of a `chunk` of the full plan are in this compact one.
    pub(crate) fn compact_parts(&self, chunk: &Chunk) -> [Range<usize>; 2] {
        (chunk.parts()).map(|part| self.compact_offset(part.start)..self.compact_offset(part.end))
    }

    fn find_gaps(&self, unwanted: impl Fn(usize) -> [bool; 2]) -> Vec<Gap> {
        let (mut gaps, mut open) = (Vec::new(), None::<Range<usize>>);
        let mut close = |open: &mut Option<Range<usize>>| {
            if let Some(offsets) = open.take().filter(|it| it.len() >= LEAST_GAP_BYTES) {
                let before = gaps.last().map_or(0, Gap::total);
                gaps.push(Gap { offsets, before });
            }
        };
        for part in 0..2 {
            for chunk in &self.chunks {
                match chunk.parts()[part] {
                    offsets if offsets.is_empty() => {}
                    offsets if unwanted(chunk.run)[part] => {
                        open.get_or_insert(offsets.clone()).end = offsets.end;
                    }
                    _ => close(&mut open),
                }
            }
        }
        close(&mut open);
        gaps
    }

    /// Where an offset of the full plan is in this compact one.
    fn compact_offset(&self, offset: usize) -> usize {
        let next = self.gaps.partition_point(|gap| gap.offsets.start < offset);
        self.gaps[..next]
            .last()
            .map_or(offset, |gap| offset.max(gap.offsets.end) - gap.total())
    }

    /// Turns `spans`, whose addresses are `base` plus a compact offset, into copies between the
    /// gaps.
    pub(super) fn around_gaps(&self, spans: Vec<Span>, base: u64) -> Vec<Span> {
        let mut pieces = Vec::new();
        for mut span in spans {
            let mut at = (span.address - base) as usize;
            while !span.staging.is_empty() {
                let next = self.gaps.partition_point(|gap| gap.compact_offset() <= at);
                let room = (self.gaps.get(next)).map_or(usize::MAX, |it| it.compact_offset() - at);
                let (start, bytes) = (span.staging.start, span.staging.len().min(room));
                pieces.push(Span {
                    address: base + (at + self.gaps[..next].last().map_or(0, Gap::total)) as u64,
                    staging: start..start + bytes,
                });
                (at, span.staging.start) = (at + bytes, start + bytes);
            }
        }
        pieces
    }
}
