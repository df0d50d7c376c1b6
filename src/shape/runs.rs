//! Slices of values: the monomorphised loops over them, and the untyped handles to them that the
//! engine keeps.
//!
//! The handles cross threads whatever `T` is. That is sound because every [`Nested`] type is made
//! of numbers, strings and vectors alone, and so is `Send` and `Sync`.

use std::ops::Range;
use std::slice;

use nestra_engine::walk::memory::{AHEAD, copy, prefetch_beyond, prefetch_child};
use nestra_engine::walk::{Element, Run, Sink, Source};

use super::{Measure, Nested, Pack, Unpack};

/// Which children a walk is going to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those that have children themselves.
    Branches,
    /// All of them.
    All,
}

/// Asks the cache for `values`, if the walk is going to read them.
#[inline(always)]
pub(super) fn prefetch<T: Nested>(values: &[T], reach: Reach) {
    if reach == Reach::All || T::__FORM.element.branch {
        prefetch_child(values.as_ptr().cast(), size_of_val(values));
    }
}

/// Asks the cache for the children of the values that a loop starts with.
#[inline(always)]
pub(super) fn prefetch_first<T: Nested>(values: &[T], reach: Reach) {
    for value in values.iter().take(AHEAD) {
        T::__prefetch(value, reach);
    }
}

#[inline(always)]
fn prefetch_after<T: Nested>(values: &[T], index: usize, reach: Reach) {
    if let Some(value) = values.get(index + AHEAD) {
        prefetch_beyond(value);
        T::__prefetch(value, reach);
    }
}

#[inline(always)]
pub(super) fn measure_each<T: Nested>(values: &[T], cx: &mut Measure) {
    if T::__FORM.element.branch {
        for (index, value) in values.iter().enumerate() {
            prefetch_after(values, index, Reach::Branches);
            T::__measure(value, cx);
        }
    }
}

/// Writes `values` to `out`, calling `after` behind each.
#[inline(always)]
pub(super) fn pack_each<'a, T: Nested>(
    values: &[T],
    out: &'a mut [u8],
    cx: &mut Pack<'a>,
    after: impl Fn(&mut Pack<'a>),
) {
    if T::__FORM.flat {
        // SAFETY: flat values have no padding, so all their bytes are initialised.
        let bytes = unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        return copy(out, bytes);
    }
    prefetch_first(values, Reach::All);
    let outs = out.chunks_exact_mut(T::__FORM.element.size);
    for (index, (value, out)) in values.iter().zip(outs).enumerate() {
        prefetch_after(values, index, Reach::All);
        T::__pack(value, out, cx);
        after(cx);
    }
}

/// Overwrites `values` from `bytes`, calling `after` behind each.
#[inline(always)]
pub(super) fn unpack_each<'a, T: Nested>(
    values: &mut [T],
    bytes: &'a [u8],
    cx: &mut Unpack<'a>,
    after: impl Fn(&mut Unpack<'a>),
) {
    if T::__FORM.flat {
        let (start, len) = (values.as_mut_ptr().cast(), size_of_val(values));
        // SAFETY: flat values have no padding, and any bytes make a valid one.
        return copy(unsafe { slice::from_raw_parts_mut(start, len) }, bytes);
    }
    prefetch_first(values, Reach::All);
    let all = bytes.chunks_exact(T::__FORM.element.size);
    for (index, bytes) in (0..values.len()).zip(all) {
        prefetch_after(values, index, Reach::All);
        T::__unpack(&mut values[index], bytes, cx);
        after(cx);
    }
}

/// Where a run's values are, in the units of [`Form::run`](super::Form::run).
#[derive(Clone)]
struct Values {
    start: *mut u8,
    count: usize,
    element: Element,
}

// SAFETY: see the module's header.
unsafe impl Send for Values {}
// SAFETY: see the module's header.
unsafe impl Sync for Values {}

impl Values {
    fn of<T: Nested>(values: *mut [T]) -> Self {
        let (element, count) = T::__FORM.run(values.len());
        Self {
            start: values.cast(),
            count,
            element,
        }
    }

    /// The values in `range`, if `T` is the type that they count as.
    fn part<T>(&self, range: Range<usize>) -> *mut [T] {
        assert!(range.end <= self.count, "a range lies outside its run");
        let start = self.start.cast::<T>().wrapping_add(range.start);
        std::ptr::slice_from_raw_parts_mut(start, range.len())
    }
}

/// A run that an upload reads.
#[derive(Clone)]
pub struct Reading {
    values: Values,
    measure: unsafe fn(&Values, Range<usize>, &mut Measure) -> usize,
    pack: for<'a> unsafe fn(&Values, Range<usize>, &'a mut [u8], &mut Pack<'a>),
}

impl Reading {
    /// # Safety
    /// `values` stay borrowed for as long as the handle or a clone of it is used.
    pub(crate) unsafe fn of<T: Nested>(values: &[T]) -> Self {
        unsafe fn measure<T: Nested>(of: &Values, range: Range<usize>, cx: &mut Measure) -> usize {
            // SAFETY: these are `T`s, and are still borrowed.
            let values = unsafe { &*of.part::<T>(0..range.end) };
            cx.values(range, |index, cx| {
                prefetch_after(values, index, Reach::Branches);
                T::__measure(&values[index], cx);
            })
        }

        unsafe fn pack<'a, T: Nested>(
            of: &Values,
            range: Range<usize>,
            out: &'a mut [u8],
            cx: &mut Pack<'a>,
        ) {
            // SAFETY: these are `T`s, and are still borrowed.
            pack_each(unsafe { &*of.part::<T>(range) }, out, cx, Pack::settle);
        }

        let flat = T::__FORM.flat;
        Self {
            values: Values::of(std::ptr::from_ref(values).cast_mut()),
            measure: if flat { measure::<u8> } else { measure::<T> },
            pack: if flat { pack::<u8> } else { pack::<T> },
        }
    }
}

impl Run for Reading {
    fn element(&self) -> Element {
        self.values.element
    }

    fn count(&self) -> usize {
        self.values.count
    }
}

impl Source for Reading {
    fn measure(&self, range: Range<usize>, cx: &mut Measure) -> usize {
        // SAFETY: `of` chose the function for these values.
        unsafe { (self.measure)(&self.values, range, cx) }
    }

    fn pack<'a>(&self, range: Range<usize>, out: &'a mut [u8], cx: &mut Pack<'a>) {
        // SAFETY: `of` chose the function for these values.
        unsafe { (self.pack)(&self.values, range, out, cx) }
    }
}

/// A run that a download overwrites.
#[derive(Clone)]
pub struct Writing {
    values: Values,
    unpack: for<'a> unsafe fn(&Values, Range<usize>, &'a [u8], &mut Unpack<'a>),
}

impl Writing {
    /// # Safety
    /// `values` stay where they are, and nothing else uses them, for as long as the handle or a
    /// clone of it is used.
    pub(crate) unsafe fn of<T: Nested>(values: &mut [T]) -> Self {
        unsafe fn unpack<'a, T: Nested>(
            of: &Values,
            range: Range<usize>,
            bytes: &'a [u8],
            cx: &mut Unpack<'a>,
        ) {
            // SAFETY: these are `T`s, and the engine hands each out once.
            unpack_each(
                unsafe { &mut *of.part::<T>(range) },
                bytes,
                cx,
                Unpack::settle,
            );
        }

        let flat = T::__FORM.flat;
        Self {
            values: Values::of(values),
            unpack: if flat { unpack::<u8> } else { unpack::<T> },
        }
    }
}

impl Run for Writing {
    fn element(&self) -> Element {
        self.values.element
    }

    fn count(&self) -> usize {
        self.values.count
    }
}

impl Sink for Writing {
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        // SAFETY: `of` chose the function for these values, and the caller has `range` to itself.
        unsafe { (self.unpack)(&self.values, range, bytes, cx) }
    }
}
