//! The two downloads. `download` follows the pointers in a host mirror wherever they lead, and
//! `download_into` overwrites a host value whose shape is still that of the upload.

use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;
use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::lock;

use super::in_place::InPlace;
use super::send::{HostValue, Seen};
use super::value::Value;
use crate::abi::{Call, SnapshotLink};
use crate::host_buffer::HostBuffer;
use crate::manifest::{Manifest, Mismatch, SWAPPED, TargetBuffers};
use crate::tree;
use crate::value::{ActiveRun, Context, Failed, Field, Run};
use crate::walks::discover::{HostGraph, explain, search};

/// What a `nestra::Snapshot` holds.
pub struct HostCopy {
    memory: MmapRaw,
    root_offset: usize,
    pub links: Vec<SnapshotLink>,
}

impl HostCopy {
    pub fn root(&self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.root_offset)
    }
}

impl Value {
    pub fn download(&self, call: &Call) -> Result<HostCopy> {
        let state = self.wait(call)?;
        let ty = state.resident.ty();
        let (mirror, links) = self.follow(call, &state, ty, "download")?;
        Ok(HostCopy {
            memory: mirror.into_memory(),
            root_offset: ty.root_offset,
            links,
        })
    }

    pub fn download_into(&self, call: &Call, host: HostValue) -> Result<()> {
        let state = self.wait(call)?;
        if state.is_relinked.load(Relaxed) {
            let ty = state.resident.ty();
            let transfer = InPlace {
                value: self,
                call,
                state: &state,
                ty,
                host: ty.root().at(host.root),
                only: None,
                is_update: false,
            };
            let (mirror, paired) = transfer.pair()?;
            return transfer.copy(&mirror, paired);
        }
        let (resident, seen) = (&state.resident, &state.seen);
        let kept = (lock(&state.buffer).take()).filter(|it| it.len() == resident.bytes());
        let mut buffer = kept.map_or_else(|| HostBuffer::new(resident.bytes()), Ok)?;

        let is_same_root = host.identity == seen.identity && host.identity != 0;
        let cx = Context::new(call, &self.device.engine).with_copy(&buffer);
        let cx = &state.expect_residents(cx, is_same_root);
        let graph = &HostGraph::new(cx, resident.ty().root().at(host.root));
        let check = |target: &Manifest| seen.check_target(cx, &graph.root, target, is_same_root);
        let is_contiguous = !self.device.options.separate_arrays;
        let kept = (&*seen.manifest, &mut *buffer);
        let done = match &seen.segments {
            Some(segments) => segments.download_into(graph, resident, kept, check),
            None => tree::download_into(graph, (resident, is_contiguous), kept, check),
        };
        *lock(&state.buffer) = Some(buffer);
        match done.map_err(|error| explain(cx, &graph.root, "download into", error))? {
            TargetBuffers::Same => {
                seen.sample_again();
                *lock(&seen.row_order) = Default::default();
            }
            TargetBuffers::Reused if is_same_root => seen.has_reused_buffers.raise(),
            _ => {}
        }
        Ok(())
    }
}

#[allow(unsafe_code)]
impl Seen {
    /// Only a download that has just written the uploaded buffers calls this.
    fn sample_again(&self) {
        // SAFETY: the target of the present call has the arrays of this manifest.
        *lock(&self.samples) = unsafe { self.manifest.sample() };
    }

    /// Fails unless the value at `root` may be overwritten. `target` has just been recorded from
    /// it.
    fn check_target(
        &self,
        cx: &Context,
        root: &Run,
        target: &Manifest,
        is_same_root: bool,
    ) -> Result<TargetBuffers> {
        let samples = lock(&self.samples);
        // SAFETY: `target` is the manifest of the value that the present call was given.
        let checked = unsafe {
            self.manifest
                .check_target(&samples, target, is_same_root, cx.threads)
        };
        let refuse = |is_it: &dyn Fn(&Field<'_>, &ActiveRun<'_>) -> bool, reason: &str| {
            let found = search(cx, root, |field, child| {
                is_it(field, child).then(|| field.location())
            });
            found.map(|location| cx.fail(ErrorKind::InvalidArgument, location, reason.into()))
        };
        match checked {
            Ok(buffers) => Ok(buffers),
            Err(Mismatch::Sizes) => {
                let how = "since a count has changed on the host";
                Err(tree::other_shape(cx, root, &self.manifest, how))
            }
            Err(Mismatch::Overlap(address)) => {
                let reason = "its array overlaps another, which it did not at the upload, so the two \
                              have different contents on the device. `download()` needs no host value";
                let failed = refuse(&|_, child| child.values.address() == address, reason);
                Err(failed.unwrap_or(Failed).into())
            }
            Err(Mismatch::Swapped {
                addresses,
                look_reused,
                are_sparse,
            }) => {
                // The members of the uploaded struct itself were swapped, whatever they now
                // contain.
                let is_member = |field: &Field<'_>| {
                    let owner = &field.owner.values;
                    owner.is_single && owner.depth <= 1
                };
                // Rows that look alike may just as well be new ones. Their order cannot matter to
                // a program that has never had the device address of one.
                let spares_rows = look_reused
                    || (samples.are_alike && !are_sparse && !self.has_read_parts.is_raised());
                if look_reused && !is_same_root {
                    return Ok(TargetBuffers::Reused);
                }
                let is_swapped = |field: &Field<'_>, child: &ActiveRun<'_>| {
                    addresses.contains(&child.values.address())
                        && (!spares_rows || is_member(field))
                };
                refuse(&is_swapped, SWAPPED).map_or(Ok(TargetBuffers::Reused), |it| Err(it.into()))
            }
        }
    }
}
