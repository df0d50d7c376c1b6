//! Gives every run and every tail its offset in the allocation.

use std::ops::Range;

use super::{CHUNK_BYTES, SizePass, TAIL_ALIGN};
use crate::walk::{Element, Measure, Source};
use nestra_backend::error::Result;

/// Far runs of [`WIDE_BYTES`] or more start on this boundary, as a plain CUDA allocation would.
const WIDE_ALIGN: usize = 256;
const WIDE_BYTES: usize = 4096;

/// The place of a root or of a far run.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub offset: usize,
    pub count: usize,
    pub element: Element,
    /// Empty unless the run is [striped](crate::walk::columns).
    pub columns: Vec<usize>,
}

impl Extent {
    pub fn bytes(&self) -> usize {
        self.count * self.element.size
    }
}

/// A stretch of one run, with its near descendants.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    /// An index into [`Layout::extents`].
    pub run: usize,
    pub values: Range<usize>,
    /// The offsets of the values themselves, or those that they would have without stripes.
    pub head: Range<usize>,
    /// The offsets of their near descendants.
    pub tail: Range<usize>,
    /// Their far descendants in walk order, as indices into [`Layout::extents`].
    pub far: Range<usize>,
    pub tail_align: usize,
    /// Whether a [guess](super::guess) cut it. In a draft, its tail is then an estimate.
    pub estimated: bool,
}

impl Chunk {
    /// Gives it a tail of `bytes`, at `cursor` or just after.
    pub fn place_tail(&mut self, cursor: usize, bytes: usize) {
        self.tail = Element::leaf(1, self.tail_align).place(cursor, bytes);
    }

    /// The true size of a guessed tail; `None` if these values of `run` do not make such a block.
    pub fn measure<S: Source>(&self, run: &S) -> Result<Option<usize>> {
        let measured = Measure::whole(run, self.values.clone())?;
        Ok(measured
            .filter(|it| it.tail_align <= self.tail_align)
            .map(|it| it.tail_bytes))
    }
}

/// Where everything is. It holds no host address, so it can outlive the host value.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// The roots come first, and every other run comes after its owner.
    pub extents: Vec<Extent>,
    pub roots: usize,
    pub chunks: Vec<Chunk>,
    /// Where the region of runs ends and that of tails begins.
    pub heads_end: usize,
    pub bytes: usize,
    pub align: usize,
    /// Whether some tails are estimates, which makes `bytes` one too.
    pub is_estimated: bool,
}

/// How many values without children make a block.
fn leaf_step(element: Element) -> usize {
    (2 * CHUNK_BYTES / element.size).max(1)
}

impl Layout {
    /// Places a surveyed value, and returns its runs in the order of [`Layout::extents`].
    /// The caller has checked that [`SizePass::bytes`] is a size that memory can have.
    pub fn of<S: Source>(size_pass: &SizePass<S>) -> (Self, Vec<S>) {
        let mut layout = Self {
            roots: size_pass.roots,
            ..Self::default()
        };
        let leaves = size_pass
            .runs
            .iter()
            .filter(|run| !run.element().has_children);
        let leaf_chunks = leaves.map(|run| run.count().div_ceil(leaf_step(run.element())));
        layout
            .chunks
            .reserve(size_pass.cuts.len() + leaf_chunks.sum::<usize>());
        layout.extents.reserve(size_pass.runs.len());
        let mut order: Vec<_> = (0..size_pass.roots).collect();
        while let Some(&number) = order.get(layout.extents.len()) {
            let run = &size_pass.runs[number];
            layout.add_run(run.element(), run.count(), run.columns());
            let first = size_pass.cuts.partition_point(|cut| cut.run < number);
            for cut in size_pass.cuts[first..]
                .iter()
                .take_while(|c| c.run == number)
            {
                let far = order.len()..order.len() + cut.far.len();
                order.extend(cut.far.clone());
                layout.is_estimated |= cut.estimated;
                layout.chunks.push(Chunk {
                    tail: 0..cut.tail_bytes,
                    far,
                    tail_align: cut.tail_align,
                    estimated: cut.estimated,
                    ..layout.bare_chunk(cut.values.clone())
                });
            }
        }
        layout.place_tails();
        let runs = order.iter().map(|&number| size_pass.runs[number].clone());
        (layout, runs.collect())
    }

    /// The layout of `count` values that nobody has measured: a run and no tails.
    pub fn bare(element: Element, count: usize) -> Self {
        let mut layout = Self {
            roots: 1,
            ..Self::default()
        };
        layout.add_run(element, count, Vec::new());
        if element.has_children {
            layout.cut_evenly();
        }
        layout.place_tails();
        layout
    }

    fn add_run(&mut self, element: Element, count: usize, columns: Vec<usize>) {
        let wide = count * element.size >= WIDE_BYTES;
        let align = element
            .align
            .max(if wide { WIDE_ALIGN } else { TAIL_ALIGN });
        let span = Element { align, ..element }.place(self.heads_end, count);
        self.heads_end = span.end;
        self.align = self.align.max(align);
        self.extents.push(Extent {
            offset: span.start,
            count,
            element,
            columns,
        });
        if !element.has_children {
            self.cut_evenly();
        }
    }

    /// Cuts the newest run into blocks without tails.
    fn cut_evenly(&mut self) {
        let Extent { count, element, .. } = self.extents[self.extents.len() - 1];
        let step = leaf_step(element);
        for start in (0..count).step_by(step) {
            self.chunks
                .push(self.bare_chunk(start..count.min(start + step)));
        }
    }

    /// A block of the newest run, with no descendants.
    fn bare_chunk(&self, values: Range<usize>) -> Chunk {
        let run = self.extents.len() - 1;
        let Extent {
            offset, element, ..
        } = self.extents[run];
        Chunk {
            run,
            head: offset + values.start * element.size..offset + values.end * element.size,
            values,
            tail: 0..0,
            far: 0..0,
            tail_align: 1,
            estimated: false,
        }
    }

    /// Puts the tails, which have their sizes, one after the other.
    pub fn place_tails(&mut self) {
        self.bytes = self.heads_end;
        for chunk in &mut self.chunks {
            self.align = self.align.max(chunk.tail_align);
            chunk.place_tail(self.bytes, chunk.tail.len());
            self.bytes = chunk.tail.end;
        }
    }
}
