//! The monomorphised loops over slices of values.

use std::slice;

use nestra_engine::walk::memory::{AHEAD, copy, prefetch_beyond, prefetch_child};
use nestra_engine::walk::rows::{GROUP, HEADER_BYTES};

use super::rows::AsRow;
use super::{GraphVisitor, Measure, Nested, Pack, Unpack};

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
        Reach::Branches => T::__FORM.element.has_children,
        Reach::Pointers => !T::__FORM.pointer_free,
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
pub fn discover_each<T: Nested>(values: &[T], cx: &mut GraphVisitor<'_>) {
    if !T::__FORM.pointer_free {
        for (index, value) in values.iter().enumerate() {
            prefetch_after(values, index, Reach::Pointers);
            T::__discover(value, cx);
        }
    }
}

/// Reports the first of `values` if they are rows, and gives their number.
#[inline(always)]
pub fn measure_rows<T: Nested>(values: &[T], cx: &mut Measure) -> usize {
    T::__LEAF.map_or(0, |_| cx.rows(AsRow::all(values)))
}

#[inline(always)]
pub fn measure_each<T: Nested>(values: &[T], cx: &mut Measure) {
    if T::__FORM.element.has_children {
        let values = &values[measure_rows(values, cx)..];
        for (index, value) in values.iter().enumerate() {
            if cx.will_retry() {
                return;
            }
            prefetch_after(values, index, Reach::Branches);
            T::__measure(value, cx);
        }
    }
}

/// How many of `left` values the general walk takes before the loop for rows is tried again.
#[inline(always)]
fn one_by_one<T: Nested>(left: usize) -> usize {
    T::__LEAF.map_or(left, |_| left.min(GROUP))
}

/// The bytes of flat values.
#[inline(always)]
pub fn pod_bytes<T: Nested>(values: &[T]) -> &[u8] {
    assert!(T::__FORM.pod);
    // SAFETY: flat values have no padding, so all their bytes are initialised.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

#[inline(always)]
pub fn pod_bytes_mut<T: Nested>(values: &mut [T]) -> &mut [u8] {
    assert!(T::__FORM.pod);
    // SAFETY: flat values have no padding, and any bytes make a valid one.
    unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// Writes `values` to `out`, calling `after` behind each.
#[inline(always)]
pub fn pack_each<T: Nested>(
    values: &[T],
    out: &mut [u8],
    cx: &mut Pack<'_>,
    after: impl Fn(&mut Pack<'_>),
) {
    if T::__FORM.pod {
        return copy(out, pod_bytes(values));
    }
    prefetch_first(values, Reach::All);
    let (mut rest, mut index) = (out, 0);
    while index < values.len() {
        if T::__LEAF.is_some() {
            let done = cx.rows(AsRow::all(values), index, rest);
            (rest, index) = (&mut rest[done * HEADER_BYTES..], index + done);
        }
        let outs;
        (outs, rest) =
            rest.split_at_mut(one_by_one::<T>(values.len() - index) * T::__FORM.element.size);
        for (value, out) in values[index..]
            .iter()
            .zip(outs.chunks_exact_mut(T::__FORM.element.size))
        {
            prefetch_after(values, index, Reach::All);
            T::__pack(value, out, cx);
            after(cx);
            index += 1;
        }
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
    if T::__FORM.pod {
        return copy(pod_bytes_mut(values), bytes);
    }
    prefetch_first(values, Reach::All);
    let (size, mut index) = (T::__FORM.element.size, 0);
    let bytes = &bytes[..values.len() * size];
    while index < values.len() {
        if T::__LEAF.is_some() {
            index += cx.rows(AsRow::all_mut(values), index, &bytes[index * size..]);
        }
        let all = bytes[index * size..].chunks_exact(size);
        for bytes in all.take(one_by_one::<T>(values.len() - index)) {
            prefetch_after(values, index, Reach::All);
            T::__unpack(&mut values[index], bytes, cx, index >= kept);
            after(cx);
            index += 1;
        }
    }
}
