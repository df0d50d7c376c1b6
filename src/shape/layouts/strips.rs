//! Finds the elements of a layout in bare device bytes, for the walks that go by a schema.

use std::sync::Arc;

use nestra_engine::HostMirror;
use nestra_engine::format::interleaved::{GROUP, GROUP_ROWS, Group, moved_row};
use nestra_engine::walk::{Element, Problem};

use super::{Columns, Layout, PitchedHeader};
use crate::shape::TypeFn;
use crate::shape::impls::header;
use crate::shape::schema::{Id, Schema};

/// A layout in a schema.
pub(crate) struct Laid {
    layout: Layout<Arc<Columns>>,
    /// The type of each column, or the one type of the elements.
    pub cells: Vec<Id>,
}

/// Values of one type at a fixed distance: a row or a column.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a> {
    pub node: Id,
    /// The offset of the first in the image.
    pub start: usize,
    pub step: usize,
    pub len: usize,
    name: Name<'a>,
}

#[derive(Clone, Copy)]
enum Name<'a> {
    Column(&'a str),
    Row(usize),
    RowOfPlane(usize, usize),
}

impl Strip<'_> {
    /// The path from the container to one of the values: `[3][5]`, or `[5].position.x`.
    pub fn path(&self, index: usize) -> String {
        match self.name {
            Name::Column(path) => format!("[{index}]{path}"),
            Name::Row(row) => format!("[{row}][{index}]"),
            Name::RowOfPlane(plane, row) => format!("[{plane}][{row}][{index}]"),
        }
    }
}

impl Laid {
    /// A container of `of`s. `add` gives the node of a type.
    pub fn new(layout: Layout, of: TypeFn, mut add: impl FnMut(TypeFn) -> Id) -> Self {
        // A struct that is split is added too, for its traits.
        let mut cells = vec![add(of)];
        let layout = match layout {
            Layout::Soa(columns) => {
                let columns = columns();
                cells = columns.all.iter().map(|column| add(column.ty)).collect();
                Layout::Soa(columns)
            }
            Layout::Pitched(rank) => Layout::Pitched(rank),
            Layout::Interleaved => Layout::Interleaved,
        };
        Self { layout, cells }
    }

    /// Shows `each` the strips of the container whose header is `bytes`, up to the first problem.
    /// `find` gives the offset of some elements at a device address.
    pub fn strips<'a>(
        &'a self,
        schema: &Schema,
        image: &HostMirror,
        bytes: &[u8],
        mut find: impl FnMut(u64, usize, Element) -> Result<usize, Problem>,
        mut each: impl FnMut(Strip<'a>),
    ) -> Result<(), Problem> {
        let (address, len) = header(&bytes[..16]);
        let mut find = |address, len, element| match len {
            0 => Ok(0),
            _ => find(address, len, element),
        };
        let cell = schema.nodes[self.cells[0]].element;
        let row = |start, step, len, name| Strip {
            node: self.cells[0],
            start,
            step,
            len,
            name,
        };
        match &self.layout {
            Layout::Soa(columns) => {
                let (element, count) = columns.shape(len);
                let start = find(address, count, element)?;
                for (column, &node) in columns.all.iter().zip(&self.cells) {
                    let (start, name) =
                        (start + column.place(count, 0), Name::Column(&column.path));
                    let strip = row(start, column.element.size, len, name);
                    each(Strip { node, ..strip });
                }
            }
            Layout::Pitched(rank) => {
                let header = PitchedHeader::read(bytes, cell)?;
                let start = find(address, header.rows(), header.row)?;
                let [_, rows, columns] = header.extents;
                for at in 0..header.rows() {
                    let name = match rank {
                        2 => Name::Row(at),
                        _ => Name::RowOfPlane(at / rows, at % rows),
                    };
                    each(row(start + at * header.row.size, cell.size, columns, name));
                }
            }
            Layout::Interleaved => {
                let groups = len.div_ceil(GROUP_ROWS);
                let start = find(address, groups, GROUP)?;
                for group in 0..groups {
                    let (at, first) = (start + group * GROUP.size, group * GROUP_ROWS);
                    let heads = image.at(at..at + GROUP.size);
                    for tile in Group::read(heads, GROUP_ROWS.min(len - first)).tiles() {
                        let address = tile
                            .address(heads, cell)
                            .map_err(|row| moved_row(group, row))?;
                        let level = tile.level(cell);
                        let start = find(address, tile.depth(), level)?;
                        for (index, lane) in tile.lanes.iter().enumerate() {
                            let name = Name::Row(first + lane.row());
                            each(row(
                                start + index * cell.size,
                                level.size,
                                lane.length(),
                                name,
                            ));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
