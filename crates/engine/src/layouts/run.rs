//! The runs that the drivers give the engine, and how they become children of a front end's values.

use std::ops::Range;
use std::sync::Arc;

use crate::walk::{Element, Measure, Pack, Run, Source};

/// A run of a custom layout. It finds its own host values, and is not used after their transfer.
pub trait LayoutRun {
    /// How each value lies on the device, and the number of values.
    fn shape(&self) -> (Element, usize);

    /// As [`Run::columns`].
    fn columns(&self) -> Vec<usize> {
        Vec::new()
    }
}

/// A [`LayoutRun`] that can be uploaded by a front end whose runs are `S`.
pub trait LayoutSource<S: Source>: LayoutRun {
    /// Reports the children of one value.
    fn measure_value(&self, _index: usize, _cx: &mut Measure<S>) {}

    /// As [`Source::measure`].
    fn measure(&self, range: Range<usize>, cx: &mut Measure<S>) -> usize {
        cx.values(range, |index, cx| self.measure_value(index, cx))
    }

    /// As [`Source::pack`].
    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, S>);
}

/// A front end's run that can hold the layout run `R`. The engine asks for one only if it places a
/// run separately or defers it, so the conversion may allocate.
pub trait FromLayout<R> {
    /// Wraps `run`.
    fn from_layout(run: R) -> Self;
}

/// Reports `run` as a child of the value that is being measured.
#[inline(always)]
pub(super) fn measure_child<S, R>(run: &R, cx: &mut Measure<S>)
where
    S: Source + FromLayout<R>,
    R: LayoutSource<S> + Clone,
{
    let ((element, count), keep) = (run.shape(), || S::from_layout(run.clone()));
    cx.child(count, element, keep, |cx| measure_values(run, count, cx));
}

/// Reports the children of the `count` values of an in-chunk `run`.
#[inline(always)]
pub(super) fn measure_values<S: Source>(
    run: &impl LayoutSource<S>,
    count: usize,
    cx: &mut Measure<S>,
) {
    for index in 0..count {
        if cx.will_retry() {
            return;
        }
        run.measure_value(index, cx);
    }
}

/// Writes `run` as a child of the value that is being packed, and returns its device address.
#[inline(always)]
pub(super) fn pack_child<S, R>(run: &R, cx: &mut Pack<'_, S>) -> u64
where
    S: Source + FromLayout<R>,
    R: LayoutSource<S> + Clone,
{
    let ((element, count), keep) = (run.shape(), || S::from_layout(run.clone()));
    cx.child(count, element, keep, |out, cx| run.pack(0..count, out, cx))
}

/// Any layout run as a [`Source`], for an upload that consists of nothing but a layout.
#[derive(Clone)]
pub struct AnyRun<'a> {
    run: Arc<dyn LayoutSource<Self> + Send + Sync + 'a>,
    shape: (Element, usize),
}

impl<'a, R: LayoutSource<Self> + Send + Sync + 'a> FromLayout<R> for AnyRun<'a> {
    fn from_layout(run: R) -> Self {
        Self {
            shape: run.shape(),
            run: Arc::new(run),
        }
    }
}

impl Run for AnyRun<'_> {
    fn element(&self) -> Element {
        self.shape.0
    }

    fn count(&self) -> usize {
        self.shape.1
    }

    fn columns(&self) -> Vec<usize> {
        self.run.columns()
    }
}

impl Source for AnyRun<'_> {
    fn measure(&self, range: Range<usize>, cx: &mut Measure<Self>) -> usize {
        self.run.measure(range, cx)
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_, Self>) {
        self.run.pack(range, out, cx);
    }
}
