//! The arrays that one job of a walk has met, in a compact encoding.
//!
//! An array is two numbers: its size with its flags, and its distance from the end of the array
//! before it. A size of 0 is followed by how often the last array's numbers repeat.

use std::ops::Range;

use super::numbers::{read, unzigzag, write, zigzag};
use super::pointers::{PointerWriter, decode};
use crate::abi::FieldKind;
use crate::value::{Field, Units, Values};

/// A larger distance starts a new stretch. A smaller one takes one unit.
const MAX_GAP: usize = (1 << 14) - 1;

/// A page with more stretches than this counts as scattered.
const MAX_STRETCHES: usize = 256;

/// No array is at this distance from another.
const NO_GAP: usize = 1 << 63;

/// What is known of an array besides its place.
#[derive(Clone, Copy, PartialEq)]
pub struct Flags(usize);

impl Flags {
    const BITS: u32 = 4;

    /// A raw pointer leads to the array, so code may step from it into an array that it touches.
    pub const RAW: Self = Self(1);
    /// The array holds pointers.
    pub const POINTERS: Self = Self(2);
    /// A download writes all of the array that is no pointer.
    pub const WRITABLE: Self = Self(4);
    /// The array is one shared object.
    pub const OBJECT: Self = Self(8);

    #[inline(always)]
    pub fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    #[inline(always)]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    fn only_if(self, condition: bool) -> Self {
        Self(self.0 * usize::from(condition))
    }

    /// The flags of a row that a field of this `kind` leads to.
    #[inline(always)]
    pub fn of_row(kind: FieldKind, is_writable: bool) -> Self {
        let is_raw = matches!(kind, FieldKind::Array | FieldKind::String);
        (Self::RAW.only_if(is_raw)).and(Self::WRITABLE.only_if(is_writable))
    }

    /// The flags of any `values` that a field of this `kind` leads to.
    #[inline(always)]
    pub fn of(kind: FieldKind, values: &Values) -> Self {
        let is_object = kind == FieldKind::Object;
        let is_writable = values.is_writable && !values.may_be_read_only && !is_object;
        Self::of_row(kind, is_writable)
            .and(Self::POINTERS.only_if(values.has_fields()))
            .and(Self::OBJECT.only_if(is_object))
    }
}

/// One array of a page.
#[derive(Clone, Copy, PartialEq)]
pub struct Array {
    /// It is 0 for scratch.
    pub start: usize,
    pub bytes: usize,
    pub flags: Flags,
}

impl Array {
    pub fn end(self) -> usize {
        self.start + self.bytes
    }
}

/// An array, and `repeats` more of its size and its flags, each `gap` behind the one before.
#[derive(Clone, Copy)]
pub struct Series {
    pub first: Array,
    pub gap: usize,
    pub repeats: usize,
}

impl Series {
    #[inline(always)]
    fn array(self, index: usize) -> Array {
        let step = self.first.bytes.wrapping_add(self.gap);
        let start = self.first.start.wrapping_add(index.wrapping_mul(step));
        Array {
            start,
            ..self.first
        }
    }

    #[inline(always)]
    pub fn arrays(self) -> impl Iterator<Item = Array> {
        (0..self.repeats + 1).map(move |index| self.array(index))
    }
}

/// Decodes a page.
#[derive(Clone, Copy, Default)]
pub(super) struct SeriesIter<'a> {
    units: &'a [u16],
    /// The end of the last array.
    end: usize,
}

impl Iterator for SeriesIter<'_> {
    type Item = Series;

    #[inline(always)]
    fn next(&mut self) -> Option<Series> {
        let (size, gap) = (read(&mut self.units)?, unzigzag(read(&mut self.units)?));
        let repeats = match self.units {
            [0, rest @ ..] => {
                self.units = rest;
                read(&mut self.units)?
            }
            _ => 0,
        };
        let first = Array {
            start: self.end.wrapping_add(gap),
            bytes: size >> Flags::BITS,
            flags: Flags(size & ((1 << Flags::BITS) - 1)),
        };
        let series = Series {
            first,
            gap,
            repeats,
        };
        self.end = series.array(repeats).end();
        Some(series)
    }
}

/// Hashes two numbers, for the key of a page.
pub fn mix(a: u64, b: u64) -> u64 {
    const ODD: u64 = 0xd6e8_feb8_6659_fd93;
    let product = ((a ^ a >> 32).wrapping_mul(ODD) ^ b)
        .wrapping_add(1)
        .wrapping_mul(ODD);
    product ^ product >> 32
}

#[derive(Default)]
pub struct Page {
    /// Identifies the job by its place in the value. It does not depend on host addresses or
    /// timing.
    pub(super) key: u64,
    units: Units,
    /// The pointer of each array that is neither scratch nor an object. Only an upload records them.
    pointers: Units,
    /// The greatest alignment that the type of an array asks for.
    pub(super) align: usize,
    /// The host memory that the arrays lie in. Unless the page is scattered, the arrays within each
    /// stretch follow each other in ascending order.
    pub(super) stretches: Vec<Range<usize>>,
    pub(super) is_scattered: bool,
    /// Whether a raw array may start where the array before it ends.
    pub(super) may_touch: bool,
    /// Whether two arrays are known to overlap, or to be raw and to touch.
    pub(super) has_contact: bool,
}

impl Page {
    /// Whether both pages list the same arrays.
    pub(super) fn matches(&self, other: &Self) -> bool {
        // The same arrays may be encoded in two ways, if one walk took a fast path and the other
        // did not.
        *self.units == *other.units || self.arrays().eq(other.arrays())
    }

    /// The arrays in order, scratch included. Each comes with how many like it follow, and their
    /// distance.
    #[inline]
    pub(super) fn series(&self) -> SeriesIter<'_> {
        let (units, end) = (&self.units[..], 0);
        SeriesIter { units, end }
    }

    /// The arrays in order, scratch included.
    #[inline]
    pub(super) fn arrays(&self) -> impl Iterator<Item = Array> {
        self.series().flat_map(Series::arrays)
    }

    /// Whether the arrays of both pages have the same sizes.
    pub(super) fn has_sizes_of(&self, other: &Self) -> bool {
        let size = |array: Array| array.bytes;
        self.key == other.key && self.arrays().map(size).eq(other.arrays().map(size))
    }

    /// The arrays that have host memory.
    pub(super) fn host_arrays(&self) -> impl Iterator<Item = Array> {
        self.arrays().filter(|array| array.start != 0)
    }

    /// The same, each with the host address of its pointer, which is 0 for an object.
    pub(super) fn with_pointers(&self) -> impl Iterator<Item = (Array, usize)> {
        let mut pointers = decode(&self.pointers);
        (self.host_arrays()).map_while(move |array| match array.flags.has(Flags::OBJECT) {
            true => Some((array, 0)),
            false => Some((array, pointers.next()?)),
        })
    }
}

/// Writes one [`Page`].
pub struct PageWriter {
    page: Page,
    pub pointers: PointerWriter,
    /// The end of the last array, and its two numbers. The distance is [`NO_GAP`] if the next array
    /// must not be written as a repeat.
    end: usize,
    size: usize,
    gap: usize,
    repeats: usize,
    /// Where the current stretch starts, or 0 if there is none.
    stretch_start: usize,
}

impl Default for PageWriter {
    #[inline]
    fn default() -> Self {
        Self {
            page: Page::default(),
            pointers: PointerWriter::default(),
            end: 0,
            size: 0,
            gap: NO_GAP,
            repeats: 0,
            stretch_start: 0,
        }
    }
}

impl PageWriter {
    /// Adds an array that is not empty. `start` is 0 for scratch.
    #[inline(always)]
    pub fn add(&mut self, start: usize, bytes: usize, flags: Flags) {
        let (size, gap) = (bytes << Flags::BITS | flags.0, start.wrapping_sub(self.end));
        if (size, gap) == (self.size, self.gap) {
            self.repeats += 1;
        } else if size < 0x8000 && gap <= MAX_GAP && self.can_append(gap) {
            self.page.units.push([size as u16, (gap << 1) as u16]);
            (self.size, self.gap) = (size, gap);
        } else {
            self.add_unusual(start, size, gap);
        }
        self.end = start + bytes;
    }

    /// Adds each start and size of `rows` that is not empty.
    #[inline(always)]
    pub fn add_rows(&mut self, rows: impl ExactSizeIterator<Item = (usize, usize)>, flags: Flags) {
        self.add_rows_or(rows, flags, |_, _| {});
    }

    /// The same, and adds their pointers, which follow each other from the host address `first` on.
    #[inline(always)]
    pub fn add_table(
        &mut self,
        rows: impl ExactSizeIterator<Item = (usize, usize)>,
        (first, stride): (usize, usize),
        flags: Flags,
    ) {
        let (count, mut done) = (rows.len(), 0);
        let mut add_until = |pointers: &mut PointerWriter, end: usize| {
            pointers.add_table(first + done * stride, stride, end - done);
            done = end + 1;
        };
        self.add_rows_or(rows, flags, |pointers, left| {
            add_until(pointers, count - left - 1)
        });
        add_until(&mut self.pointers, count);
    }

    /// This is [`add`](Self::add) with its state in registers, and with a short cut for a scattered page,
    /// which needs only its hull. For an empty row, `skip` is told how many rows follow.
    #[inline(never)]
    fn add_rows_or(
        &mut self,
        mut rows: impl ExactSizeIterator<Item = (usize, usize)>,
        flags: Flags,
        mut skip: impl FnMut(&mut PointerWriter, usize),
    ) {
        let (mut end, mut last, mut repeats) = (self.end, (self.size, self.gap), self.repeats);
        while let Some((start, bytes)) = rows.next() {
            if bytes == 0 {
                skip(&mut self.pointers, rows.len());
                continue;
            }
            let (size, gap) = (bytes << Flags::BITS | flags.0, start.wrapping_sub(end));
            if size == last.0 && gap == last.1 {
                repeats += 1;
            } else if size < 0x8000
                && gap.wrapping_sub(1) < MAX_GAP
                && repeats == 0
                && self.stretch_start != 0
            {
                self.page.units.push([size as u16, (gap << 1) as u16]);
                last = (size, gap);
            } else if let ([all], true, 0) = (
                &mut self.page.stretches[..],
                self.page.is_scattered,
                repeats,
            ) {
                let lowest = if self.stretch_start == 0 {
                    start
                } else {
                    start.min(self.stretch_start)
                };
                *all = all.start.min(lowest)..all.end.max(start + bytes).max(end);
                self.stretch_start = start;
                self.write_array(size, gap);
                last = (size, NO_GAP);
            } else {
                (self.end, (self.size, self.gap), self.repeats) = (end, last, repeats);
                self.add_unusual(start, size, gap);
                (last, repeats) = ((self.size, self.gap), self.repeats);
            }
            end = start + bytes;
        }
        (self.end, (self.size, self.gap), self.repeats) = (end, last, repeats);
    }

    /// Whether an array at a small distance tells nothing new about the page.
    #[inline(always)]
    fn can_append(&self, gap: usize) -> bool {
        self.repeats == 0 && self.stretch_start != 0 && (gap > 0 || self.page.has_contact)
    }

    /// Adds `values` that a field of this `kind` leads to, unless there are none.
    #[inline]
    pub fn add_values(&mut self, kind: FieldKind, values: &Values) {
        if values.count() > 0 {
            self.page.align = self.page.align.max(values.shape().ty.align);
            self.add(values.address(), values.bytes(), Flags::of(kind, values));
        }
    }

    /// Adds the pointer of a `field` whose `values` have just been added.
    #[inline]
    pub fn add_pointer(&mut self, field: &Field<'_>, values: &Values) {
        if values.count() > 0 && !values.is_scratch() {
            self.pointers.add(field.address());
        }
    }

    /// Adds one of the shared objects in `pool`.
    #[inline]
    pub fn add_object(&mut self, pool: &Values, index: usize) {
        if let Some(object) = pool.get(index) {
            self.page.align = self.page.align.max(pool.shape().ty.align);
            let flags = Flags::of(FieldKind::Object, pool);
            self.add(object.address(), object.len(), flags);
        }
    }

    #[inline(never)]
    fn add_unusual(&mut self, start: usize, size: usize, gap: usize) {
        self.write_repeats();
        self.write_array(size, gap);
        let (is_open, last_size) = (
            self.stretch_start != 0,
            std::mem::replace(&mut self.size, size),
        );
        self.gap = gap;
        if is_open && gap <= MAX_GAP {
            let touches = gap == 0 && Flags(size).has(Flags::RAW);
            self.page.may_touch |= touches;
            self.page.has_contact |= touches && Flags(last_size).has(Flags::RAW);
            return;
        }
        let last = self.end - (last_size >> Flags::BITS)..self.end;
        let overlaps = is_open && last.contains(&start);
        self.page.has_contact |= overlaps;
        self.page.may_touch |= overlaps;
        self.end_stretch();
        self.stretch_start = start;
        if start != 0 {
            self.gap = NO_GAP;
        }
    }

    #[inline(always)]
    fn write_array(&mut self, size: usize, gap: usize) {
        write(&mut self.page.units, size);
        write(&mut self.page.units, zigzag(gap));
    }

    #[inline(always)]
    fn write_repeats(&mut self) {
        if self.repeats > 0 {
            let repeats = std::mem::take(&mut self.repeats);
            write(&mut self.page.units, 0);
            write(&mut self.page.units, repeats);
        }
    }

    #[inline(always)]
    fn end_stretch(&mut self) {
        let (page, stretch) = (&mut self.page, self.stretch_start..self.end);
        let hull = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        match &mut page.stretches[..] {
            _ if stretch.start == 0 => {}
            [all] if page.is_scattered => *all = hull(all.clone(), stretch),
            earlier if earlier.len() < MAX_STRETCHES => page.stretches.push(stretch),
            _ => {
                page.stretches = vec![page.stretches.drain(..).fold(stretch, hull)];
                page.is_scattered = true;
            }
        }
    }

    /// Whether two arrays so far are known to overlap, or to be raw and to touch.
    pub fn has_contact(&self) -> bool {
        self.page.has_contact
    }

    /// The page, unless it has no array.
    pub(super) fn finish(mut self, key: u64) -> Option<Page> {
        self.write_repeats();
        self.end_stretch();
        (self.page.key, self.page.pointers) = (key, self.pointers.finish());
        (!self.page.units.is_empty()).then_some(self.page)
    }
}
