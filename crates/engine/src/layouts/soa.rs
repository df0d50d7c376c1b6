//! The driver of the struct-of-arrays layout.
//!
//! The header is an address and a length. The columns follow each other at that address, as one run
//! whose values are the structs. The engine gives each chunk of that run columns of its own, so the
//! host's structs are read once, however many columns there are.

use std::ops::Range;

use super::run::{measure_child, pack_child, unpack_child};
use super::{
    FromLayout, LayoutRun, LayoutSink, LayoutSource, Pass, Strided, read_address_and_len,
    write_words,
};
use crate::walk::memory::prefetch_child;
use crate::walk::{Element, Measure, Pack, Sink, Source, Unpack};

/// How many bytes of host structs are moved column by column before the next ones. So many stay in L1.
const BAND_BYTES: usize = 8 << 10;

const CACHE_LINE_BYTES: usize = 64;

/// How a front end splits one type of struct into columns.
pub trait Columns: Clone {
    /// The front end's runs in an upload.
    type Source: Source;
    /// The front end's runs in a download.
    type Sink: Sink;
    /// One struct on the host, or `u8` if its type is known only at run time.
    type Struct;
    /// One field of all structs.
    type Column;

    /// The shape of the run of `len` structs, padding included.
    fn shape(&self, len: usize) -> (Element, usize);

    /// As [`Run::columns`](crate::walk::Run::columns).
    fn widths(&self) -> Vec<usize>;

    /// The columns, in the order in which [`measure`](Self::measure) reports their children.
    fn all(&self) -> &[Self::Column];

    /// Whether the fields in `column` can have children.
    fn has_children(column: &Self::Column) -> bool;

    /// The offset of the field of the struct `index`, among the bytes of `count` structs.
    fn offset(column: &Self::Column, count: usize, index: usize) -> usize;

    /// Prefetches the children of one struct, as far as `pass` reads them.
    fn prefetch(&self, value: &Self::Struct, pass: Pass);

    /// Reports the children of one struct.
    fn measure(&self, value: &Self::Struct, cx: &mut Measure<Self::Source>);

    /// Writes one field of `structs` to the start of `out`, side by side.
    ///
    /// # Safety
    /// `column` is one of [`all`](Self::all).
    unsafe fn pack(
        column: &Self::Column,
        structs: Strided<Self::Struct>,
        out: &mut [u8],
        cx: &mut Pack<'_, Self::Source>,
    );

    /// Overwrites one field of `structs` from the start of `bytes`.
    ///
    /// # Safety
    /// As for [`pack`](Self::pack). `structs` were made for a download, and nothing else refers to them.
    unsafe fn unpack<'a>(
        column: &Self::Column,
        structs: Strided<Self::Struct>,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, Self::Sink>,
    );
}

/// Reports the children of a container of `structs`.
#[inline]
pub fn measure<C>(columns: C, structs: Strided<C::Struct>, cx: &mut Measure<C::Source>)
where
    C: Columns<Source: FromLayout<SoaRun<C>>>,
{
    measure_child(&SoaRun { columns, structs }, cx);
}

/// Writes a container of `structs`.
#[inline]
pub fn pack<C>(
    columns: C,
    structs: Strided<C::Struct>,
    header: &mut [u8],
    cx: &mut Pack<'_, C::Source>,
) where
    C: Columns<Source: FromLayout<SoaRun<C>>>,
{
    let address = pack_child(&SoaRun { columns, structs }, cx);
    write_words(header, &[address as usize, structs.len()]);
}

/// Reads the container that has `header`. `resize` gives the host's container a number of structs.
///
/// # Safety
/// The structs are made for a download, and nothing else uses them until the download ends.
#[inline]
pub unsafe fn unpack<C>(
    columns: C,
    header: &[u8],
    cx: &mut Unpack<'_, C::Sink>,
    resize: impl FnOnce(usize) -> Strided<C::Struct>,
) where
    C: Columns<Sink: FromLayout<SoaRun<C>>>,
{
    let (address, len) = read_address_and_len(header);
    let shape = columns.shape(len);
    let resize = || {
        let structs = resize(len);
        SoaRun { columns, structs }
    };
    // SAFETY: passed on to the caller.
    unsafe { unpack_child::<_, SoaRun<C>, _>(address, shape, cx, resize) }
}

/// The run of a container's structs.
pub struct SoaRun<C: Columns> {
    columns: C,
    structs: Strided<C::Struct>,
}

impl<C: Columns> Clone for SoaRun<C> {
    fn clone(&self) -> Self {
        let columns = self.columns.clone();
        Self { columns, ..*self }
    }
}

impl<C: Columns> SoaRun<C> {
    /// Walks the chunk of the values in `range`. `fields` moves one column of some structs to or from an
    /// offset in the chunk, and `flush` ends a struct that can have children. Both get `cx`.
    ///
    /// Fields without children move a band of one column at a time, while the next band is prefetched.
    /// The others move struct by struct, in the order in which their children were measured.
    #[inline(always)]
    fn walk<X>(
        &self,
        range: Range<usize>,
        cx: &mut X,
        mut fields: impl FnMut(&C::Column, Strided<C::Struct>, usize, &mut X),
        flush: impl Fn(&mut X),
    ) {
        let (count, structs, all) = (range.len(), self.structs.part(range), self.columns.all());
        let columns =
            |has_children| (all.iter()).filter(move |it| C::has_children(it) == has_children);
        let childless = columns(false).count();
        let band = BAND_BYTES.div_ceil(structs.step().unsigned_abs().max(1));
        let lines_per_column = (BAND_BYTES / CACHE_LINE_BYTES).div_ceil(childless.max(1));
        for first in (0..structs.len()).step_by(band) {
            let end = structs.len().min(first + band);
            let lines = lines_per_column * usize::from(end < structs.len());
            let mut ahead = structs.at(end).cast::<u8>();
            for column in columns(false) {
                for _ in 0..lines {
                    prefetch_child(ahead, 0);
                    ahead = ahead.wrapping_add(CACHE_LINE_BYTES);
                }
                let at = C::offset(column, count, first);
                fields(column, structs.part(first..end), at, cx);
            }
            if childless == all.len() {
                continue;
            }
            for index in first..end {
                structs.prefetch_after(index, |later| self.columns.prefetch(later, Pass::Pack));
                for column in columns(true) {
                    let at = C::offset(column, count, index);
                    fields(column, structs.part(index..index + 1), at, cx);
                }
                flush(cx);
            }
        }
    }
}

impl<C: Columns> LayoutRun for SoaRun<C> {
    fn shape(&self) -> (Element, usize) {
        self.columns.shape(self.structs.len())
    }

    fn columns(&self) -> Vec<usize> {
        self.columns.widths()
    }
}

impl<C: Columns> LayoutSource<C::Source> for SoaRun<C> {
    fn measure_value(&self, index: usize, cx: &mut Measure<C::Source>) {
        let Self { columns, structs } = self;
        structs.prefetch_after(index, |later| columns.prefetch(later, Pass::Measure));
        // The values after the last struct are padding.
        if let Some(value) = structs.get(index) {
            columns.measure(value, cx);
        }
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, C::Source>) {
        let (count, filled) = (range.len(), self.structs.part(range.clone()).len());
        if filled < count {
            for column in self.columns.all() {
                out[C::offset(column, count, filled)..C::offset(column, count, count)].fill(0);
            }
        }
        // SAFETY: `walk` gives the run's own columns.
        let pack = |column: &_, structs, at, cx: &mut _| unsafe {
            C::pack(column, structs, &mut out[at..], cx)
        };
        self.walk(range, cx, pack, Pack::flush_deferred);
    }
}

impl<C: Columns> LayoutSink<C::Sink> for SoaRun<C> {
    unsafe fn unpack<'a>(
        &self,
        range: Range<usize>,
        bytes: &'a [u8],
        cx: &mut Unpack<'a, C::Sink>,
    ) {
        // SAFETY: `walk` gives the run's own columns, and the caller has these structs to itself.
        let unpack = |column: &_, structs, at, cx: &mut _| unsafe {
            C::unpack(column, structs, &bytes[at..], cx)
        };
        self.walk(range, cx, unpack, Unpack::flush_deferred);
    }
}
