//! The jobs that the engine gives a run: each measures or packs some of its values.

use std::ops::Range;
use std::ptr;

use nestra_engine::walk::{self, Measure, Source};

use super::measure::Measurer;
use super::pack::{Pack, Packer};
use super::passes::Pass;
use super::refusal::Refusal;
use super::routes::Children;
use super::task::Task;
use crate::manifest::{PageWriter, mix};
use crate::value::{Failed, Outcome};

impl<P: Pass> Source for Task<'_, P> {
    fn measure(&self, range: Range<usize>, to: &mut Measure<Self>) -> usize {
        let mut end = range.end;
        let mut measurer = Measurer {
            walk: self.walk,
            children: Children::default(),
            has_failed: false,
        };
        let measured = self.run.enter(self.walk.cx, &mut |run| {
            end = measurer.measure_run::<true>(run, range.clone(), to)?;
            Ok(())
        });
        self.walk
            .children
            .add(self.run.values.shape(), measurer.children);
        if let Err(failed) = measured {
            to.fail(failed.into());
        }
        end
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], to: &mut walk::Pack<'_, Self>) {
        if let Err(failed) = self.try_pack(range, out, to) {
            to.fail(failed.into());
        }
    }
}

impl<'a, P: Pass> Task<'a, P> {
    fn try_pack(&self, range: Range<usize>, out: &mut [u8], to: &mut Pack<'_, 'a, P>) -> Outcome {
        let (walk, values) = (self.walk, &self.run.values);
        // No two jobs place the same array, and none but this one has these objects.
        let start = to.position();
        let [first, second] = match values.is_pool() {
            true => [ptr::from_ref(values.shape().ty).addr(), range.start].map(|it| it as u64),
            false => start,
        };
        let key = (values.is_pool() || values.has_fields()).then(|| mix(first, second));
        let expected = walk.expected.zip(key).filter(|_| P::IS_GUARDED);
        let mut packer = Packer {
            walk,
            page: PageWriter::default(),
            expected: expected.map(|(manifest, key)| manifest.reader(key)),
        };
        (self.run).enter(walk.cx, &mut |run| {
            packer.run(run, range.clone(), out, to, true)?;
            // A job that places nothing shares its key with the next.
            let expected = (packer.expected.take()).filter(|_| to.position() != start);
            match expected.is_none_or(|mut it| it.is_done()) {
                true => Ok(()),
                false => Err(Refusal::CountsChanged.fail(run, range.end - 1)),
            }
        })?;
        if values.depth == 0 && values.is_single {
            walk.pass.root(out);
        }
        if P::NEEDS_TREE && packer.page.has_contact() {
            walk.cx.has_overlap.raise();
            return Err(Failed);
        }
        if let Some(key) = key {
            walk.recorder.add(key, packer.page);
        }
        Ok(())
    }
}
