//! The runs that the engine sees of a layout. The headers in `include/nestra/layouts` read them.

use std::mem::take;
use std::ops::Range;
use std::sync::Mutex;

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_engine::format::interleaved::{GROUP, GROUP_ROWS, Group, Tile};
use nestra_engine::format::pitched;
use nestra_engine::walk::memory::{STEP_ROWS, prefetch_write_ahead, prefetches};
use nestra_engine::walk::{Element, Measure, Pack, Run, Source};

use super::cells::Way;
use super::rows::{BATCH, Batch, ListLayout, Reader, Span};
use super::survey::{Outline, Survey, Tally};

/// What the arrays start at a multiple of, as `cudaMalloc`'s do.
const ALIGN: usize = 256;

/// The steps in which the cache is asked for the rows of one group.
const STEPS: usize = GROUP_ROWS / STEP_ROWS;

/// The device addresses of a layout's arrays. One that is empty or absent has 0.
#[derive(Clone, Copy, Default)]
pub struct Places {
    /// Pitched or flat elements.
    pub data: u64,
    /// Flat rows' offsets, or interleaved rows' heads.
    pub index: u64,
}

/// What packing finds out.
#[derive(Default)]
struct Found {
    places: Places,
    /// Of interleaved rows.
    tally: Tally,
}

/// One transfer.
pub struct Job<'a> {
    pub host: &'a Reader<'a>,
    pub survey: &'a Survey,
    pub way: Way,
    found: Mutex<Found>,
}

#[derive(Clone, Copy)]
enum Kind {
    Header,
    Bytes,
    Offsets,
    Groups,
    /// The tile with a number in the group that starts at a row.
    Tile(usize, usize),
}

#[derive(Clone, Copy)]
pub struct Part<'a> {
    job: &'a Job<'a>,
    kind: Kind,
    element: Element,
    count: usize,
}

impl<'a> Job<'a> {
    pub fn new(host: &'a Reader<'a>, survey: &'a Survey, way: Way) -> Self {
        Self {
            host,
            survey,
            way,
            found: Mutex::default(),
        }
    }

    pub fn root(&self) -> Part<'_> {
        let size = match self.host.layout {
            ListLayout::Pitched => pitched::header_bytes(2),
            ListLayout::Interleaved => 16,
            ListLayout::Csr => 24,
        };
        let (align, has_children) = (8, true);
        let element = Element {
            size,
            align,
            has_children,
        };
        self.part(Kind::Header, element, 1)
    }

    /// Takes what is known once all has been packed, so that packing can start afresh.
    pub fn finish(&self) -> (Outline, Places) {
        let (mut outline, found) = (self.survey.outline, take(&mut *lock(&self.found)));
        if outline.layout == ListLayout::Interleaved {
            outline.tally = found.tally;
        }
        (outline, found.places)
    }

    fn part(&self, kind: Kind, element: Element, count: usize) -> Part<'_> {
        Part {
            job: self,
            kind,
            element,
            count,
        }
    }

    /// The root's children, in the order of [`Places`].
    fn arrays(&self) -> [Part<'_>; 2] {
        let (cell, rows) = (self.host.cell, self.host.count);
        let bytes = |count| self.part(Kind::Bytes, Element::leaf(1, cell.align.max(ALIGN)), count);
        let groups = |count| self.part(Kind::Groups, GROUP, count);
        match self.host.layout {
            ListLayout::Pitched => [bytes(rows * self.survey.outline.pitch), groups(0)],
            ListLayout::Interleaved => [bytes(0), groups(rows.div_ceil(GROUP_ROWS))],
            ListLayout::Csr => [
                bytes(self.survey.outline.tally.elements * cell.size),
                self.part(Kind::Offsets, Element::leaf(8, ALIGN), rows + 1),
            ],
        }
    }

    fn header(&'a self, out: &mut [u8], cx: &mut Pack<'_, Part<'a>>) {
        let [data, index] = self.arrays().map(|array| {
            let write = |out: &mut _, cx: &mut _| array.pack(0..array.count, out, cx);
            cx.child(array.count, array.element, || array, write)
        });
        let outline = &self.survey.outline;
        let rows = outline.rows as u64;
        let words: &[u64] = match outline.layout {
            ListLayout::Pitched => &[data, outline.pitch as u64, rows, outline.columns as u64],
            ListLayout::Interleaved => &[index, rows],
            ListLayout::Csr => &[data, index, rows],
        };
        for (bytes, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
        lock(&self.found).places = Places { data, index };
        cx.flush_deferred();
    }

    /// The tiles of the group of `rows`, which starts at row `first`.
    #[inline(always)]
    fn tiles(&'a self, first: usize, rows: &[Span], mut each: impl FnMut(Part<'a>, Tile<'_>)) {
        let group = Group::new(rows.iter().map(|span| span.len()));
        for (number, tile) in group.tiles().enumerate() {
            let (kind, level) = (Kind::Tile(first, number), tile.level(self.host.cell));
            each(self.part(kind, level, tile.depth()), tile);
        }
    }

    fn measure_group(&'a self, group: usize, batch: &mut Batch, cx: &mut Measure<Part<'a>>) {
        let first = group * GROUP_ROWS;
        match self.host.fetch_checked(first..first + GROUP_ROWS, batch) {
            Ok(rows) => self.tiles(first, rows, |part, _| part.report(cx)),
            Err(error) => cx.fail(error),
        }
    }

    fn groups(
        &'a self,
        groups: Range<usize>,
        lane: &mut [u8],
        cx: &mut Pack<'_, Part<'a>>,
    ) -> Result<()> {
        let (cell, mut batch) = (self.host.cell, Batch::default());
        let mut tally = Tally::default();
        let mut heads = groups.clone().zip(lane.chunks_exact_mut(GROUP.size));
        let rows = groups.start * GROUP_ROWS..groups.end * GROUP_ROWS;
        for first in rows.clone().step_by(BATCH) {
            let spans = self.host.fetch(first..rows.end, &mut batch)?;
            tally = tally.and(Tally::of(first, spans, Span::len));
            let mut ahead = prefetches(spans, |span| {
                (span.start.cast_const(), span.len().wrapping_mul(cell.size))
            });
            ahead.by_ref().take(STEPS).for_each(drop);
            for (rows, (group, heads)) in spans.chunks(GROUP_ROWS).zip(&mut heads) {
                let mut ahead = ahead.by_ref().take(STEPS);
                ahead.next();
                prefetch_write_ahead(heads.as_ptr(), heads.len());
                heads.fill(0);
                self.tiles(group * GROUP_ROWS, rows, |part, tile| {
                    ahead.next();
                    let levels = 0..part.count;
                    let write = |out: &mut _, _: &mut _| {
                        self.way.interleave(tile, rows, cell.size, levels, out)
                    };
                    let address = cx.child(part.count, part.element, || part, write);
                    tile.write_heads(heads, address, cell);
                });
                ahead.for_each(drop);
                cx.flush_deferred();
            }
        }
        let mut found = lock(&self.found);
        found.tally = found.tally.and(tally);
        Ok(())
    }
}

impl Part<'_> {
    /// Reports it as a child.
    fn report(self, cx: &mut Measure<Self>) {
        let walk = |cx: &mut _| {
            let mut batch = Batch::default();
            (0..self.count).for_each(|group| self.job.measure_group(group, &mut batch, cx));
        };
        cx.child(self.count, self.element, || self, walk);
    }

    /// Copies some levels of a tile that is too large for a block.
    fn tile(
        self,
        first: usize,
        number: usize,
        levels: Range<usize>,
        lane: &mut [u8],
    ) -> Result<()> {
        let (Job { host, way, .. }, mut batch) = (self.job, Batch::default());
        let rows = host.fetch(first..first + GROUP_ROWS, &mut batch)?;
        let group = Group::new(rows.iter().map(|span| span.len()));
        let tile = group.tiles().nth(number);
        let same = tile.filter(|t| (t.level(host.cell), t.depth()) == (self.element, self.count));
        let tile = same.ok_or_else(|| host.changed())?;
        way.interleave(tile, rows, host.cell.size, levels, lane);
        Ok(())
    }
}

impl Run for Part<'_> {
    fn element(&self) -> Element {
        self.element
    }

    fn count(&self) -> usize {
        self.count
    }
}

impl Source for Part<'_> {
    fn measure(&self, range: Range<usize>, cx: &mut Measure<Self>) -> usize {
        let job = self.job;
        match self.kind {
            Kind::Header => cx.values(range, |_, cx| {
                job.arrays().into_iter().for_each(|array| array.report(cx));
            }),
            Kind::Groups => {
                let mut batch = Batch::default();
                cx.values(range, |group, cx| job.measure_group(group, &mut batch, cx))
            }
            Kind::Bytes | Kind::Offsets | Kind::Tile(..) => range.end,
        }
    }

    fn pack(&self, range: Range<usize>, lane: &mut [u8], cx: &mut Pack<'_, Self>) {
        let done = match self.kind {
            Kind::Header => return self.job.header(lane, cx),
            Kind::Bytes => self.job.bytes(range.start, lane),
            Kind::Offsets if self.job.way == Way::Down => return,
            Kind::Offsets => self.job.offsets(range, lane),
            Kind::Groups => self.job.groups(range, lane, cx),
            Kind::Tile(first, number) => self.tile(first, number, range, lane),
        };
        done.unwrap_or_else(|error| cx.fail(error));
    }
}
