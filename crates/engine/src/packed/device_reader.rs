//! The side of a walk that reads a value from the device, and trusts none of its pointers.

use std::ops::Range;

use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_schema::{Element, Reason, TypeIx};

use super::cells::{CELL_BYTES, Cells};
use super::frames::BodyWriter;
use super::pools::Queues;
use super::types::Table;
use super::walk::Side;
use super::windows::Windows;
use crate::device::Engine;
use crate::format;
use crate::mirror::HostMirror;
use crate::traverse::{Pool, Typed};

/// A value that fetches a window for fewer of its bytes than this is too scattered for the cache.
pub(super) const BYTES_PER_LOAD: usize = 16 << 10;

/// The most rows that are read at once, and the most bytes of their elements.
const BATCH_ROWS: usize = 64;
const BATCH_BYTES: usize = 32 << 10;

/// What becomes of the value that a [`DeviceReader`] reads.
pub(super) trait Destination {
    /// Whether it needs only the pointers.
    const SKIPS_DATA: bool;

    /// Takes the next bytes of the body.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Sees the device addresses of a run, and the size of all runs so far. It must fail before owning
    /// pointers that form a cycle have made the walk long.
    fn see_run(&mut self, addresses: Range<u64>, total_bytes: usize) -> Result<()>;
}

/// A body, and the size of all runs that an earlier walk has found.
impl Destination for (BodyWriter<'_, '_>, usize) {
    const SKIPS_DATA: bool = false;

    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write(bytes)
    }

    #[inline(always)]
    fn see_run(&mut self, _: Range<u64>, total_bytes: usize) -> Result<()> {
        match total_bytes <= self.1 {
            true => Ok(()),
            false => Err(error!(
                InvalidData,
                "it has changed while it was being read"
            )),
        }
    }
}

/// The objects of one pool that pointers have led to.
pub(super) struct Numbering<'a> {
    pool: Option<&'a Pool>,
    /// For each object of the pool, one more than its number in the file, or else zero.
    numbers: Vec<u32>,
    /// For each number in the file, the index in the pool.
    indices: Vec<u32>,
}

pub(super) struct DeviceReader<'a, D> {
    mirror: &'a HostMirror,
    windows: Windows<'a>,
    /// The loads that reading the value's allocations from end to end would take, with a margin.
    free_loads: usize,
    /// The size of all runs so far.
    pub total_bytes: usize,
    pub queues: Queues<Numbering<'a>>,
    pub destination: D,
}

impl<'a, D: Destination> DeviceReader<'a, D> {
    /// Prepares to read a value of `mirror`, whose type is `typed` and has this `table`.
    pub fn new(
        engine: &'a Engine,
        mirror: &'a HostMirror,
        (typed, table): (&'a Typed, &Table),
        destination: D,
    ) -> Self {
        let mut regions = mirror.allocations();
        let bytes: u64 = regions.iter().map(|it| it.end - it.start).sum();
        regions.push(engine.heap.addresses());
        let windows = Windows::for_reading(engine.transfers(), regions);
        let shared = (table.indices.iter()).filter(|it| table.entries[it.1].kind == "shared");
        let pools = shared.map(|&(pointer, _)| {
            let pool = typed.pools.iter().find(|it| it.pointer == pointer);
            let (numbers, indices) = (vec![0; pool.map_or(0, Pool::count)], Vec::new());
            (
                pointer,
                Numbering {
                    pool,
                    numbers,
                    indices,
                },
            )
        });
        Self {
            mirror,
            free_loads: 64 + 4 * (bytes / windows.window_bytes) as usize,
            windows,
            total_bytes: 0,
            queues: Queues::new(&typed.schema, pools),
            destination,
        }
    }

    /// The first of the `len` bytes at `at`, or all of them if they are one aligned number.
    ///
    /// If the value is too scattered for the cache, they come from the mirror, which keeps all that it has
    /// fetched. So the number of copies grows with the bytes in any case.
    #[inline(always)]
    fn read(&mut self, at: u64, len: usize) -> Result<(&[u8], &mut D)> {
        let bytes = if self.windows.loads <= self.free_loads + self.total_bytes / BYTES_PER_LOAD {
            let bytes = self.windows.at(at)?;
            &bytes[..len.min(bytes.len())]
        } else {
            let outside = || Self::invalid(Reason::OutOfBounds { address: at, len });
            let offset = self.mirror.offset(at, len).ok_or_else(outside)?;
            self.mirror.at(offset..offset + len)
        };
        Ok((bytes, &mut self.destination))
    }
}

impl<D: Destination> Side for DeviceReader<'_, D> {
    const SKIPS_DATA: bool = D::SKIPS_DATA;

    #[cold]
    fn invalid(cause: impl std::fmt::Display) -> Error {
        error!(InvalidData, "{cause}")
    }

    #[inline(always)]
    fn bytes(&mut self, mut at: u64, mut len: usize, mut see: impl FnMut(&[u8])) -> Result<()> {
        while len > 0 && !D::SKIPS_DATA {
            let (piece, destination) = self.read(at, len)?;
            see(piece);
            destination.write(piece)?;
            (at, len) = (at + piece.len() as u64, len - piece.len());
        }
        Ok(())
    }

    #[inline(always)]
    fn cells(&mut self, at: u64, cells: Cells) -> Result<usize> {
        let (bytes, destination) = self.read(at, cells.span())?;
        let (cells, mut packed) = (cells.within(bytes.len()), [0; CELL_BYTES]);
        cells.gather(bytes, &mut packed);
        (destination.write(&packed[..cells.bytes()])).map(|()| cells.count)
    }

    #[inline(always)]
    fn number(
        &mut self,
        size: usize,
        on_device: impl FnOnce(&mut Self) -> Result<u64>,
    ) -> Result<u64> {
        let number = on_device(self)?;
        self.destination
            .write(&number.to_le_bytes()[..size])
            .map(|()| number)
    }

    #[inline(always)]
    fn load(&mut self, at: u64, size: usize) -> Result<u128> {
        let bytes = self.read(at, size)?.0.get(..size).map(format::number);
        bytes.ok_or_else(|| {
            Self::invalid(Reason::OutOfBounds {
                address: at,
                len: 1,
            })
        })
    }

    #[inline(always)]
    fn store(&mut self, _: u64, _: usize, _: u128) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn run(&mut self, slot: u64, count: usize, element: Element) -> Result<u64> {
        if count == 0 {
            return Ok(0);
        }
        let address = self.word(slot)?;
        let offsets = self.mirror.resolve(address, count, element, true);
        let bytes = offsets.map_err(Self::invalid)?.len();
        self.total_bytes += bytes;
        (self.destination).see_run(address..address + bytes as u64, self.total_bytes)?;
        Ok(address)
    }

    /// An upload places rows one behind the other. So one check of a pointer serves many of them.
    fn touching_rows(
        &mut self,
        at: u64,
        step: usize,
        count: usize,
        element: Element,
    ) -> Result<(usize, usize)> {
        let headers = self.read(at, (count.min(BATCH_ROWS) - 1) * step + 16)?.0;
        let (mut lens, mut rows, mut start, mut total) = ([0u16; BATCH_ROWS], 0, 0, 0);
        let most = BATCH_BYTES / element.size.max(1);
        while let Some(header) = headers.get(rows * step..rows * step + 16) {
            let [address, len]: [u64; 2] = bytemuck::pod_read_unaligned(header);
            start = if total == 0 { address } else { start };
            let touches = address.wrapping_sub(start) == (total * element.size) as u64;
            if len > (most - total) as u64 || (len > 0 && !touches) {
                break;
            }
            (lens[rows], rows, total) = (len as u16, rows + 1, total + len as usize);
        }
        let bytes = total * element.size;
        if bytes == 0 || self.mirror.resolve(start, total, element, true).is_err() {
            return Ok((0, 0));
        }
        if !D::SKIPS_DATA {
            let (mut rest, destination) = self.read(start, bytes)?;
            if rest.len() < bytes {
                return Ok((0, 0));
            }
            for &len in &lens[..rows] {
                let row;
                (row, rest) = rest.split_at(usize::from(len) * element.size);
                destination.write(&u64::from(len).to_le_bytes())?;
                destination.write(row)?;
            }
        }
        self.total_bytes += bytes;
        (self.destination).see_run(start..start + bytes as u64, self.total_bytes)?;
        Ok((rows, total))
    }

    fn shared(&mut self, slot: u64, pool: TypeIx) -> Result<()> {
        let (address, queue) = (self.word(slot)?, self.queues.of(pool));
        let Numbering {
            pool,
            numbers,
            indices,
        } = &mut queue.objects;
        let index = pool.and_then(|pool| pool.index_of(address));
        let index = index.ok_or_else(|| Self::invalid(Reason::UnknownShared { address }))?;
        if numbers[index] == 0 {
            indices.push(index as u32);
            (numbers[index], queue.reached) = (indices.len() as u32, indices.len());
        }
        let number = u64::from(numbers[index] - 1);
        self.destination.write(&number.to_le_bytes())
    }

    fn next_object(&mut self) -> Option<(TypeIx, u64)> {
        let (number, queue) = self.queues.pop()?;
        let (pool, index) = (queue.objects.pool?, queue.objects.indices[number] as usize);
        Some((queue.target, pool.address + (index * pool.stride) as u64))
    }
}
