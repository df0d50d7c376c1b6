//! The untyped handles to slices of values that the engine keeps.
//!
//! The handles cross threads whatever `T` is. A value that must not says so through
//! [`Run::is_thread_bound`], and the engine then walks it on the calling thread alone.

use std::ops::Range;
use std::sync::Arc;

use nestra_engine::layouts::{FromLayout, LayoutRun, LayoutSink, LayoutSource};
use nestra_engine::walk::{Element, Run, Sink, Source};

use super::loops::{discover_each, measure_rows, pack_each, prefetch_after, unpack_each};
use super::scope::Scope;
use super::{DownloadState, GraphVisitor, Measure, Nested, Pack, Reach, Unpack, UploadState};

/// Where a run's values are, in the units of [`Form::run`](crate::shape::Form::run).
#[derive(Clone)]
struct Values<L = ()> {
    start: *mut u8,
    count: usize,
    element: Element,
    /// The run of a custom layout. If there is one, it finds the values, and `start` is null.
    layout: Option<L>,
}

type SourceValues = Values<Arc<dyn LayoutSource<SourceRun>>>;
type SinkValues = Values<Arc<dyn LayoutSink<SinkRun>>>;

// SAFETY: see the module's header.
unsafe impl<L> Send for Values<L> {}
// SAFETY: see the module's header.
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

    /// The values in `range`, if `T` is the type that they count as.
    fn part<T>(&self, range: Range<usize>) -> *mut [T] {
        assert!(range.end <= self.count, "a range lies outside its run");
        let start = self.start.cast::<T>().wrapping_add(range.start);
        std::ptr::slice_from_raw_parts_mut(start, range.len())
    }
}

impl<R: LayoutRun + ?Sized> Values<Arc<R>> {
    fn of_layout(run: Arc<R>) -> Self {
        let (element, count) = run.shape();
        Self {
            start: std::ptr::null_mut(),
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

/// A run that an upload looks through for shared values and cells.
#[derive(Clone)]
pub struct DiscoveryRun {
    values: Values,
    explore: unsafe fn(&Values, Range<usize>, &mut GraphVisitor<'_>),
}

impl DiscoveryRun {
    /// # Safety
    /// As for [`SourceRun::of`].
    pub(crate) unsafe fn of<T: Nested>(values: &[T]) -> Self {
        unsafe fn explore<T: Nested>(of: &Values, range: Range<usize>, cx: &mut GraphVisitor<'_>) {
            if !T::__FORM.pointer_free {
                // SAFETY: these are `T`s, and are still borrowed.
                discover_each(unsafe { &*of.part::<T>(range) }, cx);
            }
        }

        Self {
            values: Values::of(std::ptr::from_ref(values).cast_mut()),
            explore: explore::<T>,
        }
    }

    pub(super) fn explore(&self, range: Range<usize>, cx: &mut GraphVisitor<'_>) {
        // SAFETY: `of` chose the function for these values.
        unsafe { (self.explore)(&self.values, range, cx) }
    }
}

/// A run that an upload reads.
#[derive(Clone)]
pub struct SourceRun {
    values: SourceValues,
    scope: Scope<UploadState>,
    measure: unsafe fn(&SourceValues, Range<usize>, &mut Measure) -> usize,
    pack: unsafe fn(&SourceValues, Range<usize>, &mut [u8], &mut Pack<'_>),
}

impl SourceRun {
    /// # Safety
    /// `values` stay borrowed, and the current upload goes on, for as long as the handle or a clone
    /// of it is used.
    pub(crate) unsafe fn of<T: Nested>(values: &[T]) -> Self {
        unsafe fn measure<T: Nested>(
            of: &SourceValues,
            range: Range<usize>,
            cx: &mut Measure,
        ) -> usize {
            // SAFETY: these are `T`s, and are still borrowed.
            let values = unsafe { &*of.part::<T>(0..range.end) };
            let first = range.start + measure_rows(&values[range.start..], cx);
            cx.values(first..range.end, |index, cx| {
                prefetch_after(values, index, Reach::Branches);
                T::__measure(&values[index], cx);
            })
        }

        unsafe fn pack<T: Nested>(
            of: &SourceValues,
            range: Range<usize>,
            out: &mut [u8],
            cx: &mut Pack<'_>,
        ) {
            // SAFETY: these are `T`s, and are still borrowed.
            pack_each(unsafe { &*of.part::<T>(range) }, out, cx, |cx| {
                cx.flush_deferred()
            });
        }

        let pod = T::__FORM.pod;
        Self {
            values: Values::of(std::ptr::from_ref(values).cast_mut()),
            scope: Scope::current(),
            measure: if pod { measure::<u8> } else { measure::<T> },
            pack: if pod { pack::<u8> } else { pack::<T> },
        }
    }
}

impl<R: LayoutSource<Self> + 'static> FromLayout<R> for SourceRun {
    fn from_layout(run: R) -> Self {
        Self {
            values: SourceValues::of_layout(Arc::new(run)),
            scope: Scope::current(),
            measure: |of, range, cx| of.layout().measure(range, cx),
            pack: |of, range, out, cx| of.layout().pack(range, out, cx),
        }
    }
}

impl Run for SourceRun {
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
        self.scope.get().is_some_and(UploadState::is_thread_bound)
    }
}

impl Source for SourceRun {
    fn measure(&self, range: Range<usize>, cx: &mut Measure) -> usize {
        // SAFETY: `of` chose the function for these values.
        self.scope
            .enter(|| unsafe { (self.measure)(&self.values, range, cx) })
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_>) {
        // SAFETY: `of` chose the function for these values.
        self.scope
            .enter(|| unsafe { (self.pack)(&self.values, range, out, cx) });
    }
}

/// The elements of a `Vec` or a `String`, none of which has a pointer.
pub struct Row {
    pub(crate) values: SourceRun,
    pub(crate) len: usize,
}

impl Row {
    /// # Safety
    /// As for [`SourceRun::of`].
    pub(crate) unsafe fn of<T: Nested>(values: &[T]) -> Option<Self> {
        // SAFETY: passed on to the caller.
        let (len, values) = (values.len(), unsafe { SourceRun::of(values) });
        T::__FORM.pointer_free.then_some(Self { values, len })
    }
}

/// A run that a download overwrites.
#[derive(Clone)]
pub struct SinkRun {
    values: SinkValues,
    /// How many values at the start are the user's. The others are blanks.
    kept: usize,
    scope: Scope<DownloadState>,
    unpack: for<'a> unsafe fn(&Self, Range<usize>, &'a [u8], &mut Unpack<'a>),
}

impl SinkRun {
    /// # Safety
    /// `values` stay where they are, nothing else uses them, and the current download goes on, for
    /// as long as the handle or a clone of it is used.
    pub(crate) unsafe fn of<T: Nested>(values: &mut [T], kept: usize) -> Self {
        unsafe fn unpack<'a, T: Nested>(
            of: &SinkRun,
            range: Range<usize>,
            bytes: &'a [u8],
            cx: &mut Unpack<'a>,
        ) {
            let kept = of.kept.saturating_sub(range.start);
            // SAFETY: these are `T`s, and the engine hands each out once.
            let values = unsafe { &mut *of.values.part::<T>(range) };
            unpack_each(values, kept, bytes, cx, Unpack::flush_deferred);
        }

        Self {
            values: Values::of(values),
            kept,
            scope: Scope::current(),
            unpack: if T::__FORM.pod {
                unpack::<u8>
            } else {
                unpack::<T>
            },
        }
    }
}

impl<R: LayoutSink<Self> + 'static> FromLayout<R> for SinkRun {
    fn from_layout(run: R) -> Self {
        Self {
            values: SinkValues::of_layout(Arc::new(run)),
            kept: 0,
            scope: Scope::current(),
            // SAFETY: the engine hands each value out once.
            unpack: |of, range, bytes, cx| unsafe { of.values.layout().unpack(range, bytes, cx) },
        }
    }
}

impl Run for SinkRun {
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
        self.scope.get().is_some_and(DownloadState::is_thread_bound)
    }
}

impl Sink for SinkRun {
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>) {
        self.scope.get().inspect(|scope| scope.begin());
        // SAFETY: `of` chose the function for these values, and the caller has `range` to itself.
        self.scope
            .enter(|| unsafe { (self.unpack)(self, range, bytes, cx) });
    }
}
