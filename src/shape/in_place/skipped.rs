//! Keeps each struct's skipped fields with that struct.
//!
//! On the device such a struct has an origin tag, which moves with it. A download overwrites each struct
//! where it lies. If the device has the struct's own tag there, its skipped fields are not touched.
//! Otherwise they are taken out before the download, and afterwards put into the struct that has the tag.
//! A struct that a kernel has built inherits the fields of the one that was in its place, if that is gone.
//! Copies and such new structs then get tags of their own.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use nestra_backend::error;
use nestra_engine::format;
use nestra_engine::resident::{OriginTags, Part};
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Fate, HostGraph};
use super::history::{History, Known, Recognised, Record};
use super::moves::{Heir, Moves};
use super::{release, unmoved};
use crate::Result;
use crate::shape::ObjectKey;
use crate::shape::type_info::TypeInfo;
use crate::shape::walk::{
    AnyRoot, AnyValue, DownloadState, Listed, Listing, Pools, SinkRoot, Surroundings, Tags,
};

/// The work on skipped fields around one download.
pub(in crate::shape) struct SkippedFields<'a> {
    info: &'a TypeInfo,
    history: &'a History,
    is_whole: bool,
    device: OriginTags<'a>,
    present: OnceCell<FxHashSet<u64>>,
    /// The host's structs before the download, and the same with their tags.
    before: (Vec<Listed>, Vec<Known>),
    /// The shared objects that those lay in.
    objects: Vec<ObjectKey>,
    /// The tags of those structs.
    known_tags: OnceCell<FxHashSet<u64>>,
    /// Whether the device has the tags of the value's record, each in its place. `before` is then empty.
    is_unmoved: bool,
    recognised: Recognised,
    moves: Moves<'a>,
}

impl<'a> SkippedFields<'a> {
    /// Waits for queued launches, and reads the tags of `part`, whose type `info` describes.
    pub fn new(
        part: &'a Part,
        is_whole: bool,
        info: &'a TypeInfo,
        history: &'a History,
    ) -> Result<Self> {
        let (present, before, objects, known_tags, is_unmoved, recognised) = Default::default();
        let (device, moves) = (part.origin_tags()?, Moves::new(&info.untagged));
        Ok(Self {
            info,
            history,
            is_whole,
            device,
            present,
            before,
            objects,
            known_tags,
            is_unmoved,
            recognised,
            moves,
        })
    }

    fn is_present(&self, tag: u64) -> bool {
        let all = || self.device.all().iter().copied().collect();
        self.present.get_or_init(all).contains(&tag)
    }

    /// Whether `tag` is that of a struct that a kernel has built since the host value's last transfer.
    fn is_new(&self, tag: u64) -> bool {
        let known = || self.before.1.iter().map(|it| it.tag).collect();
        tag == 0 || (Tags::is_built(tag) && !self.known_tags.get_or_init(known).contains(&tag))
    }

    /// Whether the device has just the tags of `record`, in the places of `listing`.
    fn has_tags_of(&self, record: &Record, listing: &Listing) -> Result<bool> {
        let is_alike = record.summary.places == listing.summary().places;
        Ok(is_alike && unmoved::has_tags(&self.device, listing, &record.tags)?)
    }

    /// The tag that the device has in the place of a host struct.
    fn tag_at(&self, listed: &Listed) -> Option<u64> {
        let offset = listed.at.offset?;
        Some(format::word(self.device.mirror.at(offset..offset + 8), 0))
    }

    /// Lists the structs of `value`. `objects` tells the pool and the index of each shared object.
    fn list(
        &self,
        value: &dyn AnyRoot,
        (graph, pools): (&HostGraph, &Pools),
        objects: impl Iterator<Item = (ObjectKey, (usize, usize))>,
        is_downloaded: bool,
    ) -> Result<Listing> {
        let objects = FxHashMap::from_iter(objects.map(|(key, (pool, index))| {
            let pool = &pools[pool].1;
            (key, (index, pool.offsets.start + index * pool.stride))
        }));
        let around = Surroundings {
            untagged: &self.info.untagged,
            objects: Some(&objects),
            locked: Some(&graph.held.locked()),
            mirror: Some(&self.device.mirror),
            is_downloaded,
            jobs: Some((self.device.threads(), self.info.facts.traits)),
        };
        let listing = value.list(around, Some(self.device.root), None);
        self.device.mirror.check().map(|()| listing)
    }

    /// Finds the tag of each struct of the host's `value`. Returns true if all are where they were.
    pub(super) fn recognise(
        &mut self,
        value: &dyn AnyRoot,
        graph: &mut HostGraph,
        pools: &Pools,
    ) -> Result<bool> {
        let objects = (graph.objects.iter()).filter_map(|it| Some((it.key, it.on_device?)));
        let listing = self.list(value, (graph, pools), objects, false)?;

        if self.is_whole && !self.history.has_parts() {
            self.recognised = self.history.recognise_whole(listing.summary(), &mut [])?;
            if let Some(own) = &self.recognised.own
                && self.has_tags_of(own, &listing)?
            {
                self.is_unmoved = true;
                return Ok(true);
            }
        }

        let structs = listing.structs();
        let mut known = Vec::from_iter(structs.iter().map(|it| Known::new(it, 0)));
        match self.is_whole {
            true => {
                self.recognised = self
                    .history
                    .recognise_whole(listing.summary(), &mut known)?
            }
            false => (self.history).recognise_part(&mut known, |tag| self.is_present(tag)),
        }
        let stays = |(listed, known): (&Listed, &Known)| {
            known.tag != 0 && self.tag_at(listed) == Some(known.tag)
        };
        let all_stay =
            known.len() == self.device.all().len() && structs.iter().zip(&known).all(stays);
        if !all_stay {
            self.adopt_tags_of_other_uploads(&structs, &mut known)?;
        }
        (self.before, self.objects) = ((structs, known), listing.objects);
        for (listed, known) in self.before.0.iter().zip(&self.before.1) {
            let key = (listed.at.object.filter(|_| !listed.at.is_in_cell))
                .map(|it| self.objects[it as usize]);
            if let Some(&number) = key.and_then(|key| graph.numbers.get(&key)) {
                let is_own =
                    |it| it == known.tag || (self.is_new(it) && !self.is_present(known.tag));
                let is_other = known.tag != 0 && !self.tag_at(listed).is_none_or(is_own);
                graph.objects[number].has_skipped = true;
                graph.objects[number].has_other_struct |= is_other;
            }
        }

        self.device.mirror.check().map(|()| all_stay)
    }

    /// Lets structs go by the tags that they have in other uploads of the same host value, where kernels
    /// have brought those here. Any other struct from another upload is an error.
    fn adopt_tags_of_other_uploads(&self, listed: &[Listed], known: &mut [Known]) -> Result<()> {
        let Recognised {
            own,
            others,
            is_outdated,
        } = &self.recognised;
        let issued = self.history.tags();
        let is_unknown = |&tag: &u64| issued.is_foreign(tag) || (*is_outdated && tag != 0);
        let mut unknown =
            FxHashSet::from_iter(self.device.all().iter().copied().filter(is_unknown));
        // The results of a function may be copies, and replace nothing in an empty host value.
        if unknown.is_empty() || (known.is_empty() && self.history.newest().is_none()) {
            return Ok(());
        }
        for record in others {
            let aliases = Vec::from_iter(
                record
                    .in_places_of(known)
                    .map(|it| it.map_or(0, |it| it.tag)),
            );
            for ((listed, known), alias) in listed.iter().zip(&mut *known).zip(aliases) {
                let is_missing = || known.tag == 0 || !self.is_present(known.tag);
                if alias != 0 && (self.tag_at(listed) == Some(alias) || is_missing()) {
                    known.tag = alias;
                }
            }
        }
        let recorded = own.iter().chain(others).flat_map(|it| it.structs());
        recorded
            .chain(&*known)
            .for_each(|it| _ = unknown.remove(&it.tag));
        match unknown.len() {
            0 => Ok(()),
            count => Err(error!(
                InvalidArgument,
                "cannot download {count} structs with `skip` fields into this value: a kernel has brought \
                 them from another upload, or another upload has moved the host's since; upload both values \
                 as one, or use `download`, which gives those fields their defaults"
            )),
        }
    }

    /// The fate of the shared object that a struct lay in. The value itself is kept.
    fn fate_of(&self, listed: &Listed, graph: &HostGraph) -> (Fate, Option<usize>) {
        let key = listed.at.object.map(|it| self.objects[it as usize]);
        let number = key.and_then(|key| graph.numbers.get(&key).copied());
        (
            number.map_or(Fate::Kept, |it| graph.objects[it].fate),
            number,
        )
    }

    /// Takes the fields out of the structs that are about to be overwritten by others, or to be removed
    /// although the device still has them. The objects that are not kept come later.
    pub(super) fn take(
        &mut self,
        value: &mut dyn AnyValue,
        graph: &mut HostGraph,
        state: &DownloadState,
    ) {
        let ((structs, known), has_new) = (&self.before, OnceCell::new());
        let has_new =
            || *has_new.get_or_init(|| self.device.all().iter().any(|&it| self.is_new(it)));
        let due = structs.iter().zip(known).filter_map(|(listed, known)| {
            let fate = self.fate_of(listed, graph).0;
            let there = self.tag_at(listed).filter(|_| fate == Fate::Kept);
            let heir = match known.tag {
                0 if there.is_none() && (listed.at.is_rebuilt || fate == Fate::Replaced) => {
                    Heir::Place(known.place)
                }
                0 => return None,
                own if there == Some(own) => return None,
                own if self.is_present(own) => Heir::Tag(own),
                _ if there.is_some_and(|it| self.is_new(it)) => return None,
                _ if listed.at.is_rebuilt && has_new() => Heir::Built(known.place),
                _ if fate == Fate::Replaced
                    && self.tag_at(listed).is_some_and(|it| self.is_new(it)) =>
                {
                    Heir::Built(known.place)
                }
                // The update of a part sets the fields that are sent, as that of the whole value does.
                _ => there
                    .filter(|&it| !Tags::is_of_part(it))
                    .map(|_| Heir::Nobody)?,
            };
            Some((listed.address, heir))
        });
        self.moves.due = due.collect();
        if !self.moves.due.is_empty() {
            state.begin();
            value.walk(&mut self.moves);
            graph.walk_kept_cells(&mut self.moves);
        }
    }

    /// Takes the fields out of the objects that have not been kept. Returns how many structs of replaced
    /// objects must stay with other owners.
    fn take_from_old_objects(&mut self, graph: &mut HostGraph, state: &DownloadState) -> usize {
        let due = (self.before.0.iter()).filter(|it| self.moves.due.contains_key(&it.address));
        let due = Vec::from_iter(
            due.map(|it| self.fate_of(it, graph))
                .filter(|it| it.0 != Fate::Kept),
        );
        if due.is_empty() {
            return 0;
        }
        let is_dropped = state
            .with_removed(|removed| release::drop_old_objects(graph, removed, &mut self.moves));
        let is_lost = |&&(fate, number): &&(Fate, Option<usize>)| {
            fate == Fate::Replaced && number.is_some_and(|it| !is_dropped[it])
        };
        due.iter().filter(is_lost).count() * usize::from(!graph.is_guessed)
    }

    /// Ends the download of a new `value`.
    pub fn finish_new(&mut self, value: &mut dyn SinkRoot, state: &DownloadState) -> Result<()> {
        self.finish(value, &mut HostGraph::default(), state)
    }

    /// Puts the fields that were taken into the structs of `value` that have their tags, makes the tags
    /// distinct, and remembers them.
    pub(super) fn finish(
        &mut self,
        value: &mut dyn SinkRoot,
        graph: &mut HostGraph,
        state: &DownloadState,
    ) -> Result<()> {
        let lost = self.take_from_old_objects(graph, state);
        let (pools, addresses) = (state.pools(), state.addresses());
        let objects = addresses.iter().enumerate().flat_map(|(pool, all)| {
            (all.iter().enumerate())
                .map(move |(index, &at)| ((pools[pool].0.id, at), (pool, index)))
        });
        let after = self.list(value, (graph, pools), objects, true)?;
        let expected = match self.is_unmoved {
            true => self.recognised.own.clone(),
            // A new value has nothing to keep, but its tags must be known and distinct.
            false => self
                .history
                .newest()
                .filter(|_| self.is_whole && self.before.1.is_empty()),
        };
        if let Some(record) = expected
            && (self.is_unmoved || self.has_tags_of(&record, &after)?)
        {
            (self.history).note_download(after, record.tags.clone(), self.recognised.own.as_ref());
            return Ok(());
        }
        match lost + self.settle(after, value, graph)? {
            0 => Ok(()),
            lost => Err(error!(
                InvalidArgument,
                "the `skip` fields of {lost} structs could not follow them, and now have their defaults: a \
                 conversion or a `BinaryHeap` has changed those structs or their order, or something \
                 outside the value still owns the shared value that they were in"
            )),
        }
    }

    /// Returns how many structs have lost their fields.
    fn settle(
        &mut self,
        listing: Listing,
        value: &mut dyn AnyValue,
        graph: &mut HostGraph,
    ) -> Result<usize> {
        let listed = listing.structs();
        let mut known = Vec::from_iter(
            listed
                .iter()
                .map(|it| Known::new(it, self.tag_at(it).unwrap_or(0))),
        );
        self.device.mirror.check()?;
        let is_original = self.originals(&known);

        let mut lost = 0;
        if self.moves.has_taken() {
            let each = listed.iter().zip(&known).zip(&is_original);
            let fields =
                FxHashMap::from_iter(each.filter_map(|((listed, known), &is_original)| {
                    let by_tag = is_original
                        .then(|| self.moves.claim(Heir::Tag(known.tag)))
                        .flatten();
                    let by_place = by_tag.or_else(|| self.moves.claim(Heir::Place(known.place)));
                    let is_new = self.is_new(known.tag);
                    let inherited =
                        || is_new.then(|| self.moves.claim(Heir::Built(known.place)))?;
                    Some((listed.address, by_place.or_else(inherited)?))
                }));
            lost = self.moves.unclaimed() + self.moves.put(fields, value, graph);
        }

        // A part alone does not show which of two copies is the original.
        let renews_copies = self.is_whole || !self.before.1.is_empty();
        let (fresh, mut renewed) = (self.history.tags(), Vec::new());
        for ((listed, known), is_original) in listed.iter().zip(&mut known).zip(is_original) {
            if let Some(offset) = listed
                .at
                .offset
                .filter(|_| !is_original && (renews_copies || known.tag == 0))
            {
                known.tag = fresh.renewing(known.tag, renewed.len());
                renewed.push((offset, known.tag));
            }
        }
        self.device.renew(&renewed)?;
        match self.is_whole {
            true => {
                let tags = Arc::new(known.iter().map(|it| [it.tag]).collect());
                (self.history).note_download(listing, tags, self.recognised.own.as_ref());
            }
            false => self.history.note_part(known.into_iter()),
        }
        Ok(lost)
    }

    /// Tells for each of `structs` whether it keeps its tag. Of several copies, that is the one in the
    /// place where the tag was, or else the first.
    fn originals(&self, structs: &[Known]) -> Vec<bool> {
        let newest = self
            .history
            .newest()
            .filter(|_| self.is_whole && self.before.1.is_empty());
        let before = newest
            .as_ref()
            .map_or(&self.before.1[..], |it| it.structs());
        let mut is_original = Vec::from_iter(structs.iter().map(|it| it.tag != 0));
        let identity = |it: &Known| (it.place, it.tag);
        if structs.iter().map(identity).eq(before.iter().map(identity)) {
            return is_original;
        }
        let (mut owners, places) = (FxHashMap::default(), OnceCell::new());
        for (index, it) in structs.iter().enumerate().filter(|(_, it)| it.tag != 0) {
            match owners.entry(it.tag) {
                Entry::Vacant(first) => _ = first.insert(index),
                Entry::Occupied(mut owner) => {
                    let places =
                        places.get_or_init(|| FxHashSet::from_iter(before.iter().map(identity)));
                    let copy = if places.contains(&identity(it)) {
                        owner.insert(index)
                    } else {
                        index
                    };
                    is_original[copy] = false;
                }
            }
        }
        is_original
    }
}
