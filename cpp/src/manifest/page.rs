//! The arrays that one job of a walk has met, in a compact encoding.
//!
//! An array is two numbers: its size with its flags, and its distance from the end of the array before
//! it. A size of 0 is followed by how often the last array's numbers repeat. Each number takes as many
//! 16-bit units as it needs, of which the high bit says that another follows.

use std::ops::Range;

use crate::abi::FieldKind;
use crate::value::Values;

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
#[derive(Clone, Copy)]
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
    /// Identifies the job by its place in the value. It does not depend on host addresses or timing.
    pub(super) key: u64,
    units: Vec<u16>,
    /// A hash of the sizes of the arrays, in order.
    pub(super) size_hash: u64,
    /// The greatest alignment that the type of an array asks for.
    pub(super) align: usize,
    /// The host memory that the arrays lie in. Unless the page is scattered, the arrays within each
    /// stretch follow each other in ascending order.
    pub(super) stretches: Vec<Range<usize>>,
    pub(super) is_scattered: bool,
    /// Whether a raw array starts where the array before it ends.
    pub(super) may_touch: bool,
    /// Whether two arrays are known to overlap, or to be raw and to touch.
    pub(super) has_contact: bool,
}

impl Page {
    /// Whether both pages list the same arrays.
    pub(super) fn matches(&self, other: &Self) -> bool {
        self.key == other.key && self.units == other.units
    }

    /// The arrays in order, scratch included.
    pub(super) fn arrays(&self) -> impl Iterator<Item = Array> {
        let mut units = self.units.iter();
        let mut number = move || {
            let mut number = 0;
            for shift in (0..usize::BITS).step_by(15) {
                let unit = usize::from(*units.next()?);
                number |= (unit & 0x7fff) << shift;
                if unit < 0x8000 {
                    break;
                }
            }
            Some(number)
        };
        let (mut end, mut size, mut gap, mut repeats) = (0usize, 0, 0, 0);
        std::iter::from_fn(move || {
            if repeats == 0 {
                match (number()?, number()?) {
                    (0, count) => repeats = count,
                    (new, zigzag) => {
                        (size, gap, repeats) = (new, zigzag >> 1 ^ (zigzag & 1).wrapping_neg(), 1);
                    }
                }
            }
            let array = Array {
                start: end.wrapping_add(gap),
                bytes: size >> Flags::BITS,
                flags: Flags(size & ((1 << Flags::BITS) - 1)),
            };
            (end, repeats) = (array.end(), repeats - 1);
            Some(array)
        })
    }

    /// The arrays that have host memory.
    pub(super) fn host_arrays(&self) -> impl Iterator<Item = Array> {
        self.arrays().filter(|array| array.start != 0)
    }
}

/// Writes one [`Page`].
pub struct PageWriter {
    page: Page,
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
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let (size, gap) = (bytes << Flags::BITS | flags.0, start.wrapping_sub(self.end));
        self.page.size_hash = (self.page.size_hash.wrapping_mul(ODD)).wrapping_add(bytes as u64);
        if (size, gap) == (self.size, self.gap) {
            self.repeats += 1;
        } else if size < 0x8000 && gap.wrapping_sub(1) < MAX_GAP && self.can_append() {
            (self.page.units).extend([size as u16, (gap << 1) as u16]);
            (self.size, self.gap) = (size, gap);
        } else {
            self.add_unusual(start, size, gap);
        }
        self.end = start + bytes;
    }

    #[inline(always)]
    fn can_append(&self) -> bool {
        self.repeats == 0 && self.stretch_start != 0
    }

    /// Adds `values` that a field of this `kind` leads to, unless there are none.
    #[inline]
    pub fn add_values(&mut self, kind: FieldKind, values: &Values) {
        if values.count() > 0 {
            self.page.align = self.page.align.max(values.shape().ty.align);
            self.add(values.address(), values.bytes(), Flags::of(kind, values));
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
        self.write(size);
        self.write(gap << 1 ^ ((gap as isize) >> 63) as usize);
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
        self.page.has_contact |= is_open && last.contains(&start);
        self.end_stretch();
        self.stretch_start = start;
        if start != 0 {
            self.gap = NO_GAP;
        }
    }

    fn write(&mut self, mut number: usize) {
        while number >= 0x8000 {
            self.page.units.push(number as u16 | 0x8000);
            number >>= 15;
        }
        self.page.units.push(number as u16);
    }

    fn write_repeats(&mut self) {
        if self.repeats > 0 {
            let repeats = std::mem::take(&mut self.repeats);
            self.write(0);
            self.write(repeats);
        }
    }

    fn end_stretch(&mut self) {
        if self.stretch_start == 0 {
            return;
        }
        let (page, stretch) = (&mut self.page, self.stretch_start..self.end);
        if !page.is_scattered && page.stretches.len() < MAX_STRETCHES {
            return page.stretches.push(stretch);
        }
        let hull = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        let all = page.stretches.drain(..).fold(stretch, hull);
        page.stretches.push(all);
        page.is_scattered = true;
    }

    /// Whether two arrays so far are known to overlap, or to be raw and to touch.
    pub fn has_contact(&self) -> bool {
        self.page.has_contact
    }

    /// The page, unless it has no array.
    pub(super) fn finish(mut self, key: u64) -> Option<Page> {
        self.write_repeats();
        self.end_stretch();
        (!self.page.units.is_empty()).then_some(Page { key, ..self.page })
    }
}
