//! The host's rows, as `include/nestra/host/laid_out.hpp` hands them over.

use std::ffi::c_void;
use std::fmt::{self, Display};
use std::ops::Range;

use nestra_engine::error;
use nestra_engine::error::{Error, Result};
use nestra_engine::walk::Element;
use nestra_engine::walk::memory::prefetch_child;

use crate::abi::{Call, Type};

/// How many rows the header is asked for at once.
pub const BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
#[expect(dead_code, reason = "the header makes them")]
pub enum Layout {
    Pitched,
    Interleaved,
    Flat,
}

impl Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pitched", "interleaved", "flat"][*self as usize])
    }
}

/// One row. It is trusted as C trusts a pointer, until the call returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    pub start: *mut u8,
    count: i64,
}

impl Span {
    const EMPTY: Self = Self {
        start: std::ptr::null_mut(),
        count: 0,
    };

    /// The number of elements. [`Reader::check`] refuses a negative one.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.count.max(0) as usize
    }

    #[inline(always)]
    pub fn prefetch(self, cell: Element) {
        prefetch_child(self.start, self.len().wrapping_mul(cell.size));
    }
}

#[repr(C)]
pub struct HostRows {
    cell: &'static Type,
    layout: Layout,
    count: i64,
    columns: i64,
    state: *const c_void,
    spans: unsafe extern "C" fn(*const c_void, usize, usize, *mut Span, *const Call) -> bool,
}

impl HostRows {
    pub fn reader<'a>(&'a self, call: &'a Call, verb: &'static str) -> Reader<'a> {
        Reader {
            layout: self.layout,
            cell: Element::leaf(self.cell.size, self.cell.align),
            count: self.count.max(0) as usize,
            columns: self.columns.max(0) as usize,
            host: self,
            call,
            verb,
        }
    }
}

/// The host's rows during one call.
pub struct Reader<'a> {
    pub layout: Layout,
    pub cell: Element,
    pub count: usize,
    /// The length that the user gave for all rows, or else 0.
    pub columns: usize,
    host: &'a HostRows,
    call: &'a Call,
    verb: &'static str,
}

// SAFETY: counts are pure and may run on any thread, and a call keeps only its first exception.
unsafe impl Sync for Reader<'_> {}

/// Room for a batch of rows.
pub struct Batch([Span; BATCH]);

impl Default for Batch {
    fn default() -> Self {
        Self([Span::EMPTY; BATCH])
    }
}

impl Reader<'_> {
    /// As many of `rows` as exist and fit in `batch`.
    #[inline]
    pub fn fetch<'b>(&self, rows: Range<usize>, batch: &'b mut Batch) -> Result<&'b [Span]> {
        let count = (rows.end.min(self.count).saturating_sub(rows.start)).min(BATCH);
        let (host, out) = (self.host, &mut batch.0[..count]);
        // SAFETY: the state is that of the function, the rows exist, and `out` has room for them.
        match unsafe { (host.spans)(host.state, rows.start, count, out.as_mut_ptr(), self.call) } {
            true => Ok(out),
            // The call has the exception, and ignores this.
            false => Err(self.changed()),
        }
    }

    /// Refuses what is wrong with the rows as a whole.
    pub fn check_all(&self) -> Result<()> {
        let host = self.host;
        if let Some(slot) = host.cell.pointers().first() {
            let (of, at) = (host.cell, slot.offset);
            return Err(self.refuse(format_args!("`{of}` has a pointer at byte offset {at}")));
        }
        match host.count.min(host.columns) {
            0.. => Ok(()),
            count => Err(self.refuse(format_args!("a count is {count}"))),
        }
    }

    #[inline(always)]
    pub fn check(&self, row: usize, span: Span) -> Result<()> {
        match span.count {
            count @ ..=-1 => Err(self.refuse(format_args!("the count of row {row} is {count}"))),
            count @ 1.. if span.start.is_null() => {
                Err(self.refuse(format_args!("row {row} is null, but its count is {count}")))
            }
            _ => Ok(()),
        }
    }

    /// The words that an error about these rows starts with.
    pub fn failure(&self) -> String {
        let (verb, layout, of) = (self.verb, self.layout, self.host.cell);
        format!("cannot {verb} the {layout} rows of `{of}`")
    }

    #[cold]
    pub fn refuse(&self, why: impl Display) -> Error {
        error!(InvalidArgument, "{}: {why}", self.failure())
    }

    pub fn changed(&self) -> Error {
        self.refuse("their lengths changed during the call")
    }

    /// Says how the rows differ from those on the device, which have `lengths`.
    pub fn mismatch(&self, lengths: &[usize]) -> Error {
        let differ = |what: &dyn Display, host, device| {
            self.refuse(format_args!(
                "{what} is {host} on the host, but {device} on the device. `download()` needs no \
                 host rows"
            ))
        };
        if self.count != lengths.len() {
            return differ(&"their number", self.count, lengths.len());
        }
        let mut batch = Batch::default();
        for first in (0..self.count).step_by(BATCH) {
            let spans = self.fetch(first..self.count, &mut batch).unwrap_or(&[]);
            if let Some((row, span)) = (first..).zip(spans).find(|(i, s)| s.len() != lengths[*i]) {
                let what = format!("the length of row {row}");
                return differ(&what, span.len(), lengths[row]);
            }
        }
        self.changed()
    }
}
