//! Long tables of rows: arrays of vectors of plain values, or of pointers to plain values.
//!
//! A table may have as many bytes as its rows. So the host keeps nothing of it but the counts of
//! raw pointers, and reads it from the device for each pass.

use std::ops::Range;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::mirror::HostMirror;

use crate::abi::Type;
use crate::shape::{VECTOR_BYTES, WIDE_ALIGN, WORD, array_align};

/// A shorter table is not worth a copy of its own from the device. This number is part of the file
/// format.
pub const LONG_TABLE_ROWS: usize = 256;

/// How many entries of a table are read at once.
const BATCH_ROWS: usize = 16 << 10;

/// Shorter stretches of rows are read more quickly by gathering many of them.
const LONG_STRETCH_BYTES: usize = 1 << 20;

const SMALL_COUNT: usize = u16::MAX as usize;

/// A list of counts that takes no memory while they are equal, and two bytes for each while they
/// are small.
pub enum Counts {
    Equal { count: usize, len: usize },
    Small(Vec<u16>),
    Large(Vec<usize>),
}

impl Default for Counts {
    fn default() -> Self {
        Self::Equal { count: 0, len: 0 }
    }
}

impl Counts {
    pub fn len(&self) -> usize {
        match self {
            Self::Equal { len, .. } => *len,
            Self::Small(all) => all.len(),
            Self::Large(all) => all.len(),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::Equal { count, .. } => *count,
            Self::Small(all) => all[index].into(),
            Self::Large(all) => all[index],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline(always)]
    pub fn push(&mut self, new: usize) {
        match self {
            Self::Equal { count, len } if *len == 0 || *count == new => {
                (*count, *len) = (new, *len + 1)
            }
            Self::Small(all) if new <= SMALL_COUNT => all.push(new as u16),
            Self::Large(all) => all.push(new),
            _ => self.widen_for(new),
        }
    }

    #[cold]
    fn widen_for(&mut self, new: usize) {
        let all = self.iter().chain([new]);
        *self = match *self {
            Self::Equal { count, .. } if new.max(count) <= SMALL_COUNT => {
                Self::Small(all.map(|it| it as u16).collect())
            }
            _ => Self::Large(all.collect()),
        };
    }
}

pub struct Table {
    /// The device address of the first entry.
    pub address: u64,
    pub rows: usize,
    /// The type of the elements of the rows.
    pub element: &'static Type,
    /// The count of each row, unless the entries are vectors.
    pub counts: Option<Counts>,
    pub scan: Scan,
}

/// Where the rows of a table lie on the device.
#[derive(Default)]
pub struct Scan {
    /// Memory that covers the rows. An empty stretch is the address of an empty row. An image keeps
    /// these only if the table [is sequential](Self::is_sequential).
    pub stretches: Vec<Range<u64>>,
    /// Whether the table or a row shares memory with another array, so that the rows cannot follow
    /// the table.
    pub is_shared: bool,
    /// The size of the rows in the image, if they follow the table.
    pub extent: usize,
}

/// The offset of a row of `bytes` behind one that ends at `end`. With segments, rows that touch
/// would be one array.
#[inline(always)]
pub fn place_row(end: usize, bytes: usize, align: usize, has_segments: bool) -> usize {
    let align = array_align(align, bytes);
    (end + usize::from(has_segments) + align - 1) & !(align - 1)
}

/// The offset at which the rows begin that follow a table which ends at `end`.
pub fn rows_start(end: usize, align: usize) -> usize {
    end.next_multiple_of(align.max(WIDE_ALIGN))
}

impl Scan {
    /// Whether the rows follow the table and lie in a few long stretches, as an upload leaves them.
    /// Those can be read from end to end.
    pub fn is_sequential(&self, map: &HostMirror) -> bool {
        let is_readable = |it: &Range<u64>| {
            !it.is_empty() && map.offset(it.start, (it.end - it.start) as usize).is_some()
        };
        !self.is_shared
            && (1..=self.extent / LONG_STRETCH_BYTES).contains(&self.stretches.len())
            && self.stretches.iter().all(is_readable)
    }

    /// Adds the next row. Unless the scan `is_exact`, a stretch also covers the gaps that an upload
    /// leaves.
    #[inline(always)]
    pub fn add(&mut self, table: &Table, row: Range<u64>, has_segments: bool, is_exact: bool) {
        let last = self.stretches.last_mut().filter(|it| !it.is_empty());
        let gap = (last.as_ref()).map_or(u64::MAX, |it| row.start.wrapping_sub(it.end));
        if row.is_empty() && !(has_segments && row.start != 0 && table.counts.is_some()) {
            return;
        }
        let (bytes, touches) = ((row.end - row.start) as usize, gap == 0 && has_segments);
        if bytes > 0 {
            self.extent = place_row(self.extent, bytes, table.element.align, has_segments) + bytes;
        }
        self.is_shared |= touches;
        match last {
            Some(last) if touches || !is_exact && bytes > 0 && gap <= WIDE_ALIGN as u64 => {
                last.end = row.end
            }
            _ => self.stretches.push(row),
        }
    }
}

impl Table {
    /// The size of one entry.
    pub fn width(&self) -> usize {
        self.counts.as_ref().map_or(VECTOR_BYTES, |_| WORD)
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + (self.rows * self.width()) as u64
    }

    /// Shows `see` the device addresses of each row from the row `first` on, once they have been
    /// checked. An empty row may have any address unless the reading `is_strict`. An error of the
    /// kind `InvalidData` is about the next row.
    #[inline(always)]
    pub fn read(
        &self,
        map: &HostMirror,
        (first, is_strict): (usize, bool),
        mut see: impl FnMut(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let (&Type { size, align, .. }, words) = (self.element, self.width() / WORD);
        let offset = (map.offset(self.address, self.rows * self.width()))
            .expect("the table has been checked");
        let (mut batch, mut valid) = (Vec::<u64>::new(), 0..0);
        for first in (first..self.rows).step_by(BATCH_ROWS) {
            batch.resize(words * BATCH_ROWS.min(self.rows - first), 0);
            map.fetch(
                offset + first * self.width(),
                bytemuck::cast_slice_mut(&mut batch),
            );
            map.check()?;
            for (index, entry) in (first..).zip(batch.chunks_exact(words)) {
                let start = entry[0];
                let end = match &self.counts {
                    Some(counts) => {
                        start.saturating_add(counts.get(index).saturating_mul(size) as u64)
                    }
                    None if self.is_vector(entry, is_strict) => entry[1],
                    None => return Err(no_vector(entry)),
                };
                let is_ignored = start == end && (start == 0 || !is_strict);
                let is_known =
                    valid.start <= start && end <= valid.end && start & (align as u64 - 1) == 0;
                if !is_ignored && !is_known {
                    valid = self.check_row(map, start..end)?;
                }
                see(start..end)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn is_vector(&self, entry: &[u64], is_strict: bool) -> bool {
        let (bytes, size) = (entry[1].wrapping_sub(entry[0]), self.element.size as u64);
        let is_whole = match size.is_power_of_two() {
            true => bytes & (size - 1) == 0,
            false => bytes.is_multiple_of(size),
        };
        entry[0] <= entry[1] && is_whole && (entry[2] == entry[1] || !is_strict)
    }

    /// Gives the addresses from the start of a valid `row` to the end of its allocation.
    fn check_row(&self, map: &HostMirror, row: Range<u64>) -> Result<Range<u64>> {
        let (start, bytes) = (row.start, (row.end - row.start) as usize);
        let count = bytes / self.element.size;
        match map.rest(start) {
            None if start == 0 => Err(error!(InvalidData, "it is null, but its count is {count}")),
            _ if !start.is_multiple_of(self.element.align as u64) => {
                Err(error!(InvalidData, "its pointer {start:#x} is misaligned"))
            }
            Some(rest) if bytes <= rest.len() => Ok(start..start + rest.len() as u64),
            _ => Err(error!(
                InvalidData,
                "its {count} elements at {start:#x} reach outside the upload"
            )),
        }
    }
}

#[cold]
fn no_vector(entry: &[u64]) -> error::Error {
    error!(
        InvalidData,
        "{:#x} and {:#x} are not the two ends of a vector", entry[0], entry[1]
    )
}
