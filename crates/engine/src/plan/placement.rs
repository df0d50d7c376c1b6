//! Gives every run and every tail its offset in the allocation.

use std::ops::Range;

use super::size_pass::SizePass;
use crate::walk::{CHUNK_BYTES, Element, Extent, Measure, Source, TAIL_ALIGN};
use nestra_backend::error::Result;

/// Far runs of [`WIDE_BYTES`] or more start on this boundary, as a plain CUDA allocation would.
const WIDE_ALIGN: usize = 256;
const WIDE_BYTES: usize = 4096;

/// A stretch of one run, with its near descendants.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    /// An index into [`Plan::extents`].
    pub run: usize,
    pub values: Range<usize>,
    /// The offsets of the values themselves, or those that they would have without stripes.
    pub head: Range<usize>,
    /// The offsets of their near descendants.
    pub tail: Range<usize>,
    /// Their far descendants in walk order, as indices into [`Plan::extents`].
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
pub struct Plan {
    /// The roots come first, and every other run comes after its owner.
    pub(crate) extents: Vec<Extent>,
    pub(crate) roots: usize,
    pub(crate) chunks: Vec<Chunk>,
    /// Where the region of runs ends and that of tails begins.
    pub(crate) heads_end: usize,
    pub(crate) bytes: usize,
    pub(crate) align: usize,
    /// Whether some tails are estimates, which makes `bytes` one too.
    pub(crate) is_estimated: bool,
}

/// How many values without children make a block.
fn leaf_step(element: Element) -> usize {
    (2 * CHUNK_BYTES / element.size).max(1)
}

impl Plan {
    /// The size of the value, padding included.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Places a surveyed value, and returns its runs in the order of [`Plan::extents`].
    /// The caller has checked that [`SizePass::bytes`] is a size that memory can have.
    pub(super) fn of<S: Source>(size_pass: &SizePass<S>) -> (Self, Vec<S>) {
        let mut plan = Self {
            roots: size_pass.roots,
            ..Self::default()
        };
        let leaves = size_pass
            .runs
            .iter()
            .filter(|run| !run.element().has_children);
        let leaf_chunks = leaves.map(|run| run.count().div_ceil(leaf_step(run.element())));
        plan.chunks
            .reserve(size_pass.cuts.len() + leaf_chunks.sum::<usize>());
        plan.extents.reserve(size_pass.runs.len());
        let mut order: Vec<_> = (0..size_pass.roots).collect();
        while let Some(&number) = order.get(plan.extents.len()) {
            let run = &size_pass.runs[number];
            plan.add_run(run.element(), run.count(), run.columns());
            let first = size_pass.cuts.partition_point(|cut| cut.run < number);
            for cut in size_pass.cuts[first..]
                .iter()
                .take_while(|c| c.run == number)
            {
                let far = order.len()..order.len() + cut.far.len();
                order.extend(cut.far.clone());
                plan.is_estimated |= cut.estimated;
                plan.chunks.push(Chunk {
                    tail: 0..cut.tail_bytes,
                    far,
                    tail_align: cut.tail_align,
                    estimated: cut.estimated,
                    ..plan.bare_chunk(cut.values.clone())
                });
            }
        }
        plan.place_tails();
        let runs = order.iter().map(|&number| size_pass.runs[number].clone());
        (plan, runs.collect())
    }

    /// The layout of `count` values that nobody has measured: a run and no tails.
    pub(crate) fn bare(element: Element, count: usize) -> Self {
        let mut plan = Self {
            roots: 1,
            ..Self::default()
        };
        plan.add_run(element, count, Vec::new());
        if element.has_children {
            plan.cut_evenly();
        }
        plan.place_tails();
        plan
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
    pub(crate) fn place_tails(&mut self) {
        self.bytes = self.heads_end;
        for chunk in &mut self.chunks {
            self.align = self.align.max(chunk.tail_align);
            chunk.place_tail(self.bytes, chunk.tail.len());
            self.bytes = chunk.tail.end;
        }
    }
}
