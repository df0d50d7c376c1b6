//! The run of one tile of an interleaved layout.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use nestra_engine::format::interleaved::{GROUP_ROWS, Tile};
use nestra_engine::layouts::{deinterleave, interleave};
use nestra_engine::walk::Element;

use super::line::{Cells, Line};
use crate::shape::walk::Repacked;
use crate::shape::{Measure, Nested, Pack, Unpack};

/// How many bytes of a tile are filled lane by lane before the next. They stay in the first cache.
const BAND_BYTES: usize = 16 << 10;

/// One tile, a level to a value.
pub struct Levels<'l, T> {
    /// The longest comes first.
    lanes: Cow<'l, [Line<T>]>,
    level: Element,
}

/// The lines of `tile`, which `line` gives by their row in the group and their length.
#[inline(always)]
pub fn levels<'l, T>(
    tile: Tile<'_>,
    room: &'l mut [Line<T>; GROUP_ROWS],
    mut line: impl FnMut(usize, usize) -> Line<T>,
) -> Levels<'l, T>
where
    T: Nested,
{
    for (slot, lane) in room.iter_mut().zip(tile.lanes) {
        *slot = line(lane.row(), lane.length());
    }
    Levels {
        lanes: Cow::Borrowed(&room[..tile.lanes.len()]),
        level: tile.level(T::__FORM.element),
    }
}

impl<T: Nested> Levels<'_, T> {
    /// The lanes as bytes, if their elements are words that need no looking at.
    #[inline(always)]
    fn words(&self) -> Option<[interleave::RowPointer; GROUP_ROWS]> {
        (T::__FORM.pod && T::__FORM.element.size == 4 && self.level.size >= 16).then(|| {
            let mut all = [(std::ptr::null_mut(), 0); GROUP_ROWS];
            for (slot, lane) in all.iter_mut().zip(&*self.lanes) {
                *slot = (lane.at(0).cast(), lane.len);
            }
            all
        })
    }

    /// Calls `band` with stretches of `range`, and their offsets from its start. Cells that have
    /// children must be walked in the order in which they were measured, so a level at a time.
    #[inline(always)]
    fn bands(&self, range: Range<usize>, mut band: impl FnMut(Range<usize>, usize)) {
        let levels = match self.level.has_children {
            true => 1,
            false if self.level.size * range.len() <= BAND_BYTES => range.len(),
            false => BAND_BYTES.div_ceil(self.level.size),
        };
        let mut first = range.start;
        while first < range.end {
            let end = range.end.min(first + levels);
            band(first..end, (first - range.start) * self.level.size);
            first = end;
        }
    }
}

impl<T: Nested> Repacked for Levels<'_, T> {
    #[inline(always)]
    fn shape(&self) -> (Element, usize) {
        (self.level, self.lanes[0].len)
    }

    fn measure(&self, index: usize, cx: &mut Measure) {
        (self.lanes.iter()).for_each(|lane| lane.part(index..index + 1).measure(cx));
    }

    #[inline]
    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_>) {
        if let Some(all) = self.words() {
            let (lanes, width) = (&all[..self.lanes.len()], self.level.size / 4);
            // SAFETY: each lane is a `Vec`'s elements.
            if unsafe { interleave::words(lanes, width, range.clone(), out) } {
                return;
            }
        }
        let (out, cell, step) = (Cells::new(out), T::__FORM.element.size, self.level.size);
        let full = match self.lanes.get(step / cell - 1) {
            Some(last) => last.len,
            None => 0,
        };
        self.bands(range, |band, at| {
            let padded = full.clamp(band.start, band.end) - band.start;
            // SAFETY: bands do not overlap, and each lane has cells of its own.
            unsafe {
                out.clear(at + padded * step..at + band.len() * step);
                for (index, lane) in self.lanes.iter().enumerate() {
                    (lane.part(band.clone())).pack(&out, at + index * cell, step, cx);
                }
            }
            if T::__FORM.element.has_children {
                cx.flush_deferred();
            }
        });
    }

    #[inline]
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        let (cell, step) = (T::__FORM.element.size, self.level.size);
        let words = self.words();
        self.bands(range, |band, at| {
            let woven = |all: &[_; GROUP_ROWS]| {
                let (lanes, tile) = (&all[..self.lanes.len()], &bytes[at..][..band.len() * step]);
                // SAFETY: each lane is a `Vec`'s elements, and the caller has these levels to itself.
                unsafe { deinterleave::words(lanes, step / 4, band.clone(), tile) }
            };
            if words.as_ref().is_some_and(woven) {
                return;
            }
            for (index, lane) in self.lanes.iter().enumerate() {
                // SAFETY: the caller has these levels to itself.
                unsafe { (lane.part(band.clone())).unpack(bytes, at + index * cell, step, cx) };
            }
            if T::__FORM.element.has_children {
                cx.flush_deferred();
            }
        });
    }

    fn kept(&self) -> Arc<dyn Repacked> {
        Arc::new(Levels::<'static, T> {
            lanes: self.lanes.to_vec().into(),
            level: self.level,
        })
    }
}
