//! The host's rows, as `include/nestra/host/rows_upload.hpp` hands them over.
//!
//! Invariant: a [`HostRows`] comes from the header, so its callback belongs to its state.

#![allow(unsafe_code)]

use std::fmt::{self, Display};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::{Error, Result};
use nestra_engine::Engine;
use nestra_engine::layouts::csr;
use nestra_engine::traverse::Typed;
use nestra_schema::{self as schema, Element, Field, Kind, Name, Scalar, SchemaBuilder};

use crate::abi::{Call, HostRows, ListLayout, Span};
use crate::value::{Context, HostBytes, ValuePointer, Values};
use crate::walks::checks::problem_in_plain;

/// How many rows the C++ header is asked for at once. A scan finds one CSR start for each batch.
pub const BATCH_ROWS: usize = csr::START_ROWS;

impl Display for ListLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pitched", "interleaved", "flat"][*self as usize])
    }
}

impl Span {
    /// The number of elements. [`Reader::fetch_checked`] refuses a negative one.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.count as usize
    }
}

impl HostRows {
    /// Checks the element type and the counts. The rows have the `lengths`, if those are given.
    /// `verb` names the operation in error messages.
    pub fn reader<'a>(
        &'a self,
        call: &'a Call,
        engine: &Engine,
        lengths: Option<&'a [usize]>,
        verb: &'static str,
    ) -> Result<Reader<'a>> {
        let mut reader = Reader {
            layout: self.layout,
            cell: Element::leaf(self.element.ty.size, self.element.ty.align),
            count: self.count as usize,
            columns: None,
            host: self,
            lengths,
            cx: Context::new(call, engine),
            call,
            verb,
        };
        if let Some(pointer) = self.element.ty.reflected().pointers.first() {
            let (of, at) = (self.element.ty, pointer.offset);
            return Err(reader.refuse(format!("`{of}` has a pointer at byte offset {at}")));
        }
        if let count @ ..0 = self.count.min(self.columns) {
            return Err(reader.refuse(format!("a count is {count}")));
        }
        if self.layout == ListLayout::Pitched {
            let first = reader
                .fetch_checked(0..1, &mut Batch::default())?
                .first()
                .copied();
            reader.columns = Some(first.map_or(self.columns as usize, Span::len));
        }
        Ok(reader)
    }
}

/// The host's rows during one call.
pub struct Reader<'a> {
    pub layout: ListLayout,
    pub cell: Element,
    pub count: usize,
    /// The length of each row, if they are pitched.
    pub columns: Option<usize>,
    host: &'a HostRows,
    lengths: Option<&'a [usize]>,
    cx: Context,
    call: &'a Call,
    verb: &'static str,
}

// SAFETY: the user's count functions must be pure, so the callback may run on any thread. A call
// keeps only its first exception.
unsafe impl Sync for Reader<'_> {}

/// A buffer for one batch of rows.
pub struct Batch(MaybeUninit<[Span; BATCH_ROWS]>);

impl Default for Batch {
    #[inline(always)]
    fn default() -> Self {
        Self(MaybeUninit::uninit())
    }
}

impl Reader<'_> {
    /// Fetches as many of `rows` as exist and fit in `batch`.
    #[inline]
    pub fn fetch<'b>(&self, rows: Range<usize>, batch: &'b mut Batch) -> Result<&'b [Span]> {
        let count = (rows.end.min(self.count).saturating_sub(rows.start)).min(BATCH_ROWS);
        let (host, out) = (self.host, batch.0.as_mut_ptr().cast());
        // SAFETY: the state belongs to the callback, the rows exist, and `out` has room for them.
        if !unsafe { (host.get_rows)(host.state, rows.start, count, out, self.call) } {
            // The call holds the callback's exception, and throws that in place of this error.
            return Err(self.changed());
        }
        // SAFETY: a callback that returns true has written all `count` rows.
        let spans: &mut [Span] = unsafe { slice::from_raw_parts_mut(out, count) };
        if let Some(lengths) = self.lengths.and_then(|all| all.get(rows.start..)) {
            (spans.iter_mut().zip(lengths)).for_each(|(span, length)| span.count = *length as i64);
        }
        Ok(spans)
    }

    /// Like [`fetch`](Self::fetch), for the first pass over the rows. It refuses a row that has a
    /// negative count, elements that are not on the host or hide a pointer, or in a pitched layout
    /// another length than row 0.
    #[inline]
    pub fn fetch_checked<'b>(&self, rows: Range<usize>, to: &'b mut Batch) -> Result<&'b [Span]> {
        let spans = self.fetch(rows.clone(), to)?;
        let is_on_host = |span: &Span| self.cx.address_space.may_be_host_array(span.start.addr());
        let is_bad = |span: &Span| span.count < 0 || (span.count > 0 && !is_on_host(span));
        let bad = match self.columns {
            None => spans.iter().position(is_bad),
            Some(columns) => (spans.iter()).position(|span| is_bad(span) || span.len() != columns),
        };
        if let Some(at) = bad {
            return Err(self.explain(rows.start + at, spans[at]));
        }
        // All rows have one type, so the first elements of a batch show what its hidden fields are.
        let first = spans.iter().find(|span| span.count > 0).and_then(|span| {
            // SAFETY: the row is on the host, and has that many elements.
            let start = unsafe { ValuePointer::new(span.start.expose_provenance()) };
            problem_in_plain(
                &self.cx,
                &Values::new(self.host.element, start, span.len().min(BATCH_ROWS)),
            )
        });
        first.map_or(Ok(spans), |reason| Err(self.refuse(reason)))
    }

    /// The address of the host's array of rows.
    pub fn table(&self) -> usize {
        self.host.table.addr()
    }

    /// Whether the rows are a `T**`, and not vectors.
    pub fn is_pointers(&self) -> bool {
        self.host.is_pointers
    }

    /// The bytes of a `row`, unless it has no elements on the host.
    pub fn bytes_of(&self, row: usize) -> Result<Option<HostBytes>> {
        let batch = &mut Batch::default();
        let is_on_host =
            |it: &&Span| it.count > 0 && self.cx.address_space.may_be_host_array(it.start.addr());
        let span = self.fetch(row..row + 1, batch)?.first().filter(is_on_host);
        Ok(span.map(|span| {
            let (address, bytes) = (span.start.expose_provenance(), span.len() * self.cell.size);
            // SAFETY: the row is on the host, and has that many bytes.
            unsafe { HostBytes::new(address, bytes) }
        }))
    }

    #[cold]
    fn explain(&self, row: usize, Span { start, count }: Span) -> Error {
        self.refuse(match self.columns {
            _ if count < 0 => format!("the count of row {row} is {count}"),
            Some(columns) if columns != count as usize => format!(
                "row {row} has {count} elements, but row 0 has {columns}. Rows of unequal length \
                 can be flat or interleaved"
            ),
            _ if start.is_null() => format!("row {row} is null, but its count is {count}"),
            _ => format!(
                "row {row}, at {start:p}, is not in host memory. For rows that are on the device \
                 already, upload the table of pointers with `f.each` and `f.keep`"
            ),
        })
    }

    /// The type of the container on the device. All that matters of an element is its size and its
    /// alignment, so it is described as a struct of bytes.
    pub fn device_type(&self) -> Result<Typed> {
        let (template, layout) = match self.layout {
            ListLayout::Pitched => ("Pitched", schema::ListLayout::Pitched(2)),
            ListLayout::Interleaved => ("Interleaved", schema::ListLayout::Interleaved),
            ListLayout::Csr => ("Flat", schema::ListLayout::Csr),
        };
        let (element, mut types) = (self.host.element.ty.to_string(), SchemaBuilder::default());
        let byte = types.add(Name::builtin("byte"), Kind::Scalar(Scalar::U8));
        let bytes = types.add(Name::builtin("bytes"), Kind::Array(byte, self.cell.size));
        let (fields, align) = (vec![Field::new("0", bytes)], self.cell.align);
        let item = types.add(Name::builtin(&element), Kind::Struct { fields, align });
        let name = Name::builtin(&format!("{template}<{element}>"));
        let rows = types.add(name, Kind::List { item, layout });
        let schema = types.finish().map_err(|cause| self.refuse(cause))?;
        Ok(Typed::new(Arc::new(schema), rows))
    }

    /// The words that an error about these rows starts with.
    pub fn failure(&self) -> String {
        let (verb, layout, of) = (self.verb, self.layout, self.host.element.ty);
        format!("cannot {verb} the {layout} rows of `{of}`")
    }

    #[cold]
    pub fn refuse(&self, why: impl Display) -> Error {
        error!(InvalidArgument, "{}: {why}", self.failure())
    }

    pub fn changed(&self) -> Error {
        self.refuse("their lengths changed during the call")
    }

    /// The size of the device's memory, which no valid row exceeds.
    pub fn limit(&self) -> usize {
        self.cx.limit
    }

    /// Says that the row at `address` overlaps another.
    pub fn overlap(&self, address: usize) -> Error {
        let mut batch = Batch::default();
        let row = (0..self.count).step_by(BATCH_ROWS).rev().find_map(|first| {
            let spans = self.fetch(first..self.count, &mut batch).ok()?;
            Some(
                first
                    + spans
                        .iter()
                        .rposition(|it| it.start.addr() == address && it.count > 0)?,
            )
        });
        self.refuse(format_args!(
            "row {} overlaps another on the host, but in a layout each row has elements of its own, so \
             a write would be lost. Use `download()`, or `nestra::upload`, which keeps overlaps",
            row.unwrap_or_default()
        ))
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
        for first in (0..self.count).step_by(BATCH_ROWS) {
            let spans = self.fetch(first..self.count, &mut batch).unwrap_or(&[]);
            if let Some((row, span)) = (first..).zip(spans).find(|(i, s)| s.len() != lengths[*i]) {
                let what = format!("the length of row {row}");
                return differ(&what, span.len(), lengths[row]);
            }
        }
        self.changed()
    }
}
