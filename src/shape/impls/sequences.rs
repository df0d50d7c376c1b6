//! `Vec<T>` and `Box<[T]>`. On the device both are a pointer, null when empty, and a length.

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};
use std::mem::take;

pub(crate) use nestra_engine::format::header;
use nestra_engine::walk::{Element, Found, MAX_DEPTH};
use nestra_schema::ListLayout;

use crate::shape::walk::{DiscoveryRun, SinkRun, SourceRun, loops};
use crate::shape::{
    Discard, DropQueue, Form, GraphVisitor, Kind, Measure, Nested, Pack, Reach, Row, TypeIx, Types,
    Unpack, VisitMut,
};

/// `values` are part of the value that is being uploaded.
#[inline(always)]
pub(super) fn explore<T: Nested>(values: &[T], cx: &mut GraphVisitor<'_>) {
    if !T::__FORM.pointer_free {
        // SAFETY: as in `measure`.
        let run = || unsafe { DiscoveryRun::of(values) };
        cx.child(values.len(), run, |cx| loops::discover_each(values, cx));
    }
}

/// `values` are part of the value that is being uploaded.
#[inline(always)]
pub(super) fn measure<T: Nested>(values: &[T], cx: &mut Measure) {
    cx.child(
        values.len(),
        T::__FORM.element,
        // SAFETY: the upload borrows its root, and so all parts of it, to its end.
        || unsafe { SourceRun::of(values) },
        |cx| loops::measure_each(values, cx),
    );
}

/// Writes `values`, which are part of the value that is being uploaded, and gives their address.
#[inline(always)]
pub(super) fn place<T: Nested>(values: &[T], cx: &mut Pack<'_>) -> u64 {
    cx.child(
        values.len(),
        T::__FORM.element,
        // SAFETY: as in `measure`.
        || unsafe { SourceRun::of(values) },
        |out, cx| loops::pack_each(values, out, cx, |_| {}),
    )
}

/// `values` are part of the value that is being uploaded.
#[inline(always)]
pub(super) fn pack<T: Nested>(values: &[T], out: &mut [u8], cx: &mut Pack<'_>) {
    out[..8].copy_from_slice(&place(values, cx).to_le_bytes());
    out[8..16].copy_from_slice(&values.len().to_le_bytes());
}

/// Reads the `len` values at `address`. If they are there,
/// `fitted` gives as many in the value being downloaded into, and how many of those are no blanks.
#[inline(always)]
pub(super) fn unpack_at<'a, 'v, T: Nested>(
    address: u64,
    len: usize,
    cx: &mut Unpack<'a>,
    fitted: impl FnOnce() -> (&'v mut [T], usize),
) {
    // SAFETY: the download borrows its root to its end, and comes to each part only once.
    let run = |(values, kept)| unsafe { SinkRun::of(values, kept) };
    match cx.child(address, len, T::__FORM.element) {
        Found::Here(bytes) => {
            let read =
                |(values, kept), cx: &mut _| loops::unpack_each(values, kept, bytes, cx, |_| {});
            if T::__FORM.element.has_children {
                cx.descend(fitted(), bytes, run, read);
            } else {
                read(fitted(), cx);
            }
        }
        Found::Later(ticket) => cx.defer(ticket, run(fitted())),
        Found::Invalid => {}
    }
}

/// Below this size, writing zeros costs less than asking the allocator for zeroed memory.
const LAZY_ZERO_BYTES: usize = 64 << 10;

/// Gives `values` the length `len`, for overwriting. What they then hold is unspecified.
#[inline(never)]
pub(crate) fn fit<T: Nested>(values: &mut Vec<T>, len: usize) {
    if len <= values.len() {
        let mut queue = DropQueue::default();
        queue.each(&mut values[len..]);
        return values.truncate(len);
    }
    let layout = Layout::array::<T>(len).expect("the device held as many");
    if T::__FORM.pod && len > values.capacity() && layout.size() >= LAZY_ZERO_BYTES {
        // Fresh pages are first touched by the threads that fill them.
        // SAFETY: the size is not zero.
        let start = unsafe { alloc_zeroed(layout) };
        if start.is_null() {
            handle_alloc_error(layout);
        }
        // SAFETY: the layout is that of `len` values, and zero bytes make a valid flat value.
        *values = unsafe { Vec::from_raw_parts(start.cast(), len, len) };
    } else {
        values.reserve_exact(len - values.len());
        if !T::__FORM.pod {
            return values.resize_with(len, T::__placeholder);
        }
        let missing = len - values.len();
        // SAFETY: there is room for them, and zero bytes make valid flat values.
        unsafe {
            values
                .spare_capacity_mut()
                .as_mut_ptr()
                .write_bytes(0, missing);
            values.set_len(len);
        }
    }
}

/// `$fit` gives `$this` the length `$len`.
macro_rules! sequence {
    ($type:ty, |$this:ident, $len:ident| $fit:expr) => {
        // SAFETY: a sequence is not flat, and its walks pass on its own elements.
        unsafe impl<T: Nested> Nested for $type {
            const __FORM: Form = Form::SEQUENCE;

            const __LEAF: Option<Element> = match T::__FORM.pod {
                true => Some(T::__FORM.element),
                false => None,
            };

            #[inline(always)]
            fn __leaves(this: &Self) -> &[u8] {
                loops::pod_bytes(this)
            }

            #[inline(always)]
            fn __leaves_mut(this: &mut Self) -> &mut [u8] {
                loops::pod_bytes_mut(this)
            }

            fn __schema(types: &mut Types) -> TypeIx {
                types.builtin::<Self>(|types| Kind::List {
                    item: T::__schema(types),
                    layout: ListLayout::Rows,
                })
            }

            #[inline(always)]
            fn __placeholder() -> Self {
                Self::default()
            }

            #[inline(always)]
            fn __prefetch(this: &Self, reach: Reach) {
                loops::prefetch(this, reach);
            }

            #[inline(always)]
            fn __discover(this: &Self, cx: &mut GraphVisitor<'_>) {
                explore(this, cx);
            }

            #[inline(always)]
            fn __measure(this: &Self, cx: &mut Measure) {
                measure(this, cx);
            }

            #[inline(always)]
            fn __pack(this: &Self, out: &mut [u8], cx: &mut Pack<'_>) {
                pack(this, out, cx);
            }

            #[inline(always)]
            fn __unpack<'a>($this: &mut Self, bytes: &'a [u8], cx: &mut Unpack<'a>, _: bool) {
                let (address, $len) = header(bytes);
                unpack_at(address, $len, cx, || {
                    let kept = $this.len();
                    if kept != $len {
                        $fit;
                    }
                    (&mut $this[..], kept)
                });
            }

            #[inline]
            fn __drop_deep(this: &mut Self, queue: &mut DropQueue) {
                if queue.depth() < MAX_DEPTH {
                    queue.below(|queue| queue.each(this));
                } else if !T::__FORM.pointer_free && !this.is_empty() {
                    queue.keep_value(take(this));
                }
            }

            unsafe fn __row(this: &Self) -> Option<Row> {
                // SAFETY: passed on to the caller.
                unsafe { Row::of(this) }
            }

            unsafe fn __discard(this: &mut Self, discard: &mut Discard) {
                discard.skipped(this);
            }
        }
    };
}

sequence!(Vec<T>, |this, len| fit(this, len));
sequence!(Box<[T]>, |this, len| {
    let mut values = take(this).into_vec();
    fit(&mut values, len);
    *this = values.into_boxed_slice();
});
