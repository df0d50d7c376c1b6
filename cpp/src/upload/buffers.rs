//! Checks that a transfer which follows the device's pointers has the right host buffers, and then notes
//! them.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::lock;
use nestra_engine::mirror::HostMirror;
use rustc_hash::FxHashSet;

use super::in_place::{InPlace, read_pairs};
use super::owners::Owners;
use crate::coverage::Coverage;
use crate::manifest::{SWAPPED, Samples, looks_blank};
use crate::shape::WORD;
use crate::value::{Context, Failed, Outcome};
use crate::walks::discover::{explain, search};
use crate::walks::pairs::{Child, Paired};

/// What is said of an array that the host has given to a second pointer.
pub(super) const SHARED: &str = "it now leads to memory that another member points to as well, even if \
    only with a dangling pointer";

/// What the host has done to the buffers of a download.
enum Finding {
    /// They may be written.
    Nothing,
    /// They have the addresses of other uploaded ones, which were freed or which a transfer has released.
    Reused,
    /// The buffer at this address belongs to another place of the value.
    Swapped(usize),
    /// The rest of the value points to the memory at this address too.
    Shared(usize),
}

impl InPlace<'_> {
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
        if !self.is_whole() {
            self.note_members()?;
        }
        if are_new && self.with_owners(|it| self.is_in_uploaded_value(it)) {
            self.state.is_relinked.store(true, Relaxed);
        }
        if seen.is_image && self.is_whole() {
            lock(&seen.row_order).replace(mirror, children);
        } else if seen.is_image || are_new {
            lock(&seen.row_order).update(mirror, children);
        } else {
            lock(&seen.row_order).download(mirror, children);
        }
        lock(&seen.samples).retake(children.iter().map(|it| it.host));
        Ok(())
    }

    fn is_whole(&self) -> bool {
        ptr::eq(self.ty, &**self.state.resident.ty()) && self.only.is_none()
    }

    /// Fails if the host has swapped some of its buffers, which are `children`, or has led other pointers
    /// to them. Otherwise it tells whether they are [reused](Finding::Reused).
    fn check_buffers(
        &self,
        cx: &Context,
        mirror: &HostMirror,
        children: &[Child],
    ) -> Outcome<bool> {
        let seen = &self.state.seen;
        // The host's buffers may rightly be in another order than when a checkpoint was cloned. Only
        // a program that has the clone's inner device pointers can have swapped those too.
        let has_pointers =
            || lock(&self.state.given).has_inner() || seen.has_read_parts.is_raised();
        let finding = match seen.is_out_of_date() {
            true if !has_pointers() => Finding::Nothing,
            true => {
                let rows = Vec::from_iter(children.iter().filter(|it| it.is_row));
                let swapped = lock(&seen.row_order).find_swapped_since_upload(mirror, &rows);
                swapped.map_or(Finding::Nothing, |it| Finding::Swapped(it.host.address()))
            }
            false => {
                lock(&seen.members).check(cx, &self.host, self.only, self.is_whole())?;
                self.with_owners(|owners| self.examine(owners, mirror, children))
            }
        };
        let (address, reason) = match finding {
            Finding::Nothing => return Ok(false),
            Finding::Reused => return Ok(true),
            Finding::Swapped(address) => (address, SWAPPED.into()),
            Finding::Shared(address) => (address, format!("{SHARED}. `update` the whole value")),
        };
        let found = search(cx, &self.host, |field, child| {
            let offset = address.wrapping_sub(child.values.address());
            (offset < child.values.bytes()).then(|| field.location())
        });
        Err(cx.fail(ErrorKind::InvalidArgument, found.ok_or(Failed)?, reason))
    }

    /// Compares the buffers, which are `children`, with those of the upload and of later transfers.
    fn examine(&self, owners: &Owners<'_>, mirror: &HostMirror, children: &[Child]) -> Finding {
        let (seen, order) = (&self.state.seen, owners.order);
        let is_deep = |it: &&Child| it.is_row && !owners.members.has(it.pointer);
        let mut rows = Vec::from_iter(children.iter().filter(is_deep));
        if let Some(row) = order.find_swapped_since_upload(mirror, &rows) {
            return Finding::Swapped(row.host.address());
        }
        let (uploaded, mut changed) = owners.changed(mirror, children);
        if let ([], [first, ..]) = (&changed[..], children) {
            // After `set_value` or an update of this part, the host may rightly have swapped the arrays above it.
            let is_swapped = !self.state.has_set_value.load(Relaxed)
                && order.last_address(mirror, first).is_none()
                && !seen.has_reused_buffers.is_raised()
                && owners.is_in_swapped_array(self.argument().start);
            return match is_swapped {
                true => Finding::Swapped(first.host.address()),
                false => Finding::Nothing,
            };
        }
        // A container that owns its buffer can only be swapped within the value that it was in.
        let is_in_value = self.is_in_uploaded_value(owners);
        let can_be_swapped = |it: &&Child| it.is_row && (it.is_raw || is_in_value);
        rows.retain(can_be_swapped);
        let samples = lock(&seen.samples);
        let reused = || {
            if is_in_value {
                seen.has_reused_buffers.raise();
            }
            Finding::Reused
        };
        match order.find_swapped_uploaded(mirror, &uploaded, &rows) {
            Some(rows) if look_reused(&samples, rows, children) || owners.look_reused(&samples) => {
                return reused();
            }
            Some([row, _]) => return Finding::Swapped(row.host.address()),
            None => {}
        }

        if let Some(address) = self.find_shared_child(owners, &changed, children) {
            return Finding::Shared(address);
        }
        let changed_pointers = FxHashSet::from_iter(changed.iter().map(|it| it.pointer));
        changed.retain(can_be_swapped);
        let mut taken = owners.taken(&changed);
        if taken.is_empty() {
            let is_uploaded = |it: &&Child| !uploaded.of(it.host).is_empty();
            return match is_in_value && changed.iter().any(is_uploaded) {
                true => Finding::Reused,
                false => Finding::Nothing,
            };
        }
        // An array of pointers is no new one if some of those still lead to their rows.
        let is_intact =
            |it: &&Child| !changed_pointers.contains(&it.pointer) && !looks_blank(it.host);
        let intact = FxHashSet::from_iter(children.iter().filter(is_intact).map(|it| it.owner));
        let table = (taken.iter().map(|it| it.0)).find(|it| intact.contains(&it.host.address()));
        taken.retain(|(row, _)| !row.has_pointers);
        let swapped = table.or_else(|| owners.find_swapped(&taken));
        (swapped.filter(|_| !owners.look_reused(&samples)))
            .map_or_else(reused, |it| Finding::Swapped(it.host.address()))
    }

    pub fn with_owners<R>(&self, body: impl FnOnce(&Owners<'_>) -> R) -> R {
        let seen = &self.state.seen;
        body(&Owners {
            seen,
            members: &lock(&seen.members),
            order: &lock(&seen.row_order),
        })
    }

    /// The host addresses of what the program has passed.
    pub fn argument(&self) -> Range<usize> {
        let values = &self.host.values;
        let all = values.address()..values.address() + values.bytes();
        self.only.map_or(all, |pointer| pointer..pointer + WORD)
    }

    /// Whether the program has passed the host value that was uploaded, or a part of that.
    fn is_in_uploaded_value(&self, owners: &Owners<'_>) -> bool {
        let values = &self.host.values;
        let is_root_pointer = values.shape().ty.is_pointer && self.only.is_none();
        let root = values.get(0).filter(|_| is_root_pointer);
        owners.is_in_value(self.argument().start)
            || root.is_some_and(|it| it.word(0) != 0 && it.word(0) == self.state.seen.identity)
    }

    /// An address in one of the `changed` ones among all `children` that the rest of the value leads to
    /// as well.
    pub fn find_shared_child(
        &self,
        owners: &Owners<'_>,
        changed: &[&Child],
        children: &[Child],
    ) -> Option<usize> {
        let has_segments = self.state.seen.segments.is_some();
        let arrays = (changed.iter()).filter(|it| it.is_raw || (has_segments && !it.is_object));
        self.find_shared(
            owners,
            arrays.map(|it| it.memory()),
            children.iter().map(Child::memory),
            children.iter().any(|it| it.is_object),
        )
    }

    /// An address in `arrays` that the rest of the value leads to as well, if the part is one of the uploaded
    /// host value. The part leads to `all` of that memory.
    pub fn find_shared(
        &self,
        owners: &Owners<'_>,
        arrays: impl Iterator<Item = Range<usize>>,
        all: impl Iterator<Item = Range<usize>>,
        has_objects: bool,
    ) -> Option<usize> {
        let arrays = &Coverage::of(arrays);
        (!arrays.is_empty() && owners.is_in_value(self.argument().start)).then_some(())?;
        owners.find_shared(
            arrays,
            &Coverage::of(all.chain([self.argument()])),
            has_objects,
        )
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
        if let Some((mirror, children)) = rows
            && !self.state.is_relinked.load(Relaxed)
            && self.with_owners(|it| self.outdates_manifest(it, mirror, children))
        {
            self.state.is_relinked.store(true, Relaxed);
        }
        self.note_members()?;
        if let Some((mirror, children)) = rows {
            lock(&seen.row_order).update(mirror, children);
            lock(&seen.samples).retake(children.iter().map(|it| it.host));
        }
        Ok(())
    }

    fn note_members(&self) -> Outcome {
        let mut members = lock(&self.state.seen.members);
        let has_swapped = members.update(&self.host_context(), &self.host, self.only)?;
        self.state.is_relinked.fetch_or(has_swapped, Relaxed);
        Ok(())
    }

    /// Whether a whole download would misjudge the host value by the manifest, now that an update has sent
    /// `children`. It is still right about a member that has a buffer which the upload has never seen.
    fn outdates_manifest(
        &self,
        owners: &Owners<'_>,
        mirror: &HostMirror,
        children: &[Child],
    ) -> bool {
        let (members, deep): (Vec<_>, Vec<_>) = (owners.changed(mirror, children).1.into_iter())
            .partition(|it| owners.members.has(it.pointer));
        let members = &Coverage::of(members.iter().map(|it| it.memory()));
        (!deep.is_empty() || owners.seen.manifest.around(members).next().is_some())
            && self.is_in_uploaded_value(owners)
    }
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
