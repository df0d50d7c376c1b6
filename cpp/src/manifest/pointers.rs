//! The host addresses of the pointers that have led to the arrays of a page.
//!
//! Each is stored as its distance from the one before. The lowest bit of that number says whether a count
//! follows, so the pointers of a table take no space.

use std::iter::{from_fn, repeat_n};

use super::numbers::{read, unzigzag, write, zigzag};
use crate::value::Units;

#[derive(Default)]
pub struct PointerWriter {
    units: Units,
    last: usize,
    /// A distance, and how many pointers have it that are not yet in `units`.
    step: usize,
    count: usize,
}

impl PointerWriter {
    #[inline(always)]
    pub fn add(&mut self, pointer: usize) {
        let step = pointer.wrapping_sub(self.last);
        if step != self.step {
            self.flush();
            self.step = step;
        }
        (self.last, self.count) = (pointer, self.count + 1);
    }

    /// Adds `count` pointers from `first` on, each `stride` bytes behind the one before.
    #[inline(never)]
    pub(super) fn add_table(&mut self, first: usize, stride: usize, count: usize) {
        (0..count.min(2)).for_each(|number| self.add(first + number * stride));
        let rest = count.saturating_sub(2);
        (self.last, self.count) = (self.last + rest * stride, self.count + rest);
    }

    #[inline(always)]
    fn flush(&mut self) {
        let count = std::mem::take(&mut self.count);
        if count > 0 {
            let number = zigzag(self.step) << 1 | usize::from(count > 1);
            write(&mut self.units, number);
        }
        if count > 1 {
            write(&mut self.units, count);
        }
    }

    pub(super) fn finish(mut self) -> Units {
        self.flush();
        self.units
    }
}

/// The pointers in the `units` of a finished [`PointerWriter`].
pub(super) fn decode(mut units: &[u16]) -> impl Iterator<Item = usize> {
    let steps = from_fn(move || {
        let number = read(&mut units)?;
        let count = if number & 1 == 1 {
            read(&mut units)?
        } else {
            1
        };
        Some(repeat_n(unzigzag(number >> 1), count))
    });
    steps.flatten().scan(0_usize, |last, step| {
        *last = last.wrapping_add(step);
        Some(*last)
    })
}
