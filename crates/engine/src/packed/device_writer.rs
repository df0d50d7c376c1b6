//! The side of a walk that builds a value in new device memory, and trusts no byte of its file.

use std::ops::Range;

use nestra_backend::ALLOCATION_ALIGN;
use nestra_backend::error::{Error, Result};
use nestra_schema::{Columns, Element, Kind, ListLayout, Schema, TypeIx};

use super::cells::{CELL_BYTES, Cells};
use super::frames::{BodyReader, damaged};
use super::header::Totals;
use super::pools::Queues;
use super::walk::Side;
use super::windows::Windows;
use crate::format;
use crate::format::interleaved::{GROUP_ROWS, ROW_HEADER_BYTES};
use crate::traverse::Pool;

/// A run of this size is aligned as a plain CUDA allocation would be.
const LARGE_BYTES: usize = 64 << 10;

/// The device memory that is still free. Runs are placed one behind the other.
pub(super) struct Space(pub Range<u64>);

impl Space {
    #[inline(always)]
    pub fn take(&mut self, count: usize, element: Element) -> Result<u64> {
        let is_large = count.saturating_mul(element.size) >= LARGE_BYTES;
        let align = element
            .align
            .max(if is_large { ALLOCATION_ALIGN } else { 1 });
        let run = Element { align, ..element }.place(self.0.start as usize, count);
        if run.end as u64 > self.0.end {
            return Err(damaged("its value is larger than its header says"));
        }
        self.0.start = run.end as u64;
        Ok(run.start as u64)
    }

    /// The most space that containers of the type `ty` can take for what they hold.
    pub fn needed(schema: &Schema, ty: TypeIx, totals: Totals) -> usize {
        let (kind, byte) = (&schema[ty].kind, Element::leaf(1, 1));
        let cell = kind.target_type().map_or(byte, |item| schema[item].element);
        let [runs, rows, cells] = [totals.containers, totals.rows, totals.elements].map(u128::from);
        let (size, align) = (cell.size as u128, cell.align as u128);
        // The runs of the layouts are aligned to at most this, or else as their elements are.
        let line = format::LINE_BYTES as u128;
        let bytes = match *kind {
            Kind::List {
                item,
                layout: ListLayout::Soa,
            } => {
                let columns = Columns::of(schema, item);
                (cells + cells.min(runs * 32)) * columns.run(0).0.size as u128
                    + runs.min(cells / 32) * line
            }
            Kind::List {
                layout: ListLayout::Pitched(_),
                ..
            } => {
                let step = line >> cell.size.trailing_zeros().min(line.ilog2());
                let bytes = (cells + cells.min(rows * step) + rows) * size;
                bytes + bytes.min(runs * line)
            }
            Kind::List {
                layout: ListLayout::Interleaved,
                ..
            } => {
                let headers = rows + runs.min(rows) * GROUP_ROWS as u128;
                // A tile is at most a third padding, and the gap before it is less than one of its levels.
                headers * ROW_HEADER_BYTES as u128 + (cells * 3 / 2 + 2 * rows.min(cells)) * size
            }
            Kind::List {
                layout: ListLayout::Csr,
                ..
            } => (rows + 2 * runs) * 8 + cells * size,
            _ => cells * size,
        };
        let gaps =
            runs.min(cells + rows) * (align - 1) + bytes / (LARGE_BYTES / ALLOCATION_ALIGN) as u128;
        (bytes + gaps).try_into().unwrap_or(usize::MAX)
    }
}

/// A pool that is being filled, and the indices in it of the objects of the file that is being read.
pub(super) struct Filling {
    pub pool: Pool,
    pub of_file: Range<usize>,
}

pub(super) struct DeviceWriter<'a, 'i, 'f> {
    pub windows: Windows<'a>,
    pub space: Space,
    pub queues: Queues<Filling>,
    /// The file that is being read.
    pub body: BodyReader<'i, 'f>,
}

impl Side for DeviceWriter<'_, '_, '_> {
    fn invalid(cause: impl std::fmt::Display) -> Error {
        damaged(cause)
    }

    #[inline(always)]
    fn bytes(&mut self, mut at: u64, mut len: usize, mut see: impl FnMut(&[u8])) -> Result<()> {
        while len > 0 {
            let window = self.windows.at(at)?;
            let count = len.min(window.len());
            self.body.read(&mut window[..count])?;
            see(&window[..count]);
            (at, len) = (at + count as u64, len - count);
        }
        Ok(())
    }

    #[inline(always)]
    fn cells(&mut self, at: u64, cells: Cells) -> Result<usize> {
        let window = self.windows.at(at)?;
        let (cells, mut packed) = (cells.within(window.len()), [0; CELL_BYTES]);
        self.body.read(&mut packed[..cells.bytes()])?;
        cells.scatter(&packed, window);
        Ok(cells.count)
    }

    #[inline(always)]
    fn number(&mut self, size: usize, _: impl FnOnce(&mut Self) -> Result<u64>) -> Result<u64> {
        let mut bytes = [0; 8];
        self.body.read(&mut bytes[..size])?;
        Ok(u64::from_le_bytes(bytes))
    }

    #[inline(always)]
    fn load(&mut self, at: u64, size: usize) -> Result<u128> {
        Ok(format::number(&self.windows.at(at)?[..size]))
    }

    #[inline(always)]
    fn store(&mut self, at: u64, size: usize, number: u128) -> Result<()> {
        self.windows.at(at)?[..size].copy_from_slice(&number.to_le_bytes()[..size]);
        Ok(())
    }

    #[inline(always)]
    fn run(&mut self, slot: u64, count: usize, element: Element) -> Result<u64> {
        let address = match count {
            0 => 0,
            _ => self.space.take(count, element)?,
        };
        self.store(slot, 8, address.into()).map(|()| address)
    }

    fn shared(&mut self, slot: u64, pool: TypeIx) -> Result<()> {
        let (number, queue) = (self.number(8, |_| Ok(0))?, self.queues.of(pool));
        let Filling { pool, of_file } = &queue.objects;
        let index = of_file.start.saturating_add(number as usize);
        if index > queue.reached || index >= of_file.end {
            return Err(damaged(format!(
                "a pointer leads to the unknown shared object {number}"
            )));
        }
        queue.reached = queue.reached.max(index + 1);
        let address = pool.address + (index * pool.stride) as u64;
        self.store(slot, 8, address.into())
    }

    fn next_object(&mut self) -> Option<(TypeIx, u64)> {
        let (index, queue) = self.queues.pop()?;
        let pool = &queue.objects.pool;
        Some((queue.target, pool.address + (index * pool.stride) as u64))
    }
}
