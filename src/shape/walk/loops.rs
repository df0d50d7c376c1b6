//! The monomorphised loops over slices of values.

use std::slice;

use nestra_engine::walk::memory::{AHEAD, copy, prefetch_beyond, prefetch_child};

use super::{Measure, Nested, Pack, Scout, Unpack};

/// Which children a walk is going to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those that have children themselves.
    Branches,
    /// Those that have pointers or cells.
    Pointers,
    /// All of them.
    All,
}

/// Asks the cache for `values`, if the walk is going to read them.
#[inline(always)]
pub fn prefetch<T: Nested>(values: &[T], reach: Reach) {
    let wanted = match reach {
        Reach::Branches => T::__FORM.element.branch,
        Reach::Pointers => !T::__FORM.inert,
        Reach::All => true,
    };
    if wanted {
        prefetch_child(values.as_ptr().cast(), size_of_val(values));
    }
}

/// Asks the cache for the children of the values that a loop starts with.
#[inline(always)]
pub fn prefetch_first<T: Nested>(values: &[T], reach: Reach) {
    for value in values.iter().take(AHEAD) {
        T::__prefetch(value, reach);
    }
}

#[inline(always)]
pub fn prefetch_after<T: Nested>(values: &[T], index: usize, reach: Reach) {
    if let Some(value) = values.get(index + AHEAD) {
        prefetch_beyond(value);
        T::__prefetch(value, reach);
    }
}

#[inline(always)]
pub fn explore_each<T: Nested>(values: &[T], cx: &mut Scout<'_>) {
    if !T::__FORM.inert {
        for (index, value) in values.iter().enumerate() {
            prefetch_after(values, index, Reach::Pointers);
            T::__explore(value, cx);
        }
    }
}

#[inline(always)]
pub fn measure_each<T: Nested>(values: &[T], cx: &mut Measure) {
    if T::__FORM.element.branch {
        for (index, value) in values.iter().enumerate() {
            prefetch_after(values, index, Reach::Branches);
            T::__measure(value, cx);
        }
    }
}

/// Writes `values` to `out`, calling `after` behind each.
#[inline(always)]
pub fn pack_each<'a, T: Nested>(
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

/// Overwrites `values` from `bytes`, calling `after` behind each. All but the first `kept` are
/// blanks.
#[inline(always)]
pub fn unpack_each<'a, T: Nested>(
    values: &mut [T],
    kept: usize,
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
        T::__unpack(&mut values[index], bytes, cx, index >= kept);
        after(cx);
    }
}
