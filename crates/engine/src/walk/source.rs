//! The one trait that a front end implements for both walks of an upload.

use std::ops::Range;

use super::Run;
use super::measure::{Measurable, Measure};
use super::pack::{Pack, Packable};

/// A run that can be uploaded.
pub trait Source: Run {
    /// Reports the children of the values in `range` from inside [`Measure::values`], and returns
    /// the result of that call.
    fn measure(&self, range: Range<usize>, cx: &mut Measure<Self>) -> usize;

    /// Writes the values in `range` to `out`. Calls [`Pack::flush_deferred`] after each value that
    /// can have children.
    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, Self>);
}

impl<S: Source> Measurable for S {
    #[inline(always)]
    fn measure_range(&self, range: Range<usize>, cx: &mut Measure<Self>) -> usize {
        self.measure(range, cx)
    }
}

impl<S: Source> Packable for S {
    #[inline(always)]
    fn pack_range(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, Self>) {
        self.pack(range, out, cx);
    }
}
