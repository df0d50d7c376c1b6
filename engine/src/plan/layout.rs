//! Gives every run and every tail its offset in the allocation.

use std::ops::Range;

use super::{BLOCK_BYTES, Survey, TAIL_ALIGN};
use crate::error::Result;
use crate::walk::{Element, Measure, Source};

/// Far runs of [`WIDE_BYTES`] or more start on this boundary, as a plain CUDA allocation would.
const WIDE_ALIGN: usize = 256;
const WIDE_BYTES: usize = 4096;

/// The place of a root or of a far run.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub offset: usize,
    pub count: usize,
    pub element: Element,
    /// Empty unless the run is [striped](crate::layouts::stripes).
    pub stripes: Vec<usize>,
}

impl Extent {
    pub fn bytes(&self) -> usize {
        self.count * self.element.size
    }
}

/// A stretch of one run, with its near descendants.
#[derive(Clone, Debug)]
pub(crate) struct Block {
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
    pub guessed: bool,
}

impl Block {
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
    pub blocks: Vec<Block>,
    /// Where the region of runs ends and that of tails begins.
    pub heads_end: usize,
    pub bytes: usize,
    pub align: usize,
    /// Whether some tails are estimates, which makes `bytes` one too.
    pub is_draft: bool,
}

/// How many values without children make a block.
fn leaf_step(element: Element) -> usize {
    (2 * BLOCK_BYTES / element.size).max(1)
}

impl Layout {
    /// Places a surveyed value, and returns its runs in the order of [`Layout::extents`].
    /// The caller has checked that [`Survey::bytes`] is a size that memory can have.
    pub fn of<S: Source>(survey: &Survey<S>) -> (Self, Vec<S>) {
        let mut layout = Self {
            roots: survey.roots,
            ..Self::default()
        };
        let leaves = survey.runs.iter().filter(|run| !run.element().branch);
        let leaf_blocks = leaves.map(|run| run.count().div_ceil(leaf_step(run.element())));
        layout
            .blocks
            .reserve(survey.cuts.len() + leaf_blocks.sum::<usize>());
        layout.extents.reserve(survey.runs.len());
        let mut order: Vec<_> = (0..survey.roots).collect();
        while let Some(&number) = order.get(layout.extents.len()) {
            let run = &survey.runs[number];
            layout.add_run(run.element(), run.count(), run.stripes());
            let first = survey.cuts.partition_point(|cut| cut.run < number);
            for cut in survey.cuts[first..].iter().take_while(|c| c.run == number) {
                let far = order.len()..order.len() + cut.far.len();
                order.extend(cut.far.clone());
                layout.is_draft |= cut.guessed;
                layout.blocks.push(Block {
                    tail: 0..cut.tail_bytes,
                    far,
                    tail_align: cut.tail_align,
                    guessed: cut.guessed,
                    ..layout.bare_block(cut.values.clone())
                });
            }
        }
        layout.place_tails();
        let runs = order.iter().map(|&number| survey.runs[number].clone());
        (layout, runs.collect())
    }

    /// The layout of `count` values that nobody has measured: a run and no tails.
    pub fn bare(element: Element, count: usize) -> Self {
        let mut layout = Self {
            roots: 1,
            ..Self::default()
        };
        layout.add_run(element, count, Vec::new());
        if element.branch {
            layout.cut_evenly();
        }
        layout.place_tails();
        layout
    }

    fn add_run(&mut self, element: Element, count: usize, stripes: Vec<usize>) {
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
            stripes,
        });
        if !element.branch {
            self.cut_evenly();
        }
    }

    /// Cuts the newest run into blocks without tails.
    fn cut_evenly(&mut self) {
        let Extent { count, element, .. } = self.extents[self.extents.len() - 1];
        let step = leaf_step(element);
        for start in (0..count).step_by(step) {
            self.blocks
                .push(self.bare_block(start..count.min(start + step)));
        }
    }

    /// A block of the newest run, with no descendants.
    fn bare_block(&self, values: Range<usize>) -> Block {
        let run = self.extents.len() - 1;
        let Extent {
            offset, element, ..
        } = self.extents[run];
        Block {
            run,
            head: offset + values.start * element.size..offset + values.end * element.size,
            values,
            tail: 0..0,
            far: 0..0,
            tail_align: 1,
            guessed: false,
        }
    }

    /// Puts the tails, which have their sizes, one after the other.
    pub fn place_tails(&mut self) {
        self.bytes = self.heads_end;
        for block in &mut self.blocks {
            self.align = self.align.max(block.tail_align);
            block.place_tail(self.bytes, block.tail.len());
            self.bytes = block.tail.end;
        }
    }
}
