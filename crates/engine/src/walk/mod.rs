//! The contract between a front end and the engine: how to measure, write and read a run of values.
//!
//! A *run* is `len` values of one type that lie side by side on the device. A value may own further
//! runs, its *children*. The engine cuts each run into *chunks*. A chunk consists of its
//! *elements*, which are the values themselves, and of their *out-of-line data*.
//!
//! The engine gives a front end a range of a run and a context, which is [`Measure`], [`Pack`] or
//! [`Unpack`]. The front end loops over the values, and reports each child to the context. All
//! three contexts place children by one rule: **a child goes next in the chunk's out-of-line data
//! if it fits there.** Such a child is *in-chunk*. Any other child is *placed separately*, as a run
//! that the engine cuts into chunks of its own.
//!
//! This folder may use `mirror`. It makes no call on a device, and starts no thread.

pub(crate) mod columns;
mod measure;
pub mod memory;
mod nontemporal;
mod pack;
pub mod rows;
mod source;
mod unpack;

pub use nestra_schema::Element;

pub use measure::Measure;
pub(crate) use nontemporal::copy_nontemporal;
pub use pack::Pack;
pub use source::Source;
pub(crate) use unpack::{DownloadRoute, Finishers};
pub use unpack::{Finisher, Found, Sink, Ticket, Unpack};

/// How deep a walk recurses. Deeper children are deferred to a list, so that the depth of the data
/// costs no stack.
pub const MAX_DEPTH: usize = 16;

/// A chunk ends when its elements, or its out-of-line data, reach this size.
pub(crate) const CHUNK_BYTES: usize = 128 << 10;
/// The same for [zeros](Run::zeros), which cost the host nothing but their chunks. With its last value
/// such a chunk has at most 2 MiB, so that it still fits a staging buffer if the zeros are sent.
pub(crate) const ZEROS_CHUNK_BYTES: usize = 14 * CHUNK_BYTES;
/// The least alignment of a chunk's out-of-line data, and of a separately placed run.
pub(crate) const OUT_OF_LINE_ALIGN: usize = 16;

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

    /// Whether the extent's chunks can be unpacked into `run`, whose values may be smaller units.
    pub fn suits(&self, run: &impl Run) -> bool {
        let size = run.element().size;
        self.element.size.is_multiple_of(size)
            && run.count().checked_mul(size) == Some(self.bytes())
            && self.columns == run.columns()
    }
}

/// A handle to a run of host values.
pub trait Run: Clone + Send + Sync {
    /// How each value lies on the device.
    fn element(&self) -> Element;
    /// The number of values.
    fn count(&self) -> usize;

    /// If the values lie column by column, returns the width of each column. The widths add up to
    /// the element's size. The bytes of a range of values are then laid out as if that range were
    /// the whole run.
    fn columns(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Whether the values themselves are all zeros, and whether all their in-chunk descendants are.
    /// An upload may then leave those bytes to the device: see [`Pack::is_backed`].
    fn zeros(&self) -> [bool; 2] {
        [false; 2]
    }

    /// Whether the in-chunk descendants are zeros in each value that will ever be planned for the
    /// same memory. Only then may a chunk take more of them, since that changes where they lie.
    fn has_only_scratch(&self) -> bool {
        false
    }

    /// If each value is a [row](rows) and nothing else, returns the size of the rows' elements. An
    /// upload may then send only the rows' lengths.
    fn row_element_bytes(&self) -> Option<usize> {
        None
    }

    /// Returns true if only the calling thread may walk the value. The engine asks only roots.
    fn is_thread_bound(&self) -> bool {
        false
    }
}

/// Returns how many of `threads` may walk the value of `root`.
pub(crate) fn threads_for(root: &impl Run, threads: usize) -> usize {
    if root.is_thread_bound() { 1 } else { threads }
}
