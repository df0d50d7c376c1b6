//! `#[nestra(soa)]`: one striped run, with a stripe for each column.
//!
//! The header is that of a `Vec`. The columns follow each other at its address.

use std::ops::Range;
use std::sync::Arc;

use nestra_engine::walk::Element;
use nestra_engine::walk::memory::prefetch_child;

use super::line::{Cells, Line};
use super::{Column, Columns, Layout, Soa, Struct, pass_on, write_words};
use crate::shape::impls::header;
use crate::shape::walk::{Repacked, loops, unpack_repacked};
use crate::shape::{Form, Kind, Measure, Nested, Pack, Reach, Type, Unpack};

/// How many bytes of structs are walked column by column. They stay in the first cache.
const BAND_BYTES: usize = 8 << 10;

const CACHE_LINE_BYTES: usize = 64;

/// What can be `soa`: a `Vec` of any [`Struct`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be `soa`",
    label = "this layout has a column for each field, so it takes a `Vec` of derived structs or of tuples"
)]
pub trait SoaContainer: Nested {
    /// The struct.
    type Item: Nested;

    #[doc(hidden)]
    fn __structs(&self) -> &Vec<Self::Item>;

    #[doc(hidden)]
    fn __structs_mut(&mut self) -> &mut Vec<Self::Item>;
}

impl<S: Nested + Struct> SoaContainer for Vec<S> {
    type Item = S;

    fn __structs(&self) -> &Self {
        self
    }

    fn __structs_mut(&mut self) -> &mut Self {
        self
    }
}

// SAFETY: it is not flat, and its run passes on the fields of its own elements.
unsafe impl<C: SoaContainer> Nested for Soa<C> {
    const __FORM: Form = Form::SEQUENCE;

    fn __type() -> Type {
        let layout = Layout::Soa(Columns::of::<C::Item> as fn() -> _);
        Type::new::<Self>(Kind::Laid(layout, C::Item::__type))
    }

    pass_on!();

    fn __measure(this: &Self, cx: &mut Measure) {
        Table::of(this.0.__structs()).report(cx);
    }

    fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
        let table = Table::of(this.0.__structs());
        write_words(out, &[table.place(cx) as usize, table.structs.len]);
    }

    fn __unpack<'a>(this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
        let ((address, len), columns) = (header(bytes), Columns::of::<C::Item>());
        // SAFETY: the download borrows its root to its end, and comes to each part only once.
        unsafe {
            unpack_repacked(address, columns.shape(len), cx, || Table {
                structs: Line::fitted(this.0.__structs_mut(), len),
                columns,
            });
        }
    }
}

struct Table<S> {
    structs: Line<S>,
    /// Those of `S`.
    columns: Arc<Columns>,
}

/// One step of a walk over a block.
enum Step<'c, S> {
    /// These structs' fields of one column, which lie at this offset.
    Move(&'c Column, Line<S>, usize),
    /// The end of a struct that can have children.
    Settle,
}

impl<S: Nested> Table<S> {
    /// `structs` are part of the value that is being uploaded.
    fn of(structs: &[S]) -> Self {
        Self {
            // SAFETY: the upload borrows its root, and so all parts of it, to its end.
            structs: unsafe { Line::of(structs) },
            columns: Columns::of::<S>(),
        }
    }

    /// Goes through the block of the values in `range`. Fields without children move a band of one
    /// column at a time, while the next band is fetched. The others move in the order of `measure`.
    ///
    /// # Safety
    /// No other thread changes the structs in `range`.
    #[inline(always)]
    unsafe fn walk(&self, range: Range<usize>, mut step: impl FnMut(Step<'_, S>)) {
        let (count, structs) = (range.len(), self.structs.part(range));
        let columns = |has_children| {
            (self.columns.all.iter()).filter(move |it| it.element.has_children == has_children)
        };
        let band = BAND_BYTES.div_ceil(size_of::<S>().max(1));
        let share = (BAND_BYTES / CACHE_LINE_BYTES).div_ceil(columns(false).count().max(1));
        for first in (0..structs.len).step_by(band) {
            let mut ahead = structs.at(first + band).cast::<u8>();
            for column in columns(false) {
                for _ in 0..if first + band < structs.len { share } else { 0 } {
                    prefetch_child(ahead, 0);
                    ahead = ahead.wrapping_add(CACHE_LINE_BYTES);
                }
                let some = structs.part(first..first + band);
                step(Step::Move(column, some, column.place(count, first)));
            }
            if let Some(all) = structs.slice().filter(|_| S::__FORM.element.has_children) {
                for index in first..structs.len.min(first + band) {
                    // SAFETY: passed on to the caller.
                    loops::prefetch_after(unsafe { &*all }, index, Reach::All);
                    for column in columns(true) {
                        let one = structs.part(index..index + 1);
                        step(Step::Move(column, one, column.place(count, index)));
                    }
                    step(Step::Settle);
                }
            }
        }
    }
}

impl<S: Nested> Repacked for Table<S> {
    fn shape(&self) -> (Element, usize) {
        self.columns.shape(self.structs.len)
    }

    fn columns(&self) -> Vec<usize> {
        self.columns.stripes.clone()
    }

    fn measure(&self, index: usize, cx: &mut Measure) {
        if let Some(all) = self.structs.slice() {
            // SAFETY: an upload only reads.
            loops::prefetch_after(unsafe { &*all }, index, Reach::Branches);
        }
        self.structs.part(index..index + 1).measure(cx);
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_>) {
        let (count, filled) = (range.len(), self.structs.part(range.clone()).len);
        let out = Cells::new(out);
        // SAFETY: an upload only reads. The columns are those of `S`, and their cells do not overlap.
        unsafe {
            for column in &self.columns.all {
                out.clear(column.place(count, filled)..column.place(count, count));
            }
            self.walk(range, |step| match step {
                Step::Move(column, structs, at) => column.pack(structs, &out, at, cx),
                Step::Settle => cx.flush_deferred(),
            });
        }
    }

    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        // SAFETY: the caller has these structs to itself, and the columns are those of `S`.
        unsafe {
            self.walk(range, |step| match step {
                Step::Move(column, structs, at) => column.unpack(structs, bytes, at, cx),
                Step::Settle => cx.flush_deferred(),
            });
        }
    }

    fn kept(&self) -> Arc<dyn Repacked> {
        Arc::new(Self {
            structs: self.structs,
            columns: self.columns.clone(),
        })
    }
}
