//! The transfers that follow the device's pointers, and not the upload's plan: those of a part, and the
//! download of a value whose pointers the host has changed.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse;

use super::holding::Holdings;
use super::send::HostValue;
use super::value::{State, Value};
use crate::abi::Call;
use crate::value::{Context, Describer, Failed, HostBytes, Place, Run, ValuePointer};
use crate::walks::discover::explain;
use crate::walks::edges::{DescribedType, Fetch};
use crate::walks::pairs::{Pair, Pairing};
use crate::walks::sharing::is_shared;

/// Pieces that are nearer than this are written in one copy, with the bytes between them.
const GAP_BYTES: usize = 64 << 10;

impl Value {
    /// Overwrites the whole host value at `host`.
    pub(super) fn download_in_place(
        &self,
        call: &Call,
        state: &State,
        host: ValuePointer,
    ) -> Result<()> {
        self.transfer(call, state, state.resident.ty(), (host, None), false)
    }

    /// Copies the part at a device `address` to `host`, or if it `is_update` from there. Without a
    /// `describer`, the part is a pointer that the root describes.
    pub fn transfer_part(
        &self,
        call: &Call,
        address: u64,
        describer: Option<Describer<'_>>,
        host: ValuePointer,
        is_update: bool,
    ) -> Result<()> {
        let state = self.wait(call)?;
        let Some(describer) = describer else {
            return self.transfer_pointer(call, &state, address, host, is_update);
        };
        let (cx, size) = (
            &Context::new(call, &self.device.engine),
            describer.shape().ty.size,
        );
        let offsets = self.part(&state, address, size)?;
        let offset = state
            .mirror(&Holdings::default())?
            .offset(address, size)
            .ok_or(Failed)?;
        let (ty, only) = (
            &DescribedType::new(&Run::root(describer, cx), offset, cx),
            None,
        );
        match self.transfer(call, &state, ty, (host, only), is_update) {
            Err(error) if is_update && error.kind() == ErrorKind::InvalidData => {
                // The part has another shape. It becomes an upload of its own, which the value borrows.
                self.check_unshared(call, &state, address, ty)?;
                let part = Self::upload(
                    call,
                    describer,
                    HostValue {
                        root: host,
                        identity: 0,
                    },
                )?;
                self.hand_over(false)?;
                let mut root = vec![0; size];
                part.value(call, false, &mut root)?;
                lock(&state.borrowed).add(&part.state().own, 0);
                state.is_relinked.store(true, Relaxed);
                self.device.engine.transfers().write(address, &root)?;
                self.note_write(&state, offsets, Some(&root))?;
                self.note_members(call, &state, &ty.root().at(host), only)?;
                let arrays = state.arrays(state.resident.ty(), Fetch::All)?;
                // The memory of an earlier such part can go.
                if arrays.is_complete {
                    *lock(&state.borrowed) = arrays.foreign;
                }
                Ok(())
            }
            done => done,
        }
    }

    /// Fails if giving new memory to the part of the type `ty` at `address` would leave other pointers of
    /// the value in its old memory.
    fn check_unshared(
        &self,
        call: &Call,
        state: &State,
        address: u64,
        ty: &DescribedType,
    ) -> Result<()> {
        let (whole, part) = (state.resident.ty(), ty.root().values.shape().ty);
        let mirror = self.follow(call, state, whole, "update")?;
        let at = |offset: usize| mirror.pointer(offset..offset).expose_provenance();
        let start = at(mirror.offset(address, part.size).ok_or(Failed)?);
        // SAFETY: the mirror has been followed from there, so its pointers lead where they should.
        let root = whole
            .root()
            .at(unsafe { ValuePointer::new(at(whole.root_offset)) });
        let cx = &Context::without_call(Place::of(&self.device.engine)).on_mirror();
        match is_shared(cx, &root, start..start + part.size)? {
            false => Ok(()),
            true => Err(error!(
                InvalidArgument,
                "cannot update this `{part}` alone: its new shape needs new memory, but other pointers of \
                 the `{}` share the memory that it has now. `update` the whole value",
                self.shape().ty
            )),
        }
    }

    /// Notes the buffers of a `part` that has been updated. The manifest knows nothing of a swap among them.
    fn note_members(
        &self,
        call: &Call,
        state: &State,
        part: &Run,
        only: Option<usize>,
    ) -> Result<()> {
        let cx = &Context::new(call, &self.device.engine).following_device();
        let has_swapped = lock(&state.seen.members).update(cx, part, only)?;
        state.is_relinked.fetch_or(has_swapped, Relaxed);
        Ok(())
    }

    /// A raw pointer has its counts in the root, so the host's root is walked, and only that member is paired.
    fn transfer_pointer(
        &self,
        call: &Call,
        state: &State,
        address: u64,
        member: ValuePointer,
        is_update: bool,
    ) -> Result<()> {
        let (identity, is_pointer) = (state.seen.identity, self.shape().ty.is_pointer);
        let offset = address.wrapping_sub(self.device_pointer(state)) as usize;
        let refusal = || {
            error!(
                InvalidArgument,
                "a raw pointer has its counts in the `{}`, so the host's pointer must be that member of the \
                 value that was uploaded. For another array, use the part's `read` or `write`",
                self.shape().ty
            )
        };
        if identity == 0
            || member.address().wrapping_sub(offset) != identity
            || (!is_pointer && offset >= self.shape().ty.size)
        {
            return Err(refusal());
        }
        let root = if is_pointer {
            (&raw const identity).expose_provenance()
        } else {
            identity
        };
        // SAFETY: the program has passed a member of the value at `identity`, so that value is still there.
        let host = unsafe { ValuePointer::new(root) };
        let (ty, only) = (&**state.resident.ty(), Some(member.address()));
        self.transfer(call, state, ty, (host, only), is_update)
    }

    /// Copies between the value of the type `ty` on the device and the one at `host`. [`Pairing`] documents
    /// `only` and `is_update`.
    fn transfer(
        &self,
        call: &Call,
        state: &State,
        ty: &DescribedType,
        (host, only): (ValuePointer, Option<usize>),
        is_update: bool,
    ) -> Result<()> {
        let engine = &self.device.engine;
        let verb = if is_update { "update" } else { "download into" };
        let pair = |mirror: &HostMirror| {
            let pairing = Pairing {
                host: &Context::new(call, engine).following_device(),
                mirror: &Context::without_call(Place::of(engine)).on_mirror(),
                is_update,
                only,
            };
            let start = mirror
                .pointer(ty.root_offset..ty.root_offset)
                .expose_provenance();
            // SAFETY: the mirror has been followed from there, so its pointers lead where they should.
            let (host, copy) = (
                ty.root().at(host),
                ty.root().at(unsafe { ValuePointer::new(start) }),
            );
            let changed = error!(
                InvalidData,
                "cannot {verb} this `{}`: it has another shape on the device",
                ty.root().values.shape().ty
            );
            (pairing.pairs(host.clone(), copy))
                .map_err(|Failed| explain(pairing.host, &host, verb, changed))
        };
        // Fetching only what the pointers lead to suffices unless a count reads something else.
        let mut mirror = state.mirror(&Holdings::default())?;
        let cx = &Context::without_call(Place::of(engine)).on_mirror();
        let followed = traverse::follow(
            &mirror,
            &ty.edges_fetching(cx, Fetch::Reached, None),
            engine.transfers().threads(),
        );
        let pairs = match followed.ok().and_then(|()| pair(&mirror).ok()) {
            Some(pairs) => pairs,
            None => {
                mirror = self.follow(call, state, ty, verb)?;
                pair(&mirror)?
            }
        };
        let host = &ty.root().at(host);
        if is_update {
            self.write_pairs(state, &mirror, pairs)?;
            return self.note_members(call, state, host, only);
        }
        let cx = &Context::new(call, engine).following_device();
        let checked = lock(&state.seen.members).check(cx, host, only);
        checked.map_err(|Failed| explain(cx, host, verb, Failed.into()))?;
        read_pairs(&mirror, &pairs)
    }

    /// Writes the host's bytes of each pair to the device.
    fn write_pairs(&self, state: &State, mirror: &HostMirror, mut pairs: Vec<Pair>) -> Result<()> {
        pairs.sort_unstable_by_key(|pair| pair.in_mirror);
        let (transfers, mut rest) = (self.device.engine.transfers(), &pairs[..]);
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
            transfers.write(address, &bytes)?;
            self.note_write(
                state,
                self.part(state, address, len).unwrap_or(0..0),
                Some(&bytes),
            )?;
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
