//! Writes the records of an image as frames. Their bytes come from the device, about a MiB at a
//! time.

use std::ops::Range;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::Stretch;
use nestra_engine::packed::{BodyWriter, Frames, THREADED_BYTES, Windows, write_ahead};

use super::head::{self, TAG_BITS, push_number, work_limit};
use super::layout::{Image, Record};
use super::table::Table;
use crate::abi::Type;
use crate::shape::{ALIGN, VECTOR_BYTES, WORD};

/// A batch ends once it has this many bytes from the device, or this many pieces, or this many
/// bytes of numbers.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_PIECES: usize = 16 << 10;
const BATCH_NUMBER_BYTES: usize = 256 << 10;

/// Sequential rows are passed on in parts of about this size, which stay in the fastest cache.
const COLLECTED_BYTES: usize = 8 << 10;

/// Pieces that are at most this far apart are read as one stretch.
const GAP_BYTES: u64 = 512;

/// The next part of the body, whose bytes from the device have yet to be read.
struct Batch<'a, 'f> {
    image: &'a Image,
    body: BodyWriter<'a, 'f>,
    /// The tags and the other numbers of the records.
    numbers: Vec<u8>,
    pieces: Vec<Piece>,
    /// The bytes to read into `buffer`, and the end of the allocation of the last ones.
    stretches: Vec<Stretch>,
    allocation_end: u64,
    buffer: Vec<u8>,
}

/// Some bytes of the buffer, and how many bytes of the numbers come before them.
struct Piece {
    numbers: usize,
    offsets: Range<usize>,
    /// The bits of a value that are no padding, and the offset in a value of the first byte.
    mask: Mask,
    phase: usize,
}

type Mask = &'static [u8];

/// The mask of `ty`. It is empty if the type has no padding, or if the compiler cannot tell.
pub fn mask_of(ty: &Type) -> Mask {
    let bits = ty.value_bits();
    if bits.iter().all(|it| *it == u8::MAX) {
        &[]
    } else {
        bits
    }
}

/// Clears the padding in `bytes`, whose first has the offset `phase` in an array of values with
/// this `mask`.
#[inline]
pub fn clear_padding(bytes: &mut [u8], mask: Mask, phase: usize) {
    if mask.is_empty() {
        return;
    }
    let first = &mask[phase % mask.len()..];
    let (start, rest) = bytes.split_at_mut(first.len().min(bytes.len()));
    for (value, mask) in [(start, first)]
        .into_iter()
        .chain(rest.chunks_mut(mask.len()).map(|it| (it, mask)))
    {
        (value.iter_mut().zip(mask)).for_each(|(byte, bits)| *byte &= bits);
    }
}

impl Batch<'_, '_> {
    #[inline(always)]
    fn number(&mut self, number: usize) -> Result<()> {
        push_number(&mut self.numbers, number);
        match self.numbers.len() < BATCH_NUMBER_BYTES {
            true => Ok(()),
            false => self.flush(),
        }
    }

    fn start(&mut self, tag: usize, number: usize) -> Result<()> {
        self.number(number << TAG_BITS | tag)
    }

    /// Adds the bytes at `addresses`, which lie in one allocation.
    #[inline(always)]
    fn bytes(&mut self, mut addresses: Range<u64>, mask: Mask, mut phase: usize) -> Result<()> {
        while !addresses.is_empty() {
            let (from, bytes) = (
                addresses.start,
                (addresses.end - addresses.start).min(BATCH_BYTES as u64),
            );
            let last = match self.stretches.last_mut() {
                Some(last)
                    if from.wrapping_sub(last.from + last.bytes) <= GAP_BYTES
                        && from < self.allocation_end =>
                {
                    last
                }
                _ => self.start_stretch(from),
            };
            last.bytes = from + bytes - last.from;
            let end = (last.to + last.bytes) as usize;
            let (numbers, offsets) = (self.numbers.len(), end - bytes as usize..end);
            self.pieces.push(Piece {
                numbers,
                offsets,
                mask,
                phase,
            });
            if end >= BATCH_BYTES || self.pieces.len() == BATCH_PIECES {
                self.flush()?;
            }
            (addresses.start, phase) = (from + bytes, phase + bytes as usize);
        }
        Ok(())
    }

    /// A stretch is as aligned in the buffer as it is on the device, so that a kernel can copy wide
    /// words.
    fn start_stretch(&mut self, from: u64) -> &mut Stretch {
        let end = self.stretches.last().map_or(0, |it| it.to + it.bytes);
        let to = end.next_multiple_of(ALIGN as u64) + from % ALIGN as u64;
        self.allocation_end = from + self.image.map.rest(from).map_or(0, |it| it.len() as u64);
        self.stretches.push(Stretch { from, to, bytes: 0 });
        self.stretches.last_mut().expect("one has been added")
    }

    #[inline(never)]
    fn flush(&mut self) -> Result<()> {
        let end = self.pieces.last().map_or(0, |it| it.offsets.end);
        self.buffer.resize(self.buffer.len().max(end), 0);
        (self.image.engine).read_stretches(&self.stretches, &mut self.buffer[..end])?;
        let mut written = 0;
        for piece in self.pieces.drain(..) {
            let bytes = &mut self.buffer[piece.offsets];
            clear_padding(bytes, piece.mask, piece.phase);
            self.body.write(&self.numbers[written..piece.numbers])?;
            self.body.write(bytes)?;
            written = piece.numbers;
        }
        self.body.write(&self.numbers[written..])?;
        self.numbers.clear();
        self.stretches.clear();
        Ok(())
    }

    /// Adds the `record` at `offset`, and gives the offset behind it.
    fn record(&mut self, offset: usize, record: Record<'_>) -> Result<usize> {
        let bytes = match record {
            Record::Bytes(addresses, of) => {
                let bytes = (addresses.end - addresses.start) as usize;
                let (mask, start) = of.map_or((&[][..], 0), |(ty, start)| (mask_of(ty), start));
                self.start(head::BYTES, bytes)?;
                self.bytes(addresses.clone(), mask, (addresses.start - start) as usize)?;
                bytes
            }
            Record::Unused(bytes) => {
                self.start(head::BYTES, bytes)?;
                (0..bytes)
                    .try_for_each(|_| self.number(0))
                    .map(|()| bytes)?
            }
            Record::Null(count) => self.start(head::NULL, count).map(|()| count * WORD)?,
            Record::Pointer { target, shift: 0 } => {
                self.start(head::POINTER, target).map(|()| WORD)?
            }
            Record::Pointer { target, shift } => {
                self.start(head::SHIFTED_POINTER, target)?;
                self.number(shift).map(|()| WORD)?
            }
            Record::Vector(offsets) => {
                self.start(head::VECTOR, offsets.start)?;
                self.number(offsets.len()).map(|()| VECTOR_BYTES)?
            }
            Record::Table(table) => {
                let tag = (table.counts.as_ref())
                    .map_or(head::TABLE_OF_VECTORS, |_| head::TABLE_OF_POINTERS);
                let (image, mask) = (self.image, mask_of(table.element));
                self.start(tag, table.rows)?;
                self.number(table.element.align)?;
                if mask.is_empty() && table.scan.is_sequential(&image.map) {
                    return self.sequential_rows(table, offset);
                }
                return image.rows(table, offset, |row, _| {
                    self.number((row.end - row.start) as usize)?;
                    self.bytes(row, mask, 0)
                });
            }
        };
        Ok(offset + bytes)
    }

    /// Adds the rows of a `table` at `offset` straight from staging buffers, and gives the offset
    /// behind them. They are collected among the numbers, since no piece comes between.
    fn sequential_rows(&mut self, table: &Table, offset: usize) -> Result<usize> {
        self.flush()?;
        let (image, body, collected) = (self.image, &mut self.body, &mut self.numbers);
        let mut windows =
            Windows::for_reading(image.engine.transfers(), table.scan.stretches.clone());
        image.rows(table, offset, |mut row, _| {
            push_number(collected, (row.end - row.start) as usize);
            loop {
                if collected.len() >= COLLECTED_BYTES {
                    body.write(collected)?;
                    collected.clear();
                }
                if row.is_empty() {
                    return Ok(());
                }
                let window = windows.at(row.start)?;
                let bytes = (row.end - row.start).min(window.len().min(COLLECTED_BYTES) as u64);
                collected.extend_from_slice(&window[..bytes as usize]);
                row.start += bytes;
            }
        })
    }

    /// Adds the zeros from the offset `end` up to `offset`.
    fn zeros(&mut self, end: usize, offset: usize) -> Result<()> {
        match offset - end {
            0 => Ok(()),
            bytes => self.start(head::ZEROS, bytes),
        }
    }
}

impl Image {
    /// Gives `output` the frames of the value, whose handle has a type of this `name`. Only the
    /// calling thread uses `output`.
    pub fn write(&self, name: &str, output: &mut Frames<'_>) -> Result<()> {
        if self.contents.work > work_limit(self.supplied()) {
            return Err(error!(
                InvalidArgument,
                "cannot save or send this `{name}`: its pointers lead to the same structs so often \
                 that no reader could tell the file from a hostile one. Put those structs in an \
                 object that `f.object` shares"
            ));
        }
        match self.head.bytes < THREADED_BYTES || self.engine.transfers().threads() == 1 {
            true => self.write_here(name, output),
            false => write_ahead(output, |piped| self.write_here(name, piped)),
        }
    }

    /// Like [`write`](Self::write), for a reader that checks nothing, and with no second thread.
    pub fn write_here(&self, name: &str, output: &mut Frames<'_>) -> Result<()> {
        let mut batch = Batch {
            image: self,
            body: self.head.write(name, output)?,
            numbers: Vec::new(),
            pieces: Vec::new(),
            stretches: Vec::new(),
            allocation_end: 0,
            buffer: Vec::new(),
        };
        let mut end = 0;
        self.records(|offset, record| {
            batch.zeros(end, offset)?;
            batch.record(offset, record).map(|behind| end = behind)
        })?;
        batch.zeros(end, self.head.bytes)?;
        batch.flush()?;
        batch.body.finish()
    }
}
