//! The transfers that follow the device's pointers, and not the upload's plan: those of a part, and
//! those of a value whose pointers the host has changed.

#![allow(unsafe_code)]

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_engine::mirror::HostMirror;
use nestra_engine::traverse;

use super::memory::MemorySet;
use super::value::{State, Value};
use crate::abi::Call;
use crate::value::{Context, DeviceFacts, Failed, HostBytes, Run, ValuePointer};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::explain;
use crate::walks::edges::Fetch;
use crate::walks::pairs::{Pair, Paired, Pairing};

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

    /// Writes the host's bytes of each pair to the device.
    pub fn write_pairs(&self, mirror: &HostMirror, mut pairs: Vec<Pair>) -> Result<()> {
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
pub(super) fn read_pairs(mirror: &HostMirror, pairs: &[Pair]) -> Result<()> {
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
