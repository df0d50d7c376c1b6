//! `#[nestra(interleaved)]`: a run of groups of heads, whose children are the tiles.

use std::ops::Range;
use std::sync::Arc;

use nestra_engine::format::interleaved::{GROUP, GROUP_ROWS, Group, RowHeader, Tile, moved_row};
use nestra_engine::walk::memory::{prefetch_write_ahead, prefetches};
use nestra_engine::walk::{Element, Problem};

use super::line::Line;
use super::tile::levels;
use super::{Interleaved, Layout, pass_on, write_words};
use crate::shape::impls::{fit, header};
use crate::shape::walk::{Repacked, loops, report_leaves, unpack_repacked};
use crate::shape::{Form, Kind, Measure, Nested, Pack, Reach, Type, Unpack};

/// What can be interleaved: a `Vec<Vec<T>>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be `interleaved`",
    label = "this layout alternates the elements of rows, so it takes a `Vec<Vec<T>>`"
)]
pub trait InterleavedContainer: Nested {
    /// The type of its elements.
    type Cell: Nested;

    #[doc(hidden)]
    fn __rows(&self) -> &Vec<Vec<Self::Cell>>;

    #[doc(hidden)]
    fn __rows_mut(&mut self) -> &mut Vec<Vec<Self::Cell>>;
}

#[diagnostic::do_not_recommend]
impl<T: Nested> InterleavedContainer for Vec<Vec<T>> {
    type Cell = T;

    fn __rows(&self) -> &Self {
        self
    }

    fn __rows_mut(&mut self) -> &mut Self {
        self
    }
}

// SAFETY: it is not flat, and its runs pass on the elements of its own rows.
unsafe impl<C: InterleavedContainer> Nested for Interleaved<C> {
    const __FORM: Form = Form::SEQUENCE;

    fn __type() -> Type {
        Type::new::<Self>(Kind::Laid(Layout::Interleaved, C::Cell::__type))
    }

    pass_on!();

    fn __measure(this: &Self, cx: &mut Measure) {
        // SAFETY: the upload borrows its root to its end.
        Groups(unsafe { Line::of(this.0.__rows()) }).report(cx);
    }

    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: as above.
        let groups = Groups(unsafe { Line::of(this.0.__rows()) });
        write_words(out, &[groups.place(cx) as usize, groups.0.len]);
    }

    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        let (address, len) = header(bytes);
        // SAFETY: the download borrows its root to its end, and comes to each part only once.
        unsafe {
            let fitted = || Groups(Line::fitted(this.0.__rows_mut(), len));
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

impl<T: Nested> Repacked for Groups<T> {
    fn shape(&self) -> (Element, usize) {
        (GROUP, self.0.len.div_ceil(GROUP_ROWS))
    }

    fn measure(&self, index: usize, cx: &mut Measure) {
        // SAFETY: an upload only reads.
        let all = unsafe { &*self.rows(index..index + 2) };
        let rows = &all[..all.len().min(GROUP_ROWS)];
        (0..rows.len()).for_each(|row| loops::prefetch_after(all, row, Reach::Branches));
        for tile in Group::new(rows.iter().map(Vec::len)).tiles() {
            // SAFETY: the row is part of the value.
            let line = |row: usize, _| unsafe { Line::of(&rows[row]) };
            if T::__FORM.element.has_children {
                levels(tile, &mut [Line::EMPTY; GROUP_ROWS], line).report(cx);
            } else {
                let run = || levels(tile, &mut [Line::EMPTY; GROUP_ROWS], line).kept();
                report_leaves((tile.level(T::__FORM.element), tile.depth()), cx, run);
            }
        }
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: an upload only reads.
        let (all, mut room) = (unsafe { &*self.rows(range) }, [Line::EMPTY; GROUP_ROWS]);
        let groups = all.chunks(GROUP_ROWS).zip(out.chunks_exact_mut(GROUP.size));
        for (number, (rows, heads)) in groups.enumerate() {
            let mut ahead = prefetch_next(all, number);
            ahead.next();
            prefetch_write_ahead(heads.as_ptr(), heads.len());
            heads.fill(0);
            for tile in Group::new(rows.iter().map(Vec::len)).tiles() {
                ahead.next();
                // SAFETY: the row is part of the value.
                let line = |row: usize, _| unsafe { Line::of(&rows[row]) };
                let address = levels(tile, &mut room, line).place(cx);
                tile.write_heads(heads, address, T::__FORM.element);
            }
            ahead.for_each(drop);
            cx.flush_deferred();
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
            prefetch_next(all, number).for_each(drop);
            for row in 0..count {
                if RowHeader::read(heads, row).len == 0 && !all[first + row].is_empty() {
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
            cx.flush_deferred();
        }
    }

    fn kept(&self) -> Arc<dyn Repacked> {
        Arc::new(Self(self.0))
    }
}

/// The steps that ask the cache for the rows of the group after this one.
#[inline(always)]
fn prefetch_next<T>(all: &[Vec<T>], group: usize) -> impl Iterator<Item = ()> {
    let next = all.chunks(GROUP_ROWS).nth(group + 1).unwrap_or_default();
    prefetches(next, |row| (row.as_ptr().cast(), size_of_val(&row[..])))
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
