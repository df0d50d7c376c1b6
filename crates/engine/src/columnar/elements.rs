//! Reads the elements of a container from a host mirror, whatever its layout.

use std::borrow::Cow;

use nestra_schema::{Columns, Element, Kind, ListLayout, Schema, Step, TypeIx, ValidationError};

use crate::format::interleaved::{ROW_HEADER_BYTES, RowHeader};
use crate::format::{self, pitched};
use crate::mirror::HostMirror;

/// How the elements of a container are grouped.
pub enum Shape {
    /// They are one list.
    Flat,
    /// They are an array with this length along each axis.
    Grid(Vec<usize>),
    /// They are rows of these lengths.
    Ragged(Vec<usize>),
}

/// The innermost elements of a list, a string, a map or a set.
pub struct Elements<'m> {
    /// Consecutive pieces of the elements, in which they lie as in the default layout.
    pub pieces: Pieces<'m>,
    /// How they are grouped.
    pub shape: Shape,
}

/// The default layout needs only one piece, which is kept without an allocation.
pub enum Pieces<'m> {
    /// All elements.
    One(Cow<'m, [u8]>),
    /// The elements of each row.
    Rows(Vec<&'m [u8]>),
}

/// The bytes of the `len` elements at a device address.
#[inline]
pub fn target(
    mirror: &HostMirror,
    address: u64,
    len: usize,
    element: Element,
) -> Result<&[u8], ValidationError> {
    match len {
        0 => Ok(&[]),
        _ => Ok(mirror.at(mirror.resolve(address, len, element, false)?)),
    }
}

impl<'m> Elements<'m> {
    /// Reads the container of the type `ty` whose header is at the start of `bytes`.
    #[inline]
    pub fn of(
        mirror: &'m HostMirror,
        schema: &Schema,
        ty: TypeIx,
        bytes: &[u8],
    ) -> Result<Self, ValidationError> {
        let (node, (address, len)) = (&schema[ty], format::header(bytes));
        let item = node.kind.target_type();
        let cell = item.map_or(Element::leaf(1, 1), |item| schema[item].element);
        let (bytes, shape) = match node.kind {
            Kind::List { item, layout } if layout != ListLayout::Rows => match layout {
                ListLayout::Soa => (soa(mirror, schema, item, address, len)?.into(), Shape::Flat),
                ListLayout::Interleaved => {
                    let (bytes, lens) = interleaved(mirror, cell, address, len)?;
                    (bytes.into(), Shape::Ragged(lens))
                }
                ListLayout::Pitched(rank) => {
                    return Self::pitched(mirror, cell, rank, &bytes[..node.element.size]);
                }
                _ => return Err(ValidationError::other("its layout cannot be read")),
            },
            _ => (target(mirror, address, len, cell)?.into(), Shape::Flat),
        };
        let pieces = Pieces::One(bytes);
        Ok(Self { pieces, shape })
    }

    fn pitched(
        mirror: &'m HostMirror,
        cell: Element,
        rank: usize,
        header: &[u8],
    ) -> Result<Self, ValidationError> {
        let header = pitched::Header::read(header, cell)?;
        let rows = target(mirror, header.address, header.rows(), header.row)?;
        let rows = rows.chunks_exact(header.row.size);
        let without_padding = |row: &'m [u8]| &row[..header.extents[2] * cell.size];
        Ok(Self {
            pieces: Pieces::Rows(rows.map(without_padding).collect()),
            shape: Shape::Grid(header.extents[3 - rank..].into()),
        })
    }

    /// All elements, side by side.
    #[inline]
    pub fn joined(&self) -> Cow<'_, [u8]> {
        match &self.pieces {
            Pieces::One(bytes) => Cow::Borrowed(bytes),
            Pieces::Rows(rows) => rows.concat().into(),
        }
    }
}

/// Puts the `len` structs whose columns are at `address` together again.
fn soa(
    mirror: &HostMirror,
    schema: &Schema,
    item: TypeIx,
    address: u64,
    len: usize,
) -> Result<Vec<u8>, ValidationError> {
    let (columns, size) = (Columns::of(schema, item), schema[item].element.size);
    let (element, capacity) = columns.run(len);
    let bytes = target(mirror, address, capacity, element)?;
    let mut structs = vec![0; len * size];
    for column in &columns.all {
        let (offset, width) = (offset_in(schema, item, &column.steps), column.element.size);
        let values = bytes[column.place(capacity, 0)..].chunks_exact(width);
        for (to, value) in structs.chunks_exact_mut(size).zip(values) {
            to[offset..offset + width].copy_from_slice(value);
        }
    }
    Ok(structs)
}

/// The offset in the struct `ty` of the field that `steps` lead to.
pub fn offset_in(schema: &Schema, mut ty: TypeIx, steps: &[Step]) -> usize {
    let mut offset = 0;
    for step in steps {
        if let (Kind::Struct { fields, .. }, Step::Field(name)) = (&schema[ty].kind, step)
            && let Some(field) = fields.iter().find(|field| field.name == *name)
        {
            (ty, offset) = (field.ty, offset + field.offset());
        }
    }
    offset
}

/// The elements and the lengths of the `rows` whose headers are at `address`.
fn interleaved(
    mirror: &HostMirror,
    cell: Element,
    address: u64,
    rows: usize,
) -> Result<(Vec<u8>, Vec<usize>), ValidationError> {
    let headers = target(mirror, address, rows, Element::leaf(ROW_HEADER_BYTES, 8))?;
    let (mut elements, mut lens) = (Vec::new(), Vec::with_capacity(rows));
    for row in (0..rows).map(|row| RowHeader::read(headers, row)) {
        let (stride, last) = (row.stride.max(1), row.len.checked_sub(1));
        let spanned = last.map_or(0, |last| last * stride + 1);
        let cells = target(mirror, row.first, spanned, cell)?.chunks_exact(cell.size);
        (cells.step_by(stride)).for_each(|cell| elements.extend_from_slice(cell));
        lens.push(row.len);
    }
    Ok((elements, lens))
}
