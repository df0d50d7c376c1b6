//! Gives every run, and the out-of-line data of every chunk, an offset in the allocation.

use std::ops::Range;

use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error::Result;

use super::size_pass::SizePass;
use crate::walk::{
    CHUNK_BYTES, Element, Extent, Measure, OUT_OF_LINE_ALIGN, Source, ZEROS_CHUNK_BYTES,
};

/// Roots and separately placed runs of this size or more are aligned as a plain CUDA allocation would be.
const WIDE_BYTES: usize = 4096;

/// Below this many bytes of zeros, sending them is faster than having the device write them.
const MANY_ZEROS: usize = 512 << 10;

/// A range of one run, with its in-chunk descendants.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    /// An index into [`Plan::extents`].
    pub run: usize,
    pub values: Range<usize>,
    /// The offsets of the values themselves. For a run with columns, these are the offsets that the
    /// values would have without columns.
    pub elements: Range<usize>,
    /// The offsets of the in-chunk descendants.
    pub out_of_line: Range<usize>,
    /// The separately placed descendants in walk order, as indices into [`Plan::extents`].
    pub separate: Range<usize>,
    pub out_of_line_align: usize,
    /// True if the chunk was cut by a size estimate. Until the plan is exact, the size of its
    /// out-of-line data is an estimate too.
    pub estimated: bool,
}

impl Chunk {
    /// Gives the chunk `bytes` of out-of-line data, at the first aligned offset from `cursor` on.
    pub fn place_out_of_line(&mut self, cursor: usize, bytes: usize) {
        self.out_of_line = Element::leaf(1, self.out_of_line_align).place(cursor, bytes);
    }

    /// Measures the out-of-line data of an estimated chunk. Returns `None` if these values of `run`
    /// do not fit in one chunk with the estimated alignment.
    pub fn measure<S: Source>(&self, run: &S) -> Result<Option<usize>> {
        let measured = Measure::whole(run, self.values.clone())?;
        Ok(measured
            .filter(|it| it.out_of_line_align <= self.out_of_line_align)
            .map(|it| it.out_of_line_bytes))
    }
}

/// Where every byte of a value lies in its allocation. A plan holds no host address, so it can
/// outlive the host value.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The roots come first, and every other run comes after its owner.
    pub(crate) extents: Vec<Extent>,
    pub(crate) roots: usize,
    pub(crate) chunks: Vec<Chunk>,
    /// Where the elements end and the out-of-line data begins.
    pub(crate) elements_end: usize,
    pub(crate) bytes: usize,
    pub(crate) align: usize,
    /// True if some sizes are estimates from a sample, which makes `bytes` an estimate too.
    pub(crate) is_estimated: bool,
    /// True if the plan places [only the root](Self::of_root).
    pub(crate) is_root_only: bool,
    /// What a [compact](Self::without) plan leaves out, sorted.
    pub(crate) gaps: Vec<Gap>,
}

/// Some bytes of an allocation that a transfer leaves out.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub offsets: Range<usize>,
    /// The bytes in all earlier gaps.
    pub before: usize,
}

/// Returns how many values without children make one chunk.
fn leaf_step(element: Element, is_zeros: bool) -> usize {
    let bytes = if is_zeros {
        ZEROS_CHUNK_BYTES
    } else {
        2 * CHUNK_BYTES
    };
    (bytes / element.size).max(1)
}

impl Plan {
    /// The size of the value, padding included.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether so much of the value is [zeros](crate::walk::Run::zeros) that the device should make
    /// those. `runs` are the plan's.
    pub(crate) fn has_many_zeros<S: Source>(&self, runs: &[S]) -> bool {
        let of_chunk = |chunk: &Chunk| {
            let [elements, out_of_line] = runs[chunk.run].zeros().map(usize::from);
            elements * chunk.elements.len() + out_of_line * chunk.out_of_line.len()
        };
        self.chunks.iter().map(of_chunk).sum::<usize>() > (self.bytes / 8).max(MANY_ZEROS)
    }

    /// Places a measured value, and returns the plan with its runs in the order of
    /// [`Plan::extents`]. The caller has checked that [`SizePass::bytes`] fits in the device, so no
    /// offset overflows.
    pub(super) fn of<S: Source>(size_pass: &SizePass<S>) -> (Self, Vec<S>) {
        let mut plan = Self {
            roots: size_pass.roots,
            ..Self::default()
        };
        let leaves = size_pass
            .runs
            .iter()
            .filter(|run| !run.element().has_children);
        let leaf_chunks = leaves.map(|run| {
            run.count()
                .div_ceil(leaf_step(run.element(), run.zeros()[0]))
        });
        plan.chunks
            .reserve(size_pass.chunks.len() + leaf_chunks.sum::<usize>());
        plan.extents.reserve(size_pass.runs.len());
        let mut order: Vec<_> = (0..size_pass.roots).collect();
        while let Some(&number) = order.get(plan.extents.len()) {
            let run = &size_pass.runs[number];
            plan.add_run(run.element(), run.count(), run.columns(), run.zeros()[0]);
            let first = size_pass.chunks.partition_point(|chunk| chunk.run < number);
            for chunk in size_pass.chunks[first..]
                .iter()
                .take_while(|c| c.run == number)
            {
                let separate = order.len()..order.len() + chunk.separate.len();
                order.extend(chunk.separate.clone());
                plan.is_estimated |= chunk.estimated;
                plan.chunks.push(Chunk {
                    out_of_line: 0..chunk.out_of_line_bytes,
                    separate,
                    out_of_line_align: chunk.out_of_line_align,
                    estimated: chunk.estimated,
                    ..plan.bare_chunk(chunk.values.clone())
                });
            }
        }
        plan.place_all_out_of_line();
        let runs = order.iter().map(|&number| size_pass.runs[number].clone());
        (plan, runs.collect())
    }

    /// Returns the plan of one run of `count` values that have not been measured. It has no
    /// out-of-line data.
    pub(crate) fn bare(element: Element, count: usize) -> Self {
        Self::default().with_bare_run(element, count)
    }

    /// Returns the plan of a value of `bytes` that was not placed by a plan. It knows only the
    /// `root`.
    pub(crate) fn of_root(root: Element, bytes: usize, align: usize) -> Self {
        Self {
            bytes,
            align,
            is_root_only: true,
            ..Self::bare(root, 1)
        }
    }

    /// Like [`bare`](Self::bare), but the root is the `header` of a list that owns the run.
    pub(crate) fn bare_list(header: Element, element: Element, count: usize) -> Self {
        let mut plan = Self::default();
        plan.add_run(header, 1, Vec::new(), false);
        plan.chunks = vec![Chunk {
            separate: 1..1 + count.min(1),
            ..plan.bare_chunk(0..1)
        }];
        plan.with_bare_run(element, count)
    }

    fn with_bare_run(self, element: Element, count: usize) -> Self {
        let mut plan = Self { roots: 1, ..self };
        plan.place_run(element, count, Vec::new());
        plan.cut_evenly(false);
        plan.place_all_out_of_line();
        plan
    }

    /// Places a further run. One without children is cut into chunks at once.
    pub(crate) fn add_run(
        &mut self,
        element: Element,
        count: usize,
        columns: Vec<usize>,
        is_zeros: bool,
    ) {
        self.place_run(element, count, columns);
        if !element.has_children {
            self.cut_evenly(is_zeros);
        }
    }

    fn place_run(&mut self, element: Element, count: usize, columns: Vec<usize>) {
        let wide = count * element.size >= WIDE_BYTES;
        let align = element.align.max(if wide {
            ALLOCATION_ALIGN
        } else {
            OUT_OF_LINE_ALIGN
        });
        let span = Element { align, ..element }.place(self.elements_end, count);
        self.elements_end = span.end;
        self.align = self.align.max(align);
        self.extents.push(Extent {
            offset: span.start,
            count,
            element,
            columns,
        });
    }

    /// Adds a chunk of the newest run, with `bytes` of out-of-line data that are yet to be placed.
    pub(crate) fn add_chunk(
        &mut self,
        values: Range<usize>,
        bytes: usize,
        align: usize,
        separate: Range<usize>,
    ) {
        self.chunks.push(Chunk {
            out_of_line: 0..bytes,
            separate,
            out_of_line_align: align,
            ..self.bare_chunk(values)
        });
    }

    /// Cuts the newest run into chunks without out-of-line data.
    fn cut_evenly(&mut self, is_zeros: bool) {
        let Extent { count, element, .. } = self.extents[self.extents.len() - 1];
        let step = leaf_step(element, is_zeros);
        for start in (0..count).step_by(step) {
            self.chunks
                .push(self.bare_chunk(start..count.min(start + step)));
        }
    }

    /// Returns a chunk of the newest run that has no descendants.
    fn bare_chunk(&self, values: Range<usize>) -> Chunk {
        let run = self.extents.len() - 1;
        let Extent {
            offset, element, ..
        } = self.extents[run];
        Chunk {
            run,
            elements: offset + values.start * element.size..offset + values.end * element.size,
            values,
            out_of_line: 0..0,
            separate: 0..0,
            out_of_line_align: 1,
            estimated: false,
        }
    }

    /// Places the out-of-line data of all chunks one after the other. Each chunk already has its
    /// size.
    pub(crate) fn place_all_out_of_line(&mut self) {
        self.bytes = self.elements_end;
        for chunk in &mut self.chunks {
            self.align = self.align.max(chunk.out_of_line_align);
            chunk.place_out_of_line(self.bytes, chunk.out_of_line.len());
            self.bytes = chunk.out_of_line.end;
        }
    }
}
