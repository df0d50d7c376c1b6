//! The steps of a path into a layout, where a row or a struct is no value until an element or a
//! field of it is chosen.

use nestra_engine::format::interleaved::{GROUP, GROUP_ROWS, ROW_HEADER_BYTES, RowHeader};
use nestra_engine::walk::Element;

use super::{Step, Walk};
use crate::shape::layouts::{Columns, Layout, PitchedHeader, Split};
use crate::shape::{Kind, Type, TypeFn};
use crate::{ErrorKind, Result};

/// The steps that are left.
pub(super) type Steps<'s> = std::vec::IntoIter<Step<'s>>;

impl Walk<'_> {
    /// Goes from a layout of `of`s to the element or the field that `index` and `rest` lead to.
    pub(super) fn laid(
        &mut self,
        layout: Layout,
        of: TypeFn,
        index: usize,
        rest: &mut Steps<'_>,
    ) -> Result<()> {
        let cell = of().element();
        let (offset, ty) = match layout {
            Layout::Soa(columns) => self.field_of(&columns(), of(), index, rest)?,
            Layout::Pitched(rank) => (self.pitched_cell(rank, cell, index, rest)?, of()),
            Layout::Interleaved => (self.interleaved_cell(cell, index, rest)?, of()),
        };
        self.enter(offset, ty);
        Ok(())
    }

    fn field_of(
        &mut self,
        columns: &Columns,
        mut ty: Type,
        index: usize,
        rest: &mut Steps<'_>,
    ) -> Result<(usize, Type)> {
        let (address, len) = self.reader.header(&self.place.part)?;
        let (element, count) = columns.shape(len);
        self.reach(address, count, element)?;
        self.choose(index, len)?;
        let mut split = &columns.split;
        while let (Split::Fields(splits), Kind::Record { fields, .. }) = (split, &ty.kind) {
            let Some(Step::Name(name)) = rest.next() else {
                return Err(self.refuse(
                    "a struct of a `soa` lies in several columns; go on to one of its fields",
                ));
            };
            let at = self.position(fields, name)?;
            self.place.name += &format!(".{name}");
            (split, ty) = (&splits[at], (fields[at].ty)());
        }
        let Split::Column(column) = split else {
            unreachable!("only records split")
        };
        Ok((columns.all[*column].place(count, index), ty))
    }

    /// The header of the pitched array of `cell`s that the walk is at. It goes on to the rows.
    pub(super) fn pitched_rows(&mut self, cell: Element) -> Result<PitchedHeader> {
        let (part, mut bytes) = (self.place.part.clone(), Vec::new());
        for at in (0..part.bytes()).step_by(16) {
            let len = 16.min(part.bytes() - at);
            bytes.extend(
                &self
                    .reader
                    .number(&part.inside(at, len), len)?
                    .to_le_bytes()[..len],
            );
        }
        let header = PitchedHeader::read(&bytes, cell)
            .map_err(|it| self.fail(ErrorKind::InvalidData, it))?;
        self.reach(header.address, header.rows(), header.row)?;
        Ok(header)
    }

    fn pitched_cell(
        &mut self,
        rank: usize,
        cell: Element,
        mut index: usize,
        rest: &mut Steps<'_>,
    ) -> Result<usize> {
        let (header, mut row) = (self.pitched_rows(cell)?, 0);
        for &extent in &header.extents[3 - rank..2] {
            self.choose(index, extent)?;
            (row, index) = (row * extent + index, self.next_index(rest)?);
        }
        self.choose(index, header.extents[2])?;
        Ok(row * header.row.size + index * cell.size)
    }

    fn interleaved_cell(
        &mut self,
        cell: Element,
        row: usize,
        rest: &mut Steps<'_>,
    ) -> Result<usize> {
        let (address, rows) = self.reader.header(&self.place.part)?;
        self.reach(address, rows.div_ceil(GROUP_ROWS), GROUP)?;
        self.choose(row, rows)?;
        let (index, head) = (
            self.next_index(rest)?,
            self.place
                .part
                .inside(row * ROW_HEADER_BYTES, ROW_HEADER_BYTES),
        );
        let head = RowHeader::read(
            &self.reader.number(&head, ROW_HEADER_BYTES)?.to_le_bytes(),
            0,
        );
        self.choose(index, head.len)?;
        self.reach(head.first, index * head.stride + 1, cell)?;
        Ok(index * head.stride * cell.size)
    }

    fn next_index(&self, rest: &mut Steps<'_>) -> Result<usize> {
        match rest.next() {
            Some(Step::Index(index)) => Ok(index),
            _ => Err(self.refuse("a row in this layout is no `Vec`; go on to one of its elements")),
        }
    }
}
