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

use crate::HostMirror;

pub use measure::Measure;
pub(crate) use nontemporal::copy_nontemporal;
pub use pack::Pack;
pub use unpack::{Finisher, Found, Problem, Ticket, Unpack};
pub(crate) use unpack::{Finishers, Route};

/// How deep a walk recurses. Deeper children wait in a list, so data depth costs no stack.
pub const MAX_DEPTH: usize = 16;

/// How one value of a run lies on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// The distance between values, in bytes. Never zero.
    pub size: usize,
    /// The alignment of the run: a power of two.
    pub align: usize,
    /// Whether a value can have children.
    pub has_children: bool,
}

impl Element {
    /// An element without children.
    pub const fn leaf(size: usize, align: usize) -> Self {
        let has_children = false;
        Self {
            size,
            align,
            has_children,
        }
    }

    /// The bytes that `len` values take if they go at `cursor` or just after. Overflow saturates.
    #[inline(always)]
    pub const fn place(self, cursor: usize, len: usize) -> Range<usize> {
        let start = (cursor + (self.align - 1)) & !(self.align - 1);
        start..start.saturating_add(len.saturating_mul(self.size))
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

    /// Asked of the last root: further roots, such as the pools of its shared objects.
    fn companions(&self) -> Vec<Self> {
        Vec::new()
    }

    /// Tells the first root, before packing, the device address of each root.
    fn placed(&self, _roots: &mut dyn Iterator<Item = u64>) {}
}

/// A run that can be downloaded into.
pub trait Sink: Run {
    /// Overwrites the values in `range` from `bytes`, calling [`Unpack::flush_deferred`] after each
    /// branch value.
    ///
    /// # Safety
    /// No other call on this run, or on a clone of it, has covered any part of `range`.
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a, Self>);

    /// Asked of the root: whether it may be filled before all of the value has arrived.
    fn streams(&self) -> bool {
        true
    }

    /// Shows the root the whole value before it is filled from `offset` in `image`. It gives
    /// further roots, each with its offset there.
    fn inspect(&self, _image: &HostMirror, _offset: usize) -> Result<Vec<(Self, usize)>, Problem> {
        Ok(Vec::new())
    }
}
