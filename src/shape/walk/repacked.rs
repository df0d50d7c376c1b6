//! Runs whose values lie on the device in another order than on the host.

use std::ops::Range;
use std::sync::Arc;

use nestra_engine::walk::{Element, Found};

use super::{Measure, Pack, SinkRun, SourceRun, Unpack};

/// A run that finds its own host values. It is made inside one transfer, from a part of that
/// transfer's value, and is not used after it. It crosses threads as a run of those values would.
pub trait Repacked {
    /// How each value lies on the device, and their number.
    fn shape(&self) -> (Element, usize);

    /// As [`Run::stripes`](nestra_engine::walk::Run::stripes).
    fn columns(&self) -> Vec<usize> {
        Vec::new()
    }

    /// Reports the children of one value.
    fn measure(&self, index: usize, cx: &mut Measure);

    /// As [`Source::pack`](nestra_engine::walk::Source::pack).
    fn pack(&self, range: Range<usize>, out: &mut [u8], cx: &mut Pack<'_>);

    /// # Safety
    /// As for [`Sink::unpack`](nestra_engine::walk::Sink::unpack), and it was made for a download.
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], cx: &mut Unpack<'a>);

    /// The same run, for the engine to keep.
    fn kept(&self) -> Arc<dyn Repacked>;

    /// Reports the run as a child of the value that is being measured.
    #[inline(always)]
    fn report(&self, cx: &mut Measure)
    where
        Self: Sized,
    {
        let (element, count) = self.shape();
        let walk = |cx: &mut Measure| {
            for index in 0..count {
                if cx.will_retry() {
                    return;
                }
                self.measure(index, cx);
            }
        };
        cx.child(count, element, || SourceRun::repacked(self.kept()), walk);
    }

    /// Writes the run as a child of the value that is being packed, and gives its address.
    #[inline(always)]
    fn place(&self, cx: &mut Pack<'_>) -> u64
    where
        Self: Sized,
    {
        let (element, count) = self.shape();
        let keep = || SourceRun::repacked(self.kept());
        cx.child(count, element, keep, |out, cx| self.pack(0..count, out, cx))
    }
}

/// [`Repacked::report`] for a run of `shape` without children, which is made only if it is far.
#[inline(always)]
pub fn report_leaves(
    (element, count): (Element, usize),
    cx: &mut Measure,
    run: impl FnOnce() -> Arc<dyn Repacked>,
) {
    cx.child(count, element, || SourceRun::repacked(run()), |_| {});
}

/// Reads the run of `shape` at `address`. If it is there, `fitted` gives the host values that
/// shape, and makes the run of them.
///
/// # Safety
/// Nothing else uses the host values of that run until the download ends.
#[inline(always)]
pub unsafe fn unpack_repacked<'a, R: Repacked>(
    address: u64,
    (element, count): (Element, usize),
    cx: &mut Unpack<'a>,
    fitted: impl FnOnce() -> R,
) {
    let keep = |run: R| SinkRun::repacked(run.kept());
    match cx.child(address, count, element) {
        Found::Here(bytes) => {
            // SAFETY: the run is new, and this is the only call on it.
            let read = |run: R, cx: &mut _| unsafe { run.unpack(0..count, bytes, cx) };
            match element.has_children {
                true => cx.descend(fitted(), bytes, keep, read),
                false => read(fitted(), cx),
            }
        }
        Found::Later(ticket) => cx.defer(ticket, keep(fitted())),
        Found::Invalid => {}
    }
}
