//! Finds a buffer that the host has given to one pointer of the value, and that another pointer had at
//! its last transfer.
//!
//! The transfer of a part is not shown the other pointer, which the program may even have freed. So that
//! pointer is found in what earlier transfers have noted, and is read with [`read_if_mapped`].

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::members::Members;
use super::row_order::RowOrder;
use super::send::Seen;
use crate::address_space::{WordReader, read_if_mapped};
use crate::coverage::Coverage;
use crate::manifest::{Owned, OwnedList, fingerprint, looks_blank};
use crate::walks::pairs::Child;

/// How many pointers lead back from an array towards the root, at most, before the array counts as alive.
const MAX_LEVELS: usize = 8;

/// How many rows are compared with the buffers that have taken their places.
const COMPARED_ROWS: usize = 64;

/// All that is known of which pointer had which buffer.
pub(super) struct Owners<'a> {
    pub seen: &'a Seen,
    pub members: &'a Members,
    pub order: &'a RowOrder,
}

impl Owners<'_> {
    /// The buffers that overlap `memory`, from the upload and from later transfers.
    fn around(&self, memory: &Coverage) -> impl Iterator<Item = Owned> {
        let later = (self.members.buffers()).chain(self.order.buffers());
        let later = later.take_while(|_| !memory.is_empty());
        (self.seen.manifest.around(memory)).chain(later.filter(|it| memory.overlaps(it.memory())))
    }

    /// The host memory of the root, or of what a root that is a pointer leads to.
    fn root(&self) -> Range<usize> {
        match self.seen.identity {
            0 => 0..0,
            start => start..start + self.seen.pointee_layout.map_or(0, |it| it.size()),
        }
    }

    /// Whether `address` lies in the host value that was uploaded. A temporary has freed its buffers.
    pub fn is_in_value(&self, address: usize) -> bool {
        let is_in_buffer = || {
            let address = Coverage::of_addresses([address]);
            self.around(&address).next().is_some()
        };
        self.root().contains(&address) || (self.seen.identity != 0 && is_in_buffer())
    }

    /// An address in `arrays` that a pointer outside `part` leads to as well. `part` is all host memory of
    /// the part that has those arrays. Unless the part `has_objects`, every object belongs to the rest.
    pub fn find_shared(
        &self,
        arrays: &Coverage,
        part: &Coverage,
        has_objects: bool,
    ) -> Option<usize> {
        let shared = |it: Owned| {
            let first = arrays.around(it.memory()).next()?;
            Some((it, first.start.max(it.start)))
        };
        let mut suspects = Vec::from_iter(self.around(arrays).filter_map(shared));
        // A freed table may still hold its pointers, so each pointer is traced back to the root.
        for _ in 0..MAX_LEVELS {
            let mut words = WordReader::default();
            suspects.sort_by_key(|(it, _)| it.pointer);
            suspects.dedup();
            suspects.retain(|(it, _)| match it.pointer {
                0 => !has_objects,
                pointer => !part.contains(pointer) && words.read(pointer) == Some(it.start),
            });
            let is_last = |it: &Owned| it.pointer == 0 || self.root().contains(&it.pointer);
            if let Some((_, address)) = suspects.iter().find(|(it, _)| is_last(it)) {
                return Some(*address);
            }
            let pointers = Coverage::of_addresses(suspects.iter().map(|(it, _)| it.pointer));
            let first_in = |it: Owned| suspects.partition_point(|one| one.0.pointer < it.start);
            let holders = self
                .around(&pointers)
                .map(|it| (it, suspects[first_in(it)].1));
            suspects = holders.collect();
        }
        suspects.first().map(|(_, address)| *address)
    }

    /// Those of the `changed` rows whose pointer is one of the value, and has the buffer of another. Each
    /// comes with that other pointer.
    pub fn taken<'c>(&self, changed: &[&'c Child]) -> Vec<(&'c Child, usize)> {
        if changed.is_empty() {
            return Vec::new();
        }
        let buffers = Coverage::of(changed.iter().map(|it| it.memory()));
        let uploaded = OwnedList::from_iter(self.seen.manifest.around(&buffers));
        let is_near = |(it, _): &(Owned, _)| buffers.overlaps(it.memory());
        let mut later = Vec::from_iter(self.order.with_fingerprints().filter(is_near));
        later.sort_by_key(|(it, _)| it.start);
        let mut stale = FxHashSet::from_iter(uploaded.iter().map(|it| it.pointer));
        let resent = self.order.buffers().map(|it| it.pointer);
        stale = resent.filter(|it| stale.contains(it)).collect();

        let giver = |row: &Child| {
            let first = later.partition_point(|(it, _)| it.start < row.host.address());
            let resent = (later[first..].iter().take_while(|(it, _)| it.is(row.host)))
                .filter(|(_, hash)| *hash == fingerprint(row.host));
            let uploaded = (uploaded.of(row.host).iter()).filter(|it| !stale.contains(&it.pointer));
            let mut all = (resent.map(|it| &it.0).chain(uploaded)).map(|it| it.pointer);
            // `Members` judges a swap among the members.
            let is_other = |it: usize| {
                ![0, row.pointer].contains(&it)
                    && !(self.members.has(it) && self.members.has(row.pointer))
            };
            all.clone().all(is_other).then(|| all.next())?
        };
        let mut taken = Vec::from_iter(changed.iter().filter_map(|&it| Some((it, giver(it)?))));
        let pointers = Coverage::of_addresses(taken.iter().map(|(row, _)| row.pointer));
        let value = self.around(&pointers).map(Owned::memory);
        let value = Coverage::of(value.chain([self.root()]));
        taken.retain(|(row, _)| value.contains(row.pointer));
        taken
    }

    /// One of the `taken` rows of numbers that is no new buffer at the address of a freed one. New rows look like
    /// their neighbours, or are blank and have not traded places.
    pub fn find_swapped<'c>(&self, taken: &[(&'c Child, usize)]) -> Option<&'c Child> {
        let mut words = WordReader::default();
        let step = taken.len().div_ceil(COMPARED_ROWS).max(1);
        let found = taken.iter().step_by(step).find(|(row, giver)| {
            let (other, mut bytes) = (words.read(*giver).unwrap_or(0), vec![0; row.host.len()]);
            let has_traded = || {
                let address = Coverage::of_addresses([other]);
                self.around(&address).any(|it| it.start == other)
            };
            let is_alike = read_if_mapped(other, &mut bytes) && row.host.equals(&bytes);
            !is_alike && (!looks_blank(row.host) || has_traded())
        });
        found.map(|(row, _)| *row)
    }
}
