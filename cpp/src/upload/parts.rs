//! The transfers of a part with pointers inside, and what they must leave alone in the rest of the
//! value.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::{Error, ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::mirror::HostMirror;
use rustc_hash::FxHashSet;

use super::buffers::SHARED;
use super::in_place::InPlace;
use super::moves::Change;
use super::send::HostValue;
use super::value::{State, Value};
use crate::abi::Call;
use crate::coverage::Coverage;
use crate::shape::WORD;
use crate::value::{Context, Describer, DeviceFacts, Failed, Run, ValuePointer};
use crate::walks::described_type::DescribedType;
use crate::walks::discover::explain;
use crate::walks::edges::Fetch;
use crate::walks::pairs::{Child, cut_holes};
use crate::walks::sharing::{Target, coverage, holes_in_plain_arrays, is_shared, targets};

impl Value {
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
        let state = &self.wait(call)?;
        let address = state.forwarding().to_original(address);
        let Some(describer) = describer else {
            return self.transfer_pointer(call, state, address, host, is_update);
        };
        let (cx, size) = (
            &Context::new(call, &self.device.engine),
            describer.shape().ty.size,
        );
        self.check_part(state, address, size)?;
        let ty = &DescribedType::of_part(&Run::root(describer, cx), address, cx);
        let transfer = &InPlace {
            value: self,
            call,
            state,
            ty,
            host: ty.root().at(host),
            only: None,
            is_update,
        };
        let part = address..address + size as u64;
        match transfer.move_part(&part) {
            Err(error) if is_update && error.kind() == ErrorKind::InvalidData => {
                let objects = transfer.check_replaceable(&part)?;
                let identity = 0;
                let new = Self::upload(
                    call,
                    describer,
                    HostValue {
                        root: host,
                        identity,
                    },
                )?;
                transfer.replace_part(address, &new, objects)
            }
            done => done,
        }
    }

    /// A raw pointer has its counts in the root, so the host's root is walked, and only that member
    /// is paired.
    fn transfer_pointer(
        &self,
        call: &Call,
        state: &State,
        address: u64,
        member: ValuePointer,
        is_update: bool,
    ) -> Result<()> {
        let (identity, is_pointer) = (state.seen.identity, self.shape().ty.is_pointer);
        let offset = address.wrapping_sub(self.pointee(state).address) as usize;
        if identity == 0
            || member.address().wrapping_sub(offset) != identity
            || (!is_pointer && offset >= self.shape().ty.size)
        {
            return Err(error!(
                InvalidArgument,
                "a raw pointer has its counts in the `{}`, so it can move alone only if it is a direct member of \
                 the host value that was uploaded. For a row or another array, use the part's `read` or `write`",
                self.shape().ty
            ));
        }
        let root = if is_pointer {
            (&raw const identity).expose_provenance()
        } else {
            identity
        };
        let (ty, only) = (&**state.resident.ty(), Some(member.address()));
        // SAFETY: the program has passed a member of the value at `identity`, so that value is
        // still there.
        let host = ty.root().at(unsafe { ValuePointer::new(root) });
        InPlace {
            value: self,
            call,
            state,
            ty,
            host,
            only,
            is_update,
        }
        .move_part(&(address..address + WORD as u64))
    }
}

impl InPlace<'_> {
    /// Copies the part, which has these device `addresses`. An error of the kind `InvalidData` says
    /// that the host's part has another shape.
    fn move_part(&self, addresses: &Range<u64>) -> Result<()> {
        let (mirror, mut paired) = self.pair()?;
        cut_holes(&mut paired.pairs, self.holes_in(&mirror)?, |it| {
            it.in_mirror
        });
        let (seen, mut placements) = (&self.state.seen, lock(&self.state.seen.placements));
        let device = |in_mirror| mirror.device_address(in_mirror).unwrap_or(0);
        let has_other_alias = self.is_update
            && (paired.aliases.iter()).any(|&(host, in_mirror)| {
                placements.alias_address(host) != Some(device(in_mirror))
            });
        let mut is_same = |&(host, in_mirror): &(usize, usize)| {
            placements
                .device_address(host)
                .map(|it| it == device(in_mirror))
        };
        let objects = Vec::from_iter(paired.objects.iter().map(&mut is_same));
        if objects.contains(&Some(false)) || has_other_alias {
            return Err(self.refusal(
                ErrorKind::InvalidData,
                "one of its pointers leads to another place of the value on the host than on the device",
            ));
        }
        // After `set_value`, the program holds the pointers as they are.
        if self.is_update
            && !self.state.has_set_value.load(Relaxed)
            && touch_only_on_host(&paired.children, device)
        {
            return Err(self.refusal(
                ErrorKind::InvalidData,
                "some of its arrays touch or overlap on the host, and not in that way on the device",
            ));
        }
        // The memory that an update overwrites may be that of other pointers, which the host has
        // left there.
        let has_other_arrays = self.is_update
            && seen.segments.is_some()
            && (paired.children.iter())
                .any(|it| is_same(&(it.host.address(), it.in_mirror)) != Some(true));
        drop(placements);
        if self.is_update && self.has_shared_child(&mirror, &paired.children) {
            return Err(self.refusal(ErrorKind::InvalidArgument, SHARED));
        }
        if self.is_update && (has_other_arrays || objects.contains(&None)) {
            self.check_unshared(addresses, &self.host_targets()?)?;
            let mut placements = lock(&seen.placements);
            paired
                .objects
                .iter()
                .for_each(|&(host, in_mirror)| placements.add_object(host, device(in_mirror)));
        }
        self.copy(&mirror, paired)
    }

    /// Whether the host has led one of the part's `children` to memory of the rest of the value. The part
    /// alone would get a copy of that.
    fn has_shared_child(&self, mirror: &HostMirror, children: &[Child]) -> bool {
        let may_share = self.state.seen.segments.is_some() || children.iter().any(|it| it.is_raw);
        may_share
            && self.with_owners(|owners| {
                let (_, changed) = owners.changed(mirror, children);
                self.find_shared_child(owners, &changed, children).is_some()
            })
    }

    /// What the part leads to on the host.
    fn host_targets(&self) -> Result<Vec<Target>> {
        let cx = &self.host_context();
        let mut all = targets(cx, &self.host, self.argument())
            .map_err(|Failed| explain(cx, &self.host, "update", Failed.into()))?;
        all.retain(|it| it.is_in_part);
        Ok(all)
    }

    /// Fails unless the part at some device `addresses` can get memory of its own. Returns the host address
    /// of each object in the part.
    fn check_replaceable(&self, addresses: &Range<u64>) -> Result<Vec<usize>> {
        let on_host = &self.host_targets()?;
        let memory = |it: &Target| it.memory.clone();
        let arrays = on_host.iter().filter(|it| !it.is_object).map(memory);
        let (all, objects) = (on_host.iter().map(memory), object_addresses(on_host));
        let shared = self.with_owners(|it| self.find_shared(it, arrays, all, !objects.is_empty()));
        if shared.is_some() {
            return Err(self.refusal(ErrorKind::InvalidArgument, SHARED));
        }
        self.check_unshared(addresses, on_host).map(|()| objects)
    }

    /// A mirror of the whole value, its root there, and a context in which to describe that.
    fn whole_value(&self) -> Result<(HostMirror, Run, Context)> {
        let (value, whole) = (self.value, self.state.resident.ty());
        let (mirror, _) = value.follow(self.call, self.state, whole, self.verb())?;
        let start = mirror.pointer(whole.root_offset..whole.root_offset);
        // SAFETY: the mirror has been followed from there, so its pointers lead where they should.
        let root = (whole.root()).at(unsafe { ValuePointer::new(start.expose_provenance()) });
        let cx = Context::without_call(DeviceFacts::of(&value.device.engine)).on_mirror();
        Ok((mirror, root, cx))
    }

    /// The addresses in `mirror` of the fields that lie in plain arrays. The part may have such an
    /// array, although only the rest of the value leads to those fields.
    fn holes_in(&self, mirror: &HostMirror) -> Result<Vec<Range<usize>>> {
        let mut holes = lock(&self.state.seen.holes);
        if holes.is_none() && self.state.seen.has_segments() {
            let (whole, root, cx) = &self.whole_value()?;
            let on_device = |hole: Range<usize>| {
                let start = whole.device_address(hole.start)?;
                Some(start..start + hole.len() as u64)
            };
            let found = holes_in_plain_arrays(cx, root)?.into_iter();
            *holes = Some(found.filter_map(on_device).collect());
        }
        let in_mirror = |hole: &Range<u64>| {
            let bytes = (hole.end - hole.start) as usize;
            let start = mirror.pointer(0..0).addr() + mirror.offset(hole.start, bytes)?;
            Some(start..start + bytes)
        };
        Ok(holes.iter().flatten().filter_map(in_mirror).collect())
    }

    /// Fails if the part at some device `addresses` shares memory with the rest of the value, on
    /// the device or by now on the host, where it leads to `on_host`.
    fn check_unshared(&self, addresses: &Range<u64>, on_host: &[Target]) -> Result<()> {
        let (state, size) = (self.state, (addresses.end - addresses.start) as usize);
        let (mirror, root, cx) = &self.whole_value()?;
        let at = |offset: usize| mirror.pointer(offset..offset).expose_provenance();
        let start = at(mirror.offset(addresses.start, size).ok_or(Failed)?);
        let on_device = targets(cx, root, start..start + size)?;

        let outside = || on_device.iter().filter(|it| !it.is_in_part);
        let (rest, own_arrays, mut placements) = (
            coverage(outside()),
            coverage(on_host.iter().filter(|it| !it.is_object)),
            lock(&state.seen.placements),
        );
        let (mut is_in_rest, mut unknown) = (false, Vec::new());
        let objects = object_addresses(on_host).into_iter();
        for object in objects.filter(|it| !own_arrays.contains(*it)) {
            match placements.device_address(object) {
                Some(address) => {
                    is_in_rest |= mirror
                        .offset(address, 1)
                        .is_some_and(|offset| rest.contains(at(offset)))
                }
                None => unknown.push(object),
            }
        }
        // The part's own old array, in which `malloc` may since have put a new object, seldom has the
        // size of another.
        let sizes = FxHashSet::from_iter(outside().map(|it: &Target| it.memory.len()));
        let unknown = &Coverage::of_addresses(unknown);
        is_in_rest |= (state.seen.manifest.around(unknown))
            .any(|it| it.pointer != 0 && sizes.contains(&it.bytes));
        match is_in_rest || is_shared(&on_device) {
            true => Err(self.refusal(
                ErrorKind::InvalidArgument,
                "it has another shape or other pointers than on the device, and shares memory with the rest of the value",
            )),
            false => Ok(()),
        }
    }

    /// Makes the part at `address` the root of `new`, whose memory the value then borrows.
    /// `objects` are the host addresses of the objects in it.
    fn replace_part(&self, address: u64, new: &Value, objects: Vec<usize>) -> Result<()> {
        let Self {
            value, call, state, ..
        } = *self;
        value.hand_over(Change::Part)?;
        let mut root = vec![0; self.host.values.bytes()];
        new.value(call, false, &mut root)?;
        let new = new.state();
        lock(&state.borrowed).add(&new.own, 0);
        state.is_relinked.store(true, Relaxed);
        value.write_everywhere(state, address, &root)?;
        value.updates.fetch_add(1, Relaxed);
        // The part has been replaced, even if its rows cannot be listed.
        let paired = self.pair().ok();
        self.note_buffers(
            paired
                .as_ref()
                .map(|(mirror, it)| (mirror, &it.children[..])),
        )?;
        let (mut placements, mut new_placements) =
            (lock(&state.seen.placements), lock(&new.seen.placements));
        for host in objects {
            placements.add_object(host, new_placements.device_address(host).ok_or(Failed)?);
        }
        let arrays = state.arrays(state.resident.ty(), Fetch::All)?;
        // The memory of an earlier such part can go.
        if arrays.is_complete {
            *lock(&state.borrowed) = arrays.foreign;
        }
        Ok(())
    }

    fn refusal(&self, kind: ErrorKind, reason: &str) -> Error {
        let (verb, root) = (self.verb(), self.value.shape().ty);
        let message = format!(
            "cannot {verb} this part of the `{root}` alone: {reason}. `update` the whole value"
        );
        error::new(kind, message)
    }
}

fn object_addresses(targets: &[Target]) -> Vec<usize> {
    let objects = targets.iter().filter(|it| it.is_object);
    objects.map(|it| it.memory.start).collect()
}

/// Whether two raw arrays among `children` touch or overlap on the host, and have another distance on the
/// device. `device` gives the device address for one in the mirror.
fn touch_only_on_host(children: &[Child], device: impl Fn(usize) -> u64) -> bool {
    let raw = children.iter().filter(|it| it.is_raw && it.host.len() > 0);
    let mut raw = Vec::from_iter(raw.map(|it| (it.host.address(), it.host.len(), it.in_mirror)));
    raw.sort_unstable();
    let shift =
        |(host, _, in_mirror): (usize, usize, usize)| device(in_mirror).wrapping_sub(host as u64);
    (raw.windows(2)).any(|it| it[1].0 <= it[0].0 + it[0].1 && shift(it[0]) != shift(it[1]))
}
