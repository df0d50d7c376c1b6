//! Overwrites a host value from an upload that was sent as segments.
//!
//! Nothing is written until all pointers and counts are known to be unchanged.

#![allow(unsafe_code)]

use std::ops::Range;

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::resident::Resident;

use super::scatter::{RestoreFields, Scatter};
use super::upload::{Segments, placed_roots};
use super::verify::{Uploaded, Verify, WriteTargets};
use super::walk::walk;
use crate::manifest::{Manifest, Recorder, TargetBuffers};
use crate::shape::ShapeKey;
use crate::value::{HostBytes, Outcome, Run, ValuePointer, Values};
use crate::walks::compare::compare;
use crate::walks::described_type::DescribedType;
use crate::walks::discover::HostGraph;

impl Segments {
    /// Overwrites the value of `graph`, if `check` accepts its manifest. `manifest` is the
    /// upload's, and `buffer` has its size.
    pub fn download_into(
        &self,
        graph: &HostGraph<'_>,
        resident: &Resident<DescribedType>,
        (manifest, buffer): (&Manifest, &mut [u8]),
        check: impl Fn(&Manifest) -> Result<TargetBuffers>,
    ) -> Result<TargetBuffers> {
        let (cx, placed, storage) = (graph.cx, &resident.placed(), resident.storage());
        self.check_objects(graph)?;
        if self.outputs.is_empty() {
            placed.read(buffer)?;
        }
        // SAFETY: `buffer` is not used again. Threads write different arrays of it, and only one
        // thread walks if arrays with pointers overlap.
        let copy = unsafe { HostBytes::new(buffer.as_mut_ptr().expose_provenance(), buffer.len()) };
        let fetch = |to: HostBytes, offset: usize| {
            to.write_from_device(
                storage.engine().transfers(),
                storage.address() + offset as u64,
            )
        };
        let fetch_to_copy = |offsets: Range<usize>| match offsets.is_empty() {
            true => Ok(()),
            false => fetch(copy.part(offsets.clone()), offsets.start),
        };
        if let Some((last, _)) = self.outputs.last() {
            let starts = [0]
                .into_iter()
                .chain(self.outputs.iter().map(|it| it.0.end));
            (starts.zip(&self.outputs))
                .try_for_each(|(start, it)| fetch_to_copy(start..it.0.start))?;
            fetch_to_copy(last.end..copy.len())?;
        }

        let uploaded = Uploaded {
            placed,
            relocated: &self.relocated,
        };
        let root_offset = resident.ty().root_offset;
        let roots = || placed_roots(graph, root_offset, &self.object_offsets);
        let threads = |is_shared: bool| if is_shared { 1 } else { cx.threads };
        let write_targets = &WriteTargets::new(copy.len());
        let verify = Verify {
            cx,
            uploaded,
            copy,
            may_repeat: self.has_pointer_overlap,
            ends: &self.ends,
            write_targets,
            recorder: Recorder::beside(manifest),
        };
        walk(cx, &verify, roots(), threads(self.has_pointer_overlap))?;
        let buffers = check(&verify.recorder.finish())?;

        // If no count can be on the device, large segments can go straight back to where they came
        // from.
        let is_direct = buffers == TargetBuffers::Same && !self.has_described;
        if !is_direct {
            (self.outputs.iter()).try_for_each(|it| fetch_to_copy(it.0.clone()))?;
        }
        if self.has_described {
            self.compare_counts(graph, root_offset, copy)?;
        }
        if self.has_pointer_overlap {
            walk(cx, &RestoreFields { uploaded, copy }, roots(), 1)?;
        }
        let direct = if is_direct { &self.outputs[..] } else { &[] };
        for (offsets, address) in direct {
            // SAFETY: the target has the arrays of the upload, which cover these bytes and are
            // writable.
            let host = unsafe { HostBytes::new(*address, offsets.len()) };
            fetch(host, offsets.start)?;
        }
        let scatter = Scatter {
            uploaded,
            copy,
            write_targets,
            direct,
        };
        walk(cx, &scatter, roots(), threads(self.has_overlap))?;
        Ok(buffers)
    }

    /// Finds the shared objects of the target, which must be as many as the upload had.
    fn check_objects(&self, graph: &HostGraph<'_>) -> Result<()> {
        if !self.pools.is_empty() {
            graph.discover()?;
        }
        let pools = graph.roots().into_iter().skip(1);
        let pools = pools.map(|pool| (ShapeKey(pool.values.shape()), pool.values.count()));
        let uploaded = (self.pools.iter().copied()).zip(self.object_offsets.iter().map(Vec::len));
        pools.eq(uploaded).then_some(()).ok_or_else(|| {
            error!(
                InvalidArgument,
                "cannot download into this `{}`: it has another shape than the upload, with other \
                 shared objects. `download()` needs no host value",
                graph.root.values.shape().ty
            )
        })
    }

    /// Compares the counts of the target with those of the verified `copy`.
    fn compare_counts(
        &self,
        graph: &HostGraph<'_>,
        root_offset: usize,
        copy: HostBytes,
    ) -> Outcome {
        let in_copy = |offsets: &Vec<usize>| offsets.iter().map(|at| copy.address() + at).collect();
        let addresses: Vec<Vec<usize>> = self.object_offsets.iter().map(in_copy).collect();
        // SAFETY: the upload has put the root and the objects at these offsets, and `addresses`
        // outlives the walk. `Verify` has made each pointer of the copy lead to as many bytes as
        // the target's has.
        unsafe {
            let root = graph
                .root
                .at(ValuePointer::new(copy.address() + root_offset));
            let pools = (self.pools.iter().zip(&addresses))
                .map(|(key, addresses)| Run::by_type(Values::pool(key.0, addresses)));
            compare(
                graph.cx,
                graph
                    .roots()
                    .into_iter()
                    .zip([root].into_iter().chain(pools)),
            )
        }
    }
}
