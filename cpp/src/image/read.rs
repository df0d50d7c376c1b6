//! Builds an image in new device memory from records that are not trusted, about a MiB at a time.
//!
//! Nothing is written outside that memory. Whether the image fits its type shows only when it is
//! walked.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error::Result;
use nestra_engine::packed::{BodyReader, Frames, THREADED_BYTES, damaged, read_beside};
use nestra_engine::{Buffer, Engine, SparseWriter};

use super::head::{self, Head, TAG_BITS, read_number};
use super::table::{place_row, rows_start};
use crate::shape::{VECTOR_BYTES, WIDE_ALIGN, WORD};

/// An image on the device.
pub struct Loaded {
    pub memory: Buffer,
    pub head: Head,
    /// How many of its bytes the records have given.
    pub supplied: usize,
}

#[inline(always)]
fn write_words(writer: &mut SparseWriter<'_>, address: u64, words: &[u64]) -> Result<()> {
    let bytes = bytemuck::cast_slice(words);
    (writer.at(address, bytes.len())).map(|it| it.copy_from_slice(bytes))
}

/// Some offsets of a file's image, and the device address of the first.
#[derive(Clone)]
struct Area(Range<usize>, u64);

impl Area {
    fn address_of(&self, offset: usize) -> u64 {
        self.1.wrapping_add((offset - self.0.start) as u64)
    }
}

/// Reads the records of one file.
struct Reader<'a, 'i, 'f> {
    body: &'a mut BodyReader<'i, 'f>,
    head: &'a Head,
    /// They cover the image, in the order of their offsets.
    areas: &'a [Area],
    /// The entries of tables have a writer of their own, since they alternate with their rows.
    writer: SparseWriter<'a>,
    entries: SparseWriter<'a>,
    supplied: usize,
}

#[cold]
fn too_long() -> nestra_backend::error::Error {
    damaged("a record does not fit in its place")
}

impl<'a> Reader<'a, '_, '_> {
    fn area_of(&self, offset: usize) -> &'a Area {
        let found = self.areas.iter().rfind(|it| it.0.start <= offset);
        found.expect("the first area starts at 0")
    }

    /// The device address for the `bytes` at `offset`.
    fn place(&mut self, offset: usize, bytes: usize) -> Result<u64> {
        let area = self.area_of(offset);
        self.supplied = self.supplied.saturating_add(bytes);
        (offset.saturating_add(bytes) <= area.0.end)
            .then(|| area.address_of(offset))
            .ok_or_else(too_long)
    }

    /// Takes `len` bytes for `address` from the body.
    #[inline(always)]
    fn bytes(&mut self, mut address: u64, mut len: usize) -> Result<()> {
        while len > 0 {
            let part = len.min(SparseWriter::MOST_BYTES);
            self.body.read(self.writer.at(address, part)?)?;
            (address, len) = (address + part as u64, len - part);
        }
        Ok(())
    }

    fn read_all(mut self) -> Result<usize> {
        let mut offset = 0;
        while offset < self.head.bytes {
            let area = self.area_of(offset).0.clone();
            offset = self.record(offset)?;
            // The zeros that a window adds must not fall on another area.
            if offset >= area.end {
                self.writer.end_window()?;
            }
        }
        (offset == self.head.bytes)
            .then_some(())
            .ok_or_else(too_long)?;
        self.body.finish()?;
        self.entries.finish()?;
        self.writer.finish().map(|()| self.supplied)
    }

    /// Reads the record at `offset`, and gives the offset behind it.
    fn record(&mut self, offset: usize) -> Result<usize> {
        let first = read_number(self.body)?;
        let (tag, number) = (first % (1 << TAG_BITS), first >> TAG_BITS);
        let target = self.area_of(number).address_of(number);
        let words: &[u64] = match tag {
            head::ZEROS => return Ok(offset + number),
            head::BYTES => {
                let address = self.place(offset, number)?;
                return self.bytes(address, number).map(|()| offset + number);
            }
            head::TABLE_OF_POINTERS => return self.table(offset, number, WORD),
            head::TABLE_OF_VECTORS => return self.table(offset, number, VECTOR_BYTES),
            head::NULL => [0; VECTOR_BYTES / WORD]
                .get(..number)
                .ok_or_else(too_long)?,
            head::POINTER => &[target],
            head::SHIFTED_POINTER => &[target.wrapping_add(read_number(self.body)? as u64)],
            _ => {
                let end = target.wrapping_add(read_number(self.body)? as u64);
                &[target, end, end]
            }
        };
        let address = self.place(offset, size_of_val(words))?;
        write_words(&mut self.writer, address, words).map(|()| offset + size_of_val(words))
    }

    /// Reads a table at `offset` whose entries have `width` bytes, and the rows that follow it.
    fn table(&mut self, offset: usize, rows: usize, width: usize) -> Result<usize> {
        let (table_bytes, align) = (rows.saturating_mul(width), read_number(self.body)?);
        let table = self.place(offset, table_bytes)?;
        if !align.is_power_of_two() || align > self.head.align {
            return Err(damaged("the alignment of a row is impossible"));
        }
        let start = rows_start(offset + table_bytes, align);
        let area = self.area_of(start);
        let (first, room) = (
            area.address_of(start),
            area.0.end.checked_sub(start).ok_or_else(too_long)?,
        );
        self.writer.end_window()?;
        let mut end = 0;
        for entry in (table..).step_by(width).take(rows) {
            let bytes = read_number(self.body)?;
            if bytes == 0 {
                continue;
            }
            let row = place_row(end, bytes, align, self.head.has_segments);
            end = Some(row.saturating_add(bytes))
                .filter(|it| *it <= room)
                .ok_or_else(too_long)?;
            let words = [first + row as u64, first + end as u64, first + end as u64];
            match width {
                WORD => write_words(&mut self.entries, entry, &words[..1])?,
                _ => write_words(&mut self.entries, entry, &words)?,
            }
            self.bytes(words[0], bytes)?;
        }
        self.entries.end_window()?;
        self.writer.end_window().map(|()| start + end)
    }
}

impl Loaded {
    fn new(engine: &Arc<Engine>, head: Head) -> Result<Self> {
        let memory = Buffer::new(engine, head.bytes, head.align)?;
        memory.zero(0..head.bytes)?;
        Ok(Self {
            memory,
            head,
            supplied: 0,
        })
    }

    fn read_records(
        memory: &Buffer,
        head: &Head,
        areas: &[Area],
        body: &mut BodyReader<'_, '_>,
    ) -> Result<usize> {
        let writer = || SparseWriter::new(memory.engine().transfers(), head.bytes);
        Reader {
            body,
            head,
            areas,
            writer: writer(),
            entries: writer(),
            supplied: 0,
        }
        .read_all()
    }

    /// Reads the image for a handle whose type has this `name`, and whose root has at most `stars`
    /// levels. Only the calling thread uses `input`.
    pub fn read(
        engine: &Arc<Engine>,
        (name, stars): (&str, usize),
        input: &mut Frames<'_>,
    ) -> Result<Self> {
        let mut head = Head::read_header(name, input)?;
        let is_threaded = head.bytes >= THREADED_BYTES && engine.transfers().threads() > 1;
        let read = move |input: &mut Frames<'_>| {
            let body = &mut BodyReader::new(input);
            head.read_body(body, stars)?;
            let mut loaded = Self::new(engine, head)?;
            let whole = Area(0..loaded.head.bytes, loaded.memory.address());
            loaded.supplied = Self::read_records(&loaded.memory, &loaded.head, &[whole], body)?;
            Ok(loaded)
        };
        if is_threaded {
            read_beside(input, read)
        } else {
            read(input)
        }
    }

    /// Makes one `std::vector` of the elements of those in `inputs`.
    pub fn join(engine: &Arc<Engine>, name: &str, inputs: &mut [&mut Frames<'_>]) -> Result<Self> {
        let (mut pieces, mut joined) = (
            Vec::new(),
            Head {
                align: WIDE_ALIGN,
                ..Head::default()
            },
        );
        for input in inputs {
            let (mut head, mut body) = (
                Head::read_header(name, input)?,
                BodyReader::new(&mut **input),
            );
            head.read_body(&mut body, 0)?;
            joined.align = joined.align.max(head.align);
            joined.has_segments |= head.has_segments;
            joined.types.append(&mut head.types);
            pieces.push((head, body));
        }
        let (align, list_bytes) = (
            joined.align,
            pieces.iter().map(|it| it.0.elements.len()).sum::<usize>(),
        );
        let (mut next_element, mut end) = (align, align + list_bytes);
        // What lies before and behind the elements keeps its alignment, and touches nothing.
        let mut place = |offsets: Range<usize>| {
            let start = (end + 1).next_multiple_of(align) + offsets.start % align;
            end = start + offsets.len();
            Area(offsets, start as u64)
        };
        let all_areas = Vec::from_iter(pieces.iter().map(
            |(
                Head {
                    elements, bytes, ..
                },
                _,
            )| {
                let own = Area(elements.clone(), next_element as u64);
                next_element += elements.len();
                [place(0..elements.start), own, place(elements.end..*bytes)]
            },
        ));
        let mut loaded = Self::new(
            engine,
            Head {
                bytes: end,
                ..joined
            },
        )?;
        let base = loaded.memory.address();
        for ((head, mut body), areas) in pieces.into_iter().zip(all_areas) {
            let areas = areas.map(|Area(offsets, start)| Area(offsets, base + start));
            loaded.supplied += Self::read_records(&loaded.memory, &head, &areas, &mut body)?;
        }
        if list_bytes > 0 {
            let root = [0, list_bytes, list_bytes].map(|it| base + (align + it) as u64);
            engine
                .transfers()
                .write(base, bytemuck::cast_slice(&root))?;
        }
        Ok(loaded)
    }
}
