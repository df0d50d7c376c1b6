//! The untyped handles to slices of values that the engine keeps.
//!
//! Invariants:
//! 1. A run's functions were chosen for the type of its values, which are borrowed for `'v`.
//! 2. Its transfer's state outlives `'v`, and is the thread's current one while the run is walked.
//! 3. Runs cross threads whatever their values are. If the values must not, the state says so through
//!    [`Run::is_thread_bound`], and the engine then walks them on the calling thread alone.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use nestra_engine::layouts::{FromLayout, LayoutRun, LayoutSink, LayoutSource};
use nestra_engine::walk::{Element, Run, Sink, Source};

use super::loops::{discover_each, measure_rows, pack_each, prefetch_after, unpack_each};
use super::{
    DownloadState, EnginePack, GraphVisitor, Measure, Pack, Prefetch, Unpack, UploadState, scope,
};
use crate::shape::Nested;

/// Where a run's values are, in the units of [`Form::run`](crate::shape::Form::run).
#[derive(Clone)]
struct Values<L = ()> {
    start: *mut u8,
    count: usize,
    element: Element,
    /// The run of a custom layout. If there is one, it finds the values, and `start` is null.
    layout: Option<L>,
}

type SourceValues<'v> = Values<Arc<dyn LayoutSource<SourceRun<'v>> + 'v>>;
type SinkValues<'v> = Values<Arc<dyn LayoutSink<SinkRun<'v>> + 'v>>;

// SAFETY: by invariant 3.
unsafe impl<L> Send for Values<L> {}
// SAFETY: by invariant 3.
unsafe impl<L> Sync for Values<L> {}

impl<L> Values<L> {
    fn of<T: Nested>(values: *mut [T]) -> Self {
        let (element, count) = T::__FORM.run(values.len());
        Self {
            start: values.cast(),
            count,
            element,
            layout: None,
        }
    }

    /// The values in `range`, if `T` is the type that they are counted in.
    fn part<T>(&self, range: Range<usize>) -> *mut [T] {
        assert!(range.end <= self.count, "a range lies outside its run");
        let start = self.start.cast::<T>().wrapping_add(range.start);
        ptr::slice_from_raw_parts_mut(start, range.len())
    }
}

impl<R: LayoutRun + ?Sized> Values<Arc<R>> {
    fn of_layout(run: Arc<R>) -> Self {
        let (element, count) = run.shape();
        Self {
            start: ptr::null_mut(),
            count,
            element,
            layout: Some(run),
        }
    }

    fn layout(&self) -> &R {
        self.layout
            .as_deref()
            .expect("the run was made from a layout")
    }

    fn columns(&self) -> Vec<usize> {
        (self.layout.as_ref()).map_or_else(Vec::new, |run| run.columns())
    }
}

/// A run that an upload searches for shared values and cells.
#[derive(Clone)]
pub struct DiscoveryRun<'v> {
    values: Values,
    discover: fn(&Values, Range<usize>, &mut GraphVisitor<'_, 'v>),
    borrowed: PhantomData<&'v ()>,
}

impl<'v> DiscoveryRun<'v> {
    pub(super) fn of<T: Nested>(values: &'v [T]) -> Self {
        Self {
            values: Values::of(ptr::from_ref(values).cast_mut()),
            discover: |of, range, cx| {
                if !T::__FORM.pointer_free {
                    // SAFETY: by invariant 1.
                    discover_each(unsafe { &*of.part::<T>(range) }, cx);
                }
            },
            borrowed: PhantomData,
        }
    }

    pub(super) fn discover(&self, range: Range<usize>, cx: &mut GraphVisitor<'_, 'v>) {
        (self.discover)(&self.values, range, cx)
    }
}

/// A run that an upload reads.
#[derive(Clone)]
pub struct SourceRun<'v> {
    values: SourceValues<'v>,
    state: Option<&'v UploadState>,
    measure: fn(&SourceValues<'v>, Range<usize>, &mut Measure<'v>) -> usize,
    pack: fn(&SourceValues<'v>, Range<usize>, &mut [u8], &mut EnginePack<'_, 'v>),
}

impl<'v> SourceRun<'v> {
    /// `values` are part of the value that `state` was made for.
    pub(super) fn of<T: Nested>(values: &'v [T], state: Option<&'v UploadState>) -> Self {
        let values = Values::of(ptr::from_ref(values).cast_mut());
        match T::__FORM.pod {
            true => Self::counted_in::<u8>(values, state),
            false => Self::counted_in::<T>(values, state),
        }
    }

    #[inline(always)]
    fn counted_in<T: Nested>(values: SourceValues<'v>, state: Option<&'v UploadState>) -> Self {
        Self {
            values,
            state,
            measure: |of, range, cx| {
                // SAFETY: by invariant 1.
                let values = unsafe { &*of.part::<T>(0..range.end) };
                let first = range.start + measure_rows(&values[range.start..], cx);
                cx.values(first..range.end, |index, cx| {
                    prefetch_after(values, index, Prefetch::Parents);
                    T::__measure(&values[index], cx);
                })
            },
            pack: |of, range, out, cx| {
                // SAFETY: by invariant 1.
                let values = unsafe { &*of.part::<T>(range) };
                pack_each(values, out, Pack::of(cx), |cx| cx.0.flush_deferred());
            },
        }
    }
}

impl<'v, R: LayoutSource<Self> + 'v> FromLayout<R> for SourceRun<'v> {
    fn from_layout(run: R) -> Self {
        Self {
            values: SourceValues::of_layout(Arc::new(run)),
            // SAFETY: only the layouts' drivers call this, inside a walk with the lifetime `'v`.
            state: unsafe { scope::current() },
            measure: |of, range, cx| of.layout().measure(range, cx),
            pack: |of, range, out, cx| of.layout().pack(range, out, cx),
        }
    }
}

impl Run for SourceRun<'_> {
    fn element(&self) -> Element {
        self.values.element
    }

    fn count(&self) -> usize {
        self.values.count
    }

    fn columns(&self) -> Vec<usize> {
        self.values.columns()
    }

    fn is_thread_bound(&self) -> bool {
        self.state.is_some_and(UploadState::is_thread_bound)
    }
}

impl<'v> Source for SourceRun<'v> {
    fn measure(&self, range: Range<usize>, cx: &mut Measure<'v>) -> usize {
        scope::enter(self.state, || (self.measure)(&self.values, range, cx))
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut EnginePack<'_, 'v>) {
        scope::enter(self.state, || (self.pack)(&self.values, range, out, cx));
    }
}

/// The elements of a `Vec` or a `String`, none of which has a pointer.
pub struct Row<'v> {
    pub(crate) values: SourceRun<'v>,
    pub(crate) len: usize,
}

/// A run that a download overwrites.
#[derive(Clone)]
pub struct SinkRun<'v> {
    values: SinkValues<'v>,
    /// How many values at the start are the user's. The others are placeholders.
    existing: usize,
    state: Option<&'v DownloadState>,
    /// Only [`Sink::unpack`] calls this, so each value is in the range of one call.
    unpack: for<'a> fn(&Self, Range<usize>, &'a [u8], &mut Unpack<'a, 'v>),
}

impl<'v> SinkRun<'v> {
    /// `values` are part of the value that `state` was made for.
    pub(super) fn of<T: Nested>(
        values: &'v mut [T],
        existing: usize,
        state: Option<&'v DownloadState>,
    ) -> Self {
        fn unpack<'a, 'v, T: Nested>(
            of: &SinkRun<'v>,
            range: Range<usize>,
            bytes: &'a [u8],
            cx: &mut Unpack<'a, 'v>,
        ) {
            let existing = of.existing.saturating_sub(range.start);
            // SAFETY: by invariant 1, and no other call covers these values.
            let values = unsafe { &mut *of.values.part::<T>(range) };
            unpack_each(values, existing, bytes, cx, Unpack::flush_deferred);
        }

        Self {
            values: Values::of(values),
            existing,
            state,
            unpack: match T::__FORM.pod {
                true => |of, range, bytes, cx| unpack::<u8>(of, range, bytes, cx),
                false => |of, range, bytes, cx| unpack::<T>(of, range, bytes, cx),
            },
        }
    }
}

impl<'v, R: LayoutSink<Self> + 'v> FromLayout<R> for SinkRun<'v> {
    fn from_layout(run: R) -> Self {
        Self {
            values: SinkValues::of_layout(Arc::new(run)),
            existing: 0,
            // SAFETY: only the layouts' drivers call this, inside a walk with the lifetime `'v`.
            state: unsafe { scope::current() },
            // SAFETY: the drivers made the run for a download, and no other call covers `range`.
            unpack: |of, range, bytes, cx| unsafe { of.values.layout().unpack(range, bytes, cx) },
        }
    }
}

impl Run for SinkRun<'_> {
    fn element(&self) -> Element {
        self.values.element
    }

    fn count(&self) -> usize {
        self.values.count
    }

    fn columns(&self) -> Vec<usize> {
        self.values.columns()
    }

    fn is_thread_bound(&self) -> bool {
        self.state.is_some_and(DownloadState::is_thread_bound)
    }
}

impl<'v> Sink for SinkRun<'v> {
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a, 'v>) {
        self.state.inspect(|state| state.begin());
        scope::enter(self.state, || (self.unpack)(self, range, bytes, cx));
    }
}
