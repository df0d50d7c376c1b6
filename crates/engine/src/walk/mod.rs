//! The contract between a front and the engine: how to measure, write and read a run of values.
//!
//! A *run* is `len` values of one type that lie side by side on the device. A value may own
//! further runs, its *children*. The engine hands a front a range of a run and a context; the
//! front loops over the values and reports each child to the context. All three contexts place
//! children by one rule: **a child goes next in the block's tail if it fits there**, and is
//! otherwise *far*: a run that the engine schedules by itself.

pub(crate) mod columns;
mod measure;
pub mod memory;
mod nontemporal;
mod pack;
pub mod rows;
mod unpack;

use std::ops::Range;

pub use nestra_schema::Element;

pub use measure::Measure;
pub(crate) use nontemporal::copy_nontemporal;
pub use pack::Pack;
pub use unpack::{Finisher, Found, Ticket, Unpack};
pub(crate) use unpack::{Finishers, Route};

/// How deep a walk recurses. Deeper children wait in a list, so data depth costs no stack.
pub const MAX_DEPTH: usize = 16;

/// A chunk ends when its elements, or its out-of-line data, reach this size.
pub(crate) const CHUNK_BYTES: usize = 128 << 10;
/// The least alignment of a chunk's out-of-line data, and of a separately placed run.
pub(crate) const TAIL_ALIGN: usize = 16;

/// The place of a root or of a separately placed run.
#[derive(Clone, Debug)]
pub(crate) struct Extent {
    pub offset: usize,
    pub count: usize,
    pub element: Element,
    /// The widths of the run's [`columns`], if it is stored column by column.
    pub columns: Vec<usize>,
}

impl Extent {
    pub fn bytes(&self) -> usize {
        self.count * self.element.size
    }
}

/// A handle to a run of host values.
pub trait Run: Clone + Send + Sync {
    /// How each value lies on the device.
    fn element(&self) -> Element;
    /// The number of values.
    fn count(&self) -> usize;

    /// If the values lie column by column, the width of each column; they add up to the element's
    /// size. The bytes of a range of values are then laid out as if it were the whole run.
    fn columns(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Asked of a root: whether only the calling thread may walk the value.
    fn is_thread_bound(&self) -> bool {
        false
    }
}

/// How many of `threads` may walk the value of `root`.
pub(crate) fn threads_for(root: &impl Run, threads: usize) -> usize {
    if root.is_thread_bound() { 1 } else { threads }
}

/// A run that can be uploaded.
pub trait Source: Run {
    /// Reports the children of the values in `range` inside [`Measure::values`], and returns
    /// what that returned.
    fn measure(&self, range: Range<usize>, cx: &mut Measure<Self>) -> usize;

    /// Writes the values in `range` to `out`, calling [`Pack::flush_deferred`] after each branch value.
    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, Self>);
}

/// A run that can be downloaded into.
pub trait Sink: Run {
    /// Overwrites the values in `range` from `bytes`, calling [`Unpack::flush_deferred`] after each
    /// branch value.
    ///
    /// # Safety
    /// No other call on this run, or on a clone of it, has covered any part of `range`.
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a, Self>);
}
