//! The driver of the [interleaved layout](crate::format::interleaved).
//!
//! The container's child is a run of groups. A group is the row headers of 32 rows, and its children
//! are the tiles that hold the cells of those rows.

use std::ops::Range;

use super::mover::clear_ahead;
use super::run::{measure_child, measure_values, pack_child, unpack_child};
use super::tile::TileRun;
use super::{
    CellType, FromLayout, LayoutRun, LayoutSink, LayoutSource, PackCell, Pass, ResizableRows, Rows,
    UnpackCell, read_address_and_len, write_words,
};
use crate::format::interleaved::{GROUP, GROUP_ROWS, Group, RowHeader, TileRow, moved_row};
use crate::walk::memory::prefetches;
use crate::walk::{Element, Measure, Pack, Sink, Source, Unpack};

/// The size of the container's header.
pub const HEADER_BYTES: usize = 16;

/// Reports the children of a container of `rows`.
#[inline]
pub fn measure<S, R>(rows: R, cx: &mut Measure<S>)
where
    S: Source + FromLayout<GroupRun<R>> + FromLayout<TileRun<R::Cell>>,
    R: Rows<Cell: PackCell<S>>,
{
    measure_child(&GroupRun(rows), cx);
}

/// Writes a container of `rows`, and returns the device address of its row headers.
#[inline]
pub fn pack<S, R>(rows: R, header: &mut [u8], cx: &mut Pack<'_, S>) -> u64
where
    S: Source + FromLayout<GroupRun<R>> + FromLayout<TileRun<R::Cell>>,
    R: Rows<Cell: PackCell<S>>,
{
    let count = rows.count();
    let address = pack_child(&GroupRun(rows), cx);
    write_words(header, &[address as usize, count]);
    address
}

/// Reads the container that has `header`. `resize` gives the host's container a number of rows.
///
/// # Safety
/// The rows are made for a download, and nothing else uses them until the download ends.
#[inline]
pub unsafe fn unpack<K, R>(header: &[u8], cx: &mut Unpack<'_, K>, resize: impl FnOnce(usize) -> R)
where
    K: Sink + FromLayout<GroupRun<R>> + FromLayout<TileRun<R::Cell>>,
    R: ResizableRows<Cell: UnpackCell<K>>,
{
    let (address, count) = read_address_and_len(header);
    let (shape, resize) = (shape(count), || GroupRun(resize(count)));
    // SAFETY: passed on to the caller.
    unsafe { unpack_child::<K, GroupRun<R>, _>(address, shape, cx, resize) }
}

fn shape(rows: usize) -> (Element, usize) {
    (GROUP, rows.div_ceil(GROUP_ROWS))
}

#[inline(always)]
fn rows_of(groups: &Range<usize>) -> Range<usize> {
    groups.start * GROUP_ROWS..groups.end * GROUP_ROWS
}

/// The run of a container's groups.
#[derive(Clone)]
pub struct GroupRun<R>(R);

impl<R: Rows> GroupRun<R> {
    /// Sorts the rows of one group into tiles.
    #[inline(always)]
    fn arrange(&self, rows: &[R::Row]) -> Group {
        Group::new(rows.iter().map(|row| self.0.cells(row).len()))
    }

    /// The steps that prefetch the rows of the group `number` of `batch`, if the batch has that group.
    #[inline(always)]
    fn prefetch_steps(&self, batch: &[R::Row], number: usize) -> impl Iterator<Item = ()> {
        let rows = batch.chunks(GROUP_ROWS).nth(number).unwrap_or_default();
        prefetches(rows, |row| self.0.cells(row).span())
    }
}

impl<R: Rows> LayoutRun for GroupRun<R> {
    fn shape(&self) -> (Element, usize) {
        shape(self.0.count())
    }
}

impl<S, R> LayoutSource<S> for GroupRun<R>
where
    S: Source + FromLayout<TileRun<R::Cell>>,
    R: Rows<Cell: PackCell<S>>,
{
    fn measure_value(&self, group: usize, cx: &mut Measure<S>) {
        let (host, cell, range) = (&self.0, self.0.cell(), rows_of(&(group..group + 1)));
        (range.clone()).for_each(|row| host.prefetch_for_measure(row));
        let read = host.batches(range, Pass::Measure, |_, rows| {
            for tile in self.arrange(rows).tiles() {
                // An in-chunk tile without children is measured without making its run.
                let run = || {
                    let mut run = TileRun::new(cell);
                    run.assign(tile, |row| host.cells(&rows[row.row()]));
                    run
                };
                let (depth, level) = (tile.depth(), tile.level(cell.element()));
                let walk = |cx: &mut _| measure_values(&run(), depth, cx);
                cx.child(depth, level, || S::from_layout(run()), walk);
            }
        });
        read.unwrap_or_else(|error| cx.fail(error));
    }

    fn pack(&self, groups: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, S>) {
        let (host, cell) = (&self.0, self.0.cell());
        let (mut run, mut headers) = (TileRun::new(cell), out.chunks_exact_mut(GROUP.size));
        let read = host.batches(rows_of(&groups), Pass::Pack, |_, batch| {
            self.prefetch_steps(batch, 0).for_each(drop);
            let groups = batch.chunks(GROUP_ROWS).zip(&mut headers);
            for (number, (rows, headers)) in groups.enumerate() {
                // A core that prefetches a whole group at once stalls, so the steps go between tiles.
                let mut prefetch = self.prefetch_steps(batch, number + 1);
                prefetch.next();
                clear_ahead(headers);
                for tile in self.arrange(rows).tiles() {
                    prefetch.next();
                    let run = run.assign(tile, |row| host.cells(&rows[row.row()]));
                    tile.write_row_headers(headers, pack_child(run, cx), cell.element());
                }
                prefetch.for_each(drop);
                cx.flush_deferred();
            }
        });
        read.unwrap_or_else(|error| cx.fail(error));
    }
}

impl<K, R> LayoutSink<K> for GroupRun<R>
where
    K: Sink + FromLayout<TileRun<R::Cell>>,
    R: ResizableRows<Cell: UnpackCell<K>>,
{
    unsafe fn unpack<'a>(&self, groups: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a, K>) {
        let (host, cell) = (&self.0, self.0.cell());
        let (mut run, mut headers) = (TileRun::new(cell), bytes.chunks_exact(GROUP.size));
        let unpack_batch = |first: usize, batch: &mut [R::Row]| {
            for (number, headers) in (0..batch.len().div_ceil(GROUP_ROWS)).zip(&mut headers) {
                self.prefetch_steps(batch, number + 1).for_each(drop);
                let rows = &mut batch[number * GROUP_ROWS..];
                let count = rows.len().min(GROUP_ROWS);
                // An empty row is in no tile.
                for (index, row) in rows[..count].iter_mut().enumerate() {
                    if RowHeader::read(headers, index).len == 0 {
                        host.resize(row, 0);
                    }
                }
                for tile in Group::read(headers, count).tiles() {
                    let (shape, run) = ((tile.level(cell.element()), tile.depth()), &mut run);
                    let cells = |row: TileRow| host.resize(&mut rows[row.row()], row.length());
                    let resize = || run.assign(tile, cells);
                    match tile.address(headers, cell.element()) {
                        // SAFETY: the caller has the group to itself, and each row is in one tile.
                        Ok(address) => unsafe {
                            unpack_child::<K, TileRun<R::Cell>, _>(address, shape, cx, resize)
                        },
                        Err(row) => cx.reject(moved_row(first / GROUP_ROWS + number, row)),
                    }
                }
                cx.flush_deferred();
            }
        };
        // SAFETY: the caller has these groups to itself.
        unsafe { host.batches_mut(rows_of(&groups), unpack_batch) }
    }
}
