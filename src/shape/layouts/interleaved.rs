//! `#[nestra(interleaved)]`: a run of groups of heads, whose children are the tiles.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use nestra_engine::layouts::interleaved::{GROUP, GROUP_ROWS, Group, Head, Tile};
use nestra_engine::walk::{Element, Problem};

use super::line::{Cells, Line};
use super::strips::moved_row;
use super::{Interleaved, Layout, pass_on, write_words};
use crate::shape::impls::{fit, header};
use crate::shape::walk::{Repacked, loops, unpack_repacked};
use crate::shape::{Form, Kind, Measure, Nested, Pack, Reach, Type, Unpack};

/// How many bytes of a tile are filled lane by lane before the next. They stay in the first cache.
const BAND_BYTES: usize = 16 << 10;

/// What can be interleaved.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be `interleaved`",
    label = "this layout alternates the elements of rows, so it takes a `Vec<Vec<T>>`"
)]
pub trait Rows: Nested {
    type Cell: Nested;

    fn rows(&self) -> &Vec<Vec<Self::Cell>>;
    fn rows_mut(&mut self) -> &mut Vec<Vec<Self::Cell>>;
}

#[diagnostic::do_not_recommend]
impl<T: Nested> Rows for Vec<Vec<T>> {
    type Cell = T;

    fn rows(&self) -> &Self {
        self
    }

    fn rows_mut(&mut self) -> &mut Self {
        self
    }
}

// SAFETY: it is not flat, and its runs pass on the elements of its own rows.
unsafe impl<C: Rows> Nested for Interleaved<C> {
    const __FORM: Form = Form::SEQUENCE;

    fn __type() -> Type {
        Type::new::<Self>(Kind::Laid(Layout::Interleaved, C::Cell::__type))
    }

    pass_on!();

    fn __measure(this: &Self, cx: &mut Measure) {
        // SAFETY: the upload borrows its root to its end.
        Groups(unsafe { Line::of(this.0.rows()) }).report(cx);
    }

    fn __pack<'a>(this: &Self, out: &'a mut [u8], cx: &mut Pack<'a>) {
        // SAFETY: as above.
        let groups = Groups(unsafe { Line::of(this.0.rows()) });
        write_words(out, &[groups.place(cx) as usize, groups.0.len]);
    }

    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        let (address, len) = header(bytes);
        // SAFETY: the download borrows its root to its end, and comes to each part only once.
        unsafe {
            let fitted = || Groups(Line::fitted(this.0.rows_mut(), len));
            unpack_repacked(address, (GROUP, len.div_ceil(GROUP_ROWS)), cx, fitted);
        }
    }
}

/// The rows, 32 to a value.
struct Groups<T>(Line<Vec<T>>);

impl<T: Nested> Groups<T> {
    /// The rows of some groups, of which there is at least one.
    fn rows(&self, groups: Range<usize>) -> *mut [Vec<T>] {
        let rows = self
            .0
            .part(groups.start * GROUP_ROWS..groups.end * GROUP_ROWS);
        rows.slice().expect("a group has a row")
    }
}

/// The lines of `tile`, which `line` gives by their row in the group and their length.
#[inline(always)]
fn levels<'l, T>(
    tile: Tile<'_>,
    room: &'l mut [Line<T>; GROUP_ROWS],
    mut line: impl FnMut(usize, usize) -> Line<T>,
) -> Levels<'l, T>
where
    T: Nested,
{
    for (slot, lane) in room.iter_mut().zip(tile.lanes) {
        *slot = line(lane.row(), lane.length());
    }
    Levels {
        lanes: Cow::Borrowed(&room[..tile.lanes.len()]),
        level: tile.level(T::__FORM.element),
    }
}

impl<T: Nested> Repacked for Groups<T> {
    fn shape(&self) -> (Element, usize) {
        (GROUP, self.0.len.div_ceil(GROUP_ROWS))
    }

    fn measure(&self, index: usize, cx: &mut Measure) {
        // SAFETY: an upload only reads.
        let all = unsafe { &*self.rows(index..index + 2) };
        let (rows, mut room) = (&all[..all.len().min(GROUP_ROWS)], [Line::EMPTY; GROUP_ROWS]);
        (0..rows.len()).for_each(|row| loops::prefetch_after(all, row, Reach::Branches));
        for tile in Group::new(rows.iter().map(Vec::len)).tiles() {
            // SAFETY: the row is part of the value.
            levels(tile, &mut room, |row, _| unsafe { Line::of(&rows[row]) }).report(cx);
        }
    }

    fn pack<'a>(&self, range: Range<usize>, out: &'a mut [u8], cx: &mut Pack<'a>) {
        // SAFETY: an upload only reads.
        let (all, mut room) = (unsafe { &*self.rows(range) }, [Line::EMPTY; GROUP_ROWS]);
        let groups = all.chunks(GROUP_ROWS).zip(out.chunks_exact_mut(GROUP.size));
        for (number, (rows, heads)) in groups.enumerate() {
            heads.fill(0);
            for tile in Group::new(rows.iter().map(Vec::len)).tiles() {
                let line = |row: usize, _| {
                    prefetch_next(all, number, row);
                    // SAFETY: the row is part of the value.
                    unsafe { Line::of(&rows[row]) }
                };
                let address = levels(tile, &mut room, line).place(cx);
                tile.write_heads(heads, address, T::__FORM.element);
            }
            cx.settle();
        }
    }

    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        if range.is_empty() {
            return;
        }
        // SAFETY: the caller has these groups to itself.
        let all = unsafe { &mut *self.rows(range.clone()) };
        let mut room = [Line::EMPTY; GROUP_ROWS];
        for (number, heads) in bytes.chunks_exact(GROUP.size).enumerate() {
            let first = number * GROUP_ROWS;
            let count = (all.len() - first).min(GROUP_ROWS);
            for row in 0..count {
                prefetch_next(all, number, row);
                if Head::read(heads, row).len == 0 && !all[first + row].is_empty() {
                    fit(&mut all[first + row], 0);
                }
            }
            let rows = &mut all[first..first + count];
            for tile in Group::read(heads, count).tiles() {
                let address = tile.address(heads, T::__FORM.element);
                let address = address.map_err(|row| moved_row(range.start + number, row));
                // SAFETY: a row is in one lane of one tile.
                unsafe { unpack_tile(tile, address, rows, &mut room, cx) };
            }
            cx.settle();
        }
    }

    fn kept(&self) -> Arc<dyn Repacked> {
        Arc::new(Self(self.0))
    }
}

/// Asks the cache for the same row of the group after this one.
#[inline(always)]
fn prefetch_next<T: Nested>(all: &[Vec<T>], group: usize, row: usize) {
    if let Some(next) = all.get((group + 1) * GROUP_ROWS + row) {
        nestra_engine::walk::memory::prefetch_beyond(next);
        Nested::__prefetch(next, Reach::All);
    }
}

/// # Safety
/// The download comes to the tile's `rows` this once.
#[inline(always)]
unsafe fn unpack_tile<T: Nested>(
    tile: Tile<'_>,
    address: Result<u64, Problem>,
    rows: &mut [Vec<T>],
    room: &mut [Line<T>; GROUP_ROWS],
    cx: &mut Unpack<'_>,
) {
    let shape = (tile.level(T::__FORM.element), tile.depth());
    match address {
        // SAFETY: passed on to the caller.
        Ok(address) => unsafe {
            let line = |row: usize, len| Line::fitted(&mut rows[row], len);
            unpack_repacked(address, shape, cx, || levels(tile, room, line));
        },
        Err(problem) => cx.reject(problem),
    }
}

/// One tile, a level to a value.
struct Levels<'l, T> {
    /// The longest comes first.
    lanes: Cow<'l, [Line<T>]>,
    level: Element,
}

impl<T: Nested> Levels<'_, T> {
    /// Calls `band` with stretches of `range`, and their offsets from its start. Cells that have
    /// children must be walked in the order in which they were measured, so a level at a time.
    #[inline(always)]
    fn bands(&self, range: Range<usize>, mut band: impl FnMut(Range<usize>, usize)) {
        let levels = match self.level.branch {
            true => 1,
            false if self.level.size * range.len() <= BAND_BYTES => range.len(),
            false => BAND_BYTES.div_ceil(self.level.size),
        };
        let mut first = range.start;
        while first < range.end {
            let end = range.end.min(first + levels);
            band(first..end, (first - range.start) * self.level.size);
            first = end;
        }
    }
}

impl<T: Nested> Repacked for Levels<'_, T> {
    #[inline(always)]
    fn shape(&self) -> (Element, usize) {
        (self.level, self.lanes[0].len)
    }

    fn measure(&self, index: usize, cx: &mut Measure) {
        (self.lanes.iter()).for_each(|lane| lane.part(index..index + 1).measure(cx));
    }

    #[inline]
    fn pack<'a>(&self, range: Range<usize>, out: &'a mut [u8], cx: &mut Pack<'a>) {
        let (out, cell, step) = (Cells::new(out), T::__FORM.element.size, self.level.size);
        let full = match self.lanes.get(step / cell - 1) {
            Some(last) => last.len,
            None => 0,
        };
        self.bands(range, |band, at| {
            let padded = full.clamp(band.start, band.end) - band.start;
            // SAFETY: bands do not overlap, and each lane has cells of its own.
            unsafe {
                out.clear(at + padded * step..at + band.len() * step);
                for (index, lane) in self.lanes.iter().enumerate() {
                    (lane.part(band.clone())).pack(&out, at + index * cell, step, cx);
                }
            }
            if T::__FORM.element.branch {
                cx.settle();
            }
        });
    }

    #[inline]
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        let (cell, step) = (T::__FORM.element.size, self.level.size);
        self.bands(range, |band, at| {
            for (index, lane) in self.lanes.iter().enumerate() {
                // SAFETY: the caller has these levels to itself.
                unsafe { (lane.part(band.clone())).unpack(bytes, at + index * cell, step, cx) };
            }
            if T::__FORM.element.branch {
                cx.settle();
            }
        });
    }

    fn kept(&self) -> Arc<dyn Repacked> {
        Arc::new(Levels::<'static, T> {
            lanes: self.lanes.to_vec().into(),
            level: self.level,
        })
    }
}
