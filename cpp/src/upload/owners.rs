//! Finds a buffer that the host has given to one pointer of the value, and that another pointer had at
//! its last transfer.
//!
//! The transfer of a part is not shown the other pointer, which the program may even have freed. So that
//! pointer is found in what earlier transfers have noted, and is read with [`read_if_mapped`].

use std::iter::once_with;
use std::ops::Range;

use nestra_engine::mirror::HostMirror;

use super::members::Members;
use super::row_order::RowOrder;
use super::send::Seen;
use crate::address_space::{WordReader, read_if_mapped};
use crate::coverage::Coverage;
use crate::manifest::{Owned, OwnedList, Samples, fingerprint, looks_blank};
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
        let members = self
            .members
            .buffers()
            .filter(|it| memory.overlaps(it.memory()));
        let later = once_with(|| self.order.around(memory))
            .flatten()
            .map(|(it, _)| it);
        self.seen
            .manifest
            .around(memory)
            .chain(members)
            .chain(later)
    }

    /// The host memory of the root, or of what a root that is a pointer leads to.
    fn root(&self) -> Range<usize> {
        match self.seen.identity {
            0 => 0..0,
            start => start..start + self.seen.pointee_layout.map_or(0, |it| it.size()),
        }
    }

    /// What the manifest has for the buffers of those `children` that have not been transferred since, and
    /// the children that have another buffer than at their last transfer.
    pub fn changed<'c>(
        &self,
        mirror: &HostMirror,
        children: &'c [Child],
    ) -> (OwnedList, Vec<&'c Child>) {
        let last = |it: &Child| self.order.last_address(mirror, it);
        let buffers = children.iter().filter(|it| last(it).is_none());
        let buffers = &Coverage::of(buffers.map(Child::memory));
        let uploaded = OwnedList::from_iter(self.seen.manifest.around(buffers));
        let has_changed = |child: &&Child| match last(child) {
            Some(address) => address != child.host.address(),
            None => {
                !(uploaded.of(child.host).iter()).any(|it| [0, child.pointer].contains(&it.pointer))
            }
        };
        let changed = children.iter().filter(has_changed).collect();
        (uploaded, changed)
    }

    /// The buffers that have the byte at `address`.
    fn at(&self, address: usize) -> Vec<Owned> {
        self.around(&Coverage::of_addresses([address])).collect()
    }

    /// Whether the buffer at `start`, to which `pointer` leads, has been transferred only by other pointers.
    fn has_traded(&self, pointer: usize, start: usize) -> bool {
        let mut buffers = self.at(start);
        buffers.retain(|it| it.start == start);
        !buffers.is_empty() && buffers.iter().all(|it| it.pointer != pointer)
    }

    /// Whether `address` lies in the host value that was uploaded. A temporary has freed its buffers.
    pub fn is_in_value(&self, address: usize) -> bool {
        let place = &Coverage::of_addresses([address]);
        self.root().contains(&address)
            || (self.seen.identity != 0 && self.around(place).next().is_some())
    }

    /// An address in `arrays` that a pointer outside `part` leads to as well. `part` is all host memory of
    /// the part that has those arrays. Unless the part `has_objects`, every object belongs to the rest.
    pub fn find_shared(
        &self,
        arrays: &Coverage,
        part: &Coverage,
        has_objects: bool,
    ) -> Option<usize> {
        // An array that overlaps only the end of a buffer is a new one, for which that has shrunk.
        let shared = |it: Owned| {
            let is_shared =
                |array: &&Range<usize>| array.start <= it.start || array.end <= it.memory().end;
            let first = arrays.around(it.memory()).find(is_shared)?;
            Some((it, first.start.max(it.start)))
        };
        let known = self.around(arrays).filter(|it| it.pointer != 0);
        let mut suspects = Vec::from_iter(known.filter_map(shared));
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

    /// Whether the pointer that led to the array around `address`, or to one further up, now has another buffer
    /// of the value.
    pub fn is_in_swapped_array(&self, mut address: usize) -> bool {
        let mut words = WordReader::default();
        for _ in 0..MAX_LEVELS {
            if self.seen.identity == 0 || self.root().contains(&address) {
                break;
            }
            let holders = self.at(address);
            let now = Vec::from_iter(
                holders
                    .iter()
                    .filter_map(|it| Some((it, words.read(it.pointer)?))),
            );
            match now.iter().find(|(it, word)| it.start == *word) {
                Some((holder, _)) => address = holder.pointer,
                None => {
                    return now.iter().any(|(it, word)| {
                        self.is_in_value(it.pointer) && self.has_traded(it.pointer, *word)
                    });
                }
            }
        }
        false
    }

    /// Whether some of the sampled rows have traded places, and all of those have other contents. A swap
    /// changes no row, so the host has allocated its rows anew.
    pub fn look_reused(&self, samples: &Samples) -> bool {
        let addresses = Coverage::of_addresses(samples.of_rows().map(|it| it.address));
        let (mut words, uploaded) = (WordReader::default(), self.seen.manifest.around(&addresses));
        let moved = uploaded.filter(|it| {
            (words.read(it.pointer)).is_some_and(|now| self.has_traded(it.pointer, now))
        });
        let intact = Vec::from_iter(moved.filter_map(|buffer| {
            let sample = samples.of_rows().find(|it| it.address == buffer.start)?;
            Some(sample.is_intact(buffer.bytes))
        }));
        !intact.is_empty() && !intact.contains(&true)
    }

    /// Those of the `changed` rows whose pointer is one of the value, and has the buffer of another. Each
    /// comes with that other pointer.
    pub fn taken<'c>(&self, changed: &[&'c Child]) -> Vec<(&'c Child, usize)> {
        let buffers = Coverage::of(changed.iter().map(|it| it.memory()));
        let is_current = |_: &Owned| !self.seen.has_reused_buffers.is_raised();
        let uploaded =
            OwnedList::from_iter(self.seen.manifest.around(&buffers).take_while(is_current));
        let later = self.order.around(&buffers);

        let giver = |row: &Child| {
            let first = later.partition_point(|(it, _)| it.start < row.host.address());
            let resent = later[first..]
                .iter()
                .take_while(|(it, _)| it.start == row.host.address());
            let resent =
                resent.filter(|(it, hash)| it.is(row.host) && *hash == fingerprint(row.host));
            let uploaded =
                (uploaded.of(row.host).iter()).filter(|it| !self.order.has_pointer(it.pointer));
            let mut all = (resent.map(|it| &it.0).chain(uploaded)).map(|it| it.pointer);
            // `Members` judges a swap among the members.
            let are_members = |it: usize| self.members.has(it) && self.members.has(row.pointer);
            let is_other = |it: usize| it != 0 && it != row.pointer && !are_members(it);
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
            let is_alike = read_if_mapped(other, &mut bytes) && row.host.equals(&bytes);
            !is_alike && (!looks_blank(row.host) || self.has_traded(*giver, other))
        });
        found.map(|(row, _)| *row)
    }
}
