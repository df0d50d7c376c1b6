//! The handle by which the engine measures and packs a run of a C++ value.

use std::ops::Range;
use std::sync::Arc;

use nestra_engine::identity::Objects;
use nestra_engine::walk::{self, Element, Measure, Pack, Source};

use super::passes::Pass;
use crate::shape::ShapeKey;
use crate::value::{Context, Live, Run};

/// What the runs of one walk share. `measure.rs` and `pack.rs` have its methods.
pub struct Packing<'a, P> {
    pub cx: &'a Context,
    pub pass: P,
    /// The shared objects. Without them, the first object or alias ends the measuring, and sets
    /// [`Context::shared`].
    pub objects: Option<Arc<Objects<ShapeKey>>>,
}

/// A run of one walk.
pub struct Task<'a, P> {
    pub run: Run,
    packing: &'a Packing<'a, P>,
}

impl<'a, P> Packing<'a, P> {
    pub fn task(&'a self, run: Run) -> Task<'a, P> {
        Task { run, packing: self }
    }
}

impl<P> Clone for Task<'_, P> {
    fn clone(&self) -> Self {
        self.packing.task(self.run.clone())
    }
}

impl<P: Pass> walk::Run for Task<'_, P> {
    fn element(&self) -> Element {
        self.run.values.element()
    }

    fn count(&self) -> usize {
        self.run.values.count
    }
}

impl<P: Pass> Source for Task<'_, P> {
    fn measure(&self, range: Range<usize>, to: &mut Measure<Self>) -> usize {
        let mut end = range.end;
        let measured = self.run.enter(self.packing.cx, &mut |live| {
            end = self.packing.measure_run::<true>(live, range.clone(), to)?;
            Ok(())
        });
        if let Err(failed) = measured {
            to.fail(failed.into());
        }
        end
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], to: &mut Pack<'_, Self>) {
        let Packing { cx, pass, .. } = self.packing;
        let walk = &mut |live: &Live<'_>| self.packing.run(live, range.clone(), out, to);
        match self.run.enter(cx, walk) {
            Ok(()) if self.run.values.depth == 0 && self.run.values.single => pass.root(out),
            Ok(()) => {}
            Err(failed) => to.fail(failed.into()),
        }
    }
}
