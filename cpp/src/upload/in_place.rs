//! The transfers that follow the device's pointers, and not the upload's plan: those of a part, and
//! those of a value whose pointers the host has changed.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse;

use super::memory::MemorySet;
use super::value::{State, Value};
use crate::abi::Call;
use crate::manifest::{SWAPPED, Samples};
use crate::value::{Context, DeviceFacts, Failed, HostBytes, Outcome, Run, ValuePointer};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::{explain, search};
use crate::walks::edges::Fetch;
use crate::walks::pairs::{Child, Pair, Paired, Pairing};

/// Pieces that are nearer than this are written in one copy, with the bytes between them.
const GAP_BYTES: usize = 64 << 10;

/// One transfer that follows the device's pointers.
pub(super) struct InPlace<'a> {
    pub value: &'a Value,
    pub call: &'a Call,
    pub state: &'a State,
    /// What is transferred, on the device and on the host.
    pub ty: &'a DescribedType,
    pub host: Run,
    /// [`Pairing`] documents these two.
    pub only: Option<usize>,
    pub is_update: bool,
}

impl InPlace<'_> {
    pub fn verb(&self) -> &'static str {
        if self.is_update {
            "update"
        } else {
            "download into"
        }
    }

    pub fn host_context(&self) -> Context {
        Context::new(self.call, &self.value.device.engine).following_device()
    }

    /// Fetches the device's value, and pairs it with the host's.
    pub fn pair(&self) -> Result<(HostMirror, Paired)> {
        let (engine, ty, verb) = (&self.value.device.engine, self.ty, self.verb());
        let on_mirror = || Context::without_call(DeviceFacts::of(engine)).on_mirror();
        let pair = |mirror: HostMirror| {
            let pairing = Pairing {
                host: &self.state.expect_residents(self.host_context(), false),
                mirror: &on_mirror(),
                is_update: self.is_update,
                only: self.only,
            };
            let offset = ty.offset_in(&mirror).ok_or(Failed)?;
            let start = mirror.pointer(offset..offset).expose_provenance();
            // SAFETY: the mirror has been followed from there, so its pointers lead where they
            // should.
            let copy = ty.root().at(unsafe { ValuePointer::new(start) });
            let paired = pairing.pairs(self.host.clone(), copy).map_err(|Failed| {
                let of = ty.root().values.shape().ty;
                let changed = error!(
                    InvalidData,
                    "cannot {verb} this `{of}`: it has another shape on the device"
                );
                explain(pairing.host, &self.host, verb, changed)
            })?;
            Ok((mirror, paired))
        };
        // Fetching only what the pointers lead to suffices unless a count reads something else.
        let (mirror, cx) = (self.state.mirror(&MemorySet::default())?, &on_mirror());
        let edges = &ty.edges(cx).fetching(Fetch::Reached, None);
        let followed = traverse::follow(&mirror, edges, engine.transfers().threads());
        let followed = followed.ok().filter(|()| !cx.has_overlap.is_raised());
        match followed.and_then(|()| pair(mirror).ok()) {
            Some(found) => Ok(found),
            None => pair(self.value.follow(self.call, self.state, ty, verb)?.0),
        }
    }

    /// Copies the bytes that have been `paired` with those in `mirror`.
    pub fn copy(&self, mirror: &HostMirror, paired: Paired) -> Result<()> {
        if self.is_update {
            self.write_pairs(mirror, paired.pairs)?;
            return self.note_buffers(Some((mirror, &paired.children)));
        }
        let cx = &self.host_context();
        let are_new = (self.check_buffers(cx, mirror, &paired.children))
            .map_err(|Failed| explain(cx, &self.host, self.verb(), Failed.into()))?;
        read_pairs(mirror, &paired.pairs)?;
        let (seen, children) = (&self.state.seen, &paired.children);
        let is_whole = ptr::eq(self.ty, &**self.state.resident.ty()) && self.only.is_none();
        if seen.is_image && is_whole {
            lock(&seen.row_order).replace(mirror, children);
        } else if seen.is_image || are_new {
            lock(&seen.row_order).update(mirror, children);
        } else {
            lock(&seen.row_order).download(mirror, children);
        }
        lock(&seen.samples).retake(children.iter().map(|it| it.host));
        Ok(())
    }

    /// Fails if the host has swapped some of its buffers, which are `children`. Otherwise it tells
    /// whether they are new ones that have the addresses of uploaded ones, in another order.
    fn check_buffers(
        &self,
        cx: &Context,
        mirror: &HostMirror,
        children: &[Child],
    ) -> Outcome<bool> {
        let (seen, members) = (&self.state.seen, lock(&self.state.seen.members));
        // The host's buffers may rightly be in another order than when a checkpoint was cloned. Only
        // a program that has the clone's inner device pointers can have swapped those too.
        let is_checkpoint = seen.is_out_of_date();
        let has_pointers =
            || lock(&self.state.given).has_inner() || seen.has_read_parts.is_raised();
        match is_checkpoint {
            true if !has_pointers() => return Ok(false),
            true => {}
            false => members.check(cx, &self.host, self.only)?,
        }
        let is_row = |it: &&Child| it.is_row && (is_checkpoint || !members.has(it.pointer));
        let mut rows = Vec::from_iter(children.iter().filter(is_row));
        let order = lock(&seen.row_order);
        let mut swapped = order.find_swapped_since_upload(mirror, &rows);
        if swapped.is_none() && !is_checkpoint {
            // A container that owns its buffer can only be swapped within the value that it was in.
            if !children
                .first()
                .is_some_and(|it| self.is_in_uploaded_value(it))
            {
                rows.retain(|it| it.is_raw);
            }
            let suspects = order.find_swapped_uploaded(mirror, &seen.manifest, &rows);
            if suspects.is_some_and(|it| look_reused(&lock(&seen.samples), it, children)) {
                return Ok(true);
            }
            swapped = suspects.map(|[row, _]| row);
        }
        let Some(row) = swapped.map(|it| it.host.address()) else {
            return Ok(false);
        };
        let found = search(cx, &self.host, |field, child| {
            (child.values.address() == row).then(|| field.location())
        });
        Err(cx.fail(
            ErrorKind::InvalidArgument,
            found.ok_or(Failed)?,
            SWAPPED.into(),
        ))
    }

    /// Whether `child` belongs to the host value that was uploaded. A temporary has freed its
    /// buffers.
    fn is_in_uploaded_value(&self, child: &Child) -> bool {
        let (seen, size) = (&self.state.seen, self.value.shape().ty.size);
        seen.identity != 0
            && (child.pointer.wrapping_sub(seen.identity) < size
                || child.host.address() == seen.identity
                || seen.manifest.contains(child.pointer))
    }

    /// Notes the buffers of what has been updated, and its `rows` if those are known. The manifest
    /// knows nothing of a swap among them.
    pub fn note_buffers(&self, rows: Option<(&HostMirror, &[Child])>) -> Result<()> {
        let seen = &self.state.seen;
        let keeps_order = |(mirror, children)| {
            matches!(
                self.check_buffers(&self.host_context(), mirror, children),
                Ok(false)
            )
        };
        seen.note_order(|| seen.knows_order() && rows.is_some_and(keeps_order));
        let has_swapped =
            lock(&seen.members).update(&self.host_context(), &self.host, self.only)?;
        self.state.is_relinked.fetch_or(has_swapped, Relaxed);
        if let Some((mirror, children)) = rows {
            lock(&seen.row_order).update(mirror, children);
            lock(&seen.samples).retake(children.iter().map(|it| it.host));
        }
        Ok(())
    }

    /// Writes the host's bytes of each pair to the device.
    fn write_pairs(&self, mirror: &HostMirror, mut pairs: Vec<Pair>) -> Result<()> {
        pairs.sort_unstable_by_key(|pair| pair.in_mirror);
        let Self { value, state, .. } = *self;
        let (transfers, mut rest) = (value.device.engine.transfers(), &pairs[..]);
        while let Some(first) = rest.first() {
            let address = mirror.device_address(first.in_mirror).ok_or(Failed)?;
            let room = mirror.rest(address).ok_or(Failed)?.len();
            let (mut len, mut has_gap) = (0, false);
            let count = (rest
                .iter()
                .map(|it| (it.in_mirror - first.in_mirror, it.host.len())))
            .take_while(|&(at, bytes)| {
                let joins = at <= len + GAP_BYTES && at + bytes <= room;
                if joins {
                    (has_gap, len) = (has_gap || at > len, len.max(at + bytes));
                }
                joins
            })
            .count();
            let mut bytes = vec![0; len];
            if has_gap {
                transfers.read(address, &mut bytes)?;
            }
            for pair in rest.split_off(..count.max(1)).ok_or(Failed)? {
                let out = bytes.get_mut(pair.in_mirror - first.in_mirror..);
                pair.host.copy_to(
                    out.and_then(|it| it.get_mut(..pair.host.len()))
                        .ok_or(Failed)?,
                );
            }
            value.write_everywhere(state, address, &bytes)?;
        }
        Ok(())
    }
}

/// Overwrites the host's bytes of each pair, once all have been fetched.
fn read_pairs(mirror: &HostMirror, pairs: &[Pair]) -> Result<()> {
    let written = || pairs.iter().filter(|pair| pair.is_writable);
    for pair in written() {
        let offset = mirror.offset_of(pair.in_mirror);
        mirror.pointer(offset..offset + pair.host.len());
    }
    mirror.check()?;
    for pair in written() {
        // SAFETY: the bytes are in the mirror, and have just been fetched.
        let bytes = unsafe { HostBytes::new(pair.in_mirror, pair.host.len()) };
        // A `char*` may point to a literal, which cannot be written.
        if !pair.host.matches(bytes) {
            pair.host.write_from(bytes);
        }
    }
    Ok(())
}

/// Whether two `suspects` among `all` children seem to have been allocated anew, since a swap changes no
/// row of numbers. If neither has been sampled, they count as new if any sampled row has changed.
fn look_reused(samples: &Samples, suspects: [&Child; 2], all: &[Child]) -> bool {
    let numbers = |row: &Child| (!row.has_pointers).then_some(row.host);
    match &samples.compare(suspects.into_iter().filter_map(numbers))[..] {
        [] => (samples.compare(all.iter().filter_map(numbers))).contains(&false),
        unchanged => !unchanged.contains(&true),
    }
}
