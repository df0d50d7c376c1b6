//! Remembers which origin tag each struct of a host value has on the device.
//!
//! The host's structs carry no tag, so each upload and download leaves a *record*: the tag of the struct in
//! each place of the host value. A later `download_into` finds the record that was made of its value.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use nestra_backend::process::PerProcess;
use nestra_backend::{error, lock};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::shape::walk::{Listed, Listing, Progressions, Summary, Tags};

/// How many host values a history remembers, beside the one that was uploaded.
const MAX_DOWNLOADS: usize = 4;

/// How many records of one host value the process can find, from all uploads.
const MAX_UPLOADS: usize = 8;

/// One struct of a host value. The fields are those of [`Listed`].
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub place: u64,
    address: usize,
    digest: u32,
    /// This is zero if the struct is not known on the device.
    pub tag: u64,
}

impl Known {
    pub fn new(listed: &Listed, tag: u64) -> Self {
        let (place, address, digest) = (listed.at.place, listed.address, listed.digest);
        Self {
            place,
            address,
            digest,
            tag,
        }
    }
}

/// What the records of other uploads are found by.
fn key(summary: Summary) -> (u64, usize) {
    (summary.contents, summary.ends[1])
}

/// One host value, as it was at the end of a transfer.
pub(super) struct Record {
    listing: Listing,
    /// The tag of each struct of the listing.
    pub tags: Arc<Progressions<1>>,
    /// Both together, which only a download that finds structs moved needs.
    structs: OnceLock<Vec<Known>>,
    pub summary: Summary,
    /// Later records have greater numbers.
    serial: u64,
    /// Whether kernels had moved structs of the upload by then.
    has_moves: bool,
    by_address: OnceLock<FxHashMap<usize, usize>>,
}

/// The structs of `listing`, with these `tags`.
fn tagged(listing: &Listing, tags: &Progressions<1>) -> impl Iterator<Item = Known> {
    (listing.structs().into_iter().zip(tags.iter_from(0))).map(|(it, [tag])| Known::new(&it, tag))
}

/// Records by the keys of their summaries.
type Records = FxHashMap<(u64, usize), Vec<Weak<Record>>>;

/// The records of all uploads. A kernel can copy structs from one upload of a host value to another.
fn all_records() -> &'static Mutex<Records> {
    static ALL: PerProcess<Mutex<Records>> = PerProcess::new();
    ALL.get()
}

impl Record {
    fn new(listing: Listing, tags: Arc<Progressions<1>>, has_moves: bool) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let record = Arc::new(Self {
            summary: listing.summary(),
            listing,
            tags,
            structs: OnceLock::new(),
            serial: SERIALS.fetch_add(1, Relaxed),
            has_moves,
            by_address: OnceLock::new(),
        });
        let mut all = lock(all_records());
        let alike = all.entry(key(record.summary)).or_default();
        alike.drain(..alike.len().saturating_sub(MAX_UPLOADS - 1));
        alike.push(Arc::downgrade(&record));
        drop(all);
        record
    }

    pub fn structs(&self) -> &[Known] {
        self.structs
            .get_or_init(|| tagged(&self.listing, &self.tags).collect())
    }

    /// What the record has in the place of each of `structs`.
    pub fn in_places_of<'a>(
        &'a self,
        structs: &'a [Known],
    ) -> impl Iterator<Item = Option<&'a Known>> {
        let (mut indices, mut next) = (None, 0);
        let all = || FxHashMap::from_iter(self.structs().iter().map(|it| it.place).zip(0..));
        structs.iter().map(move |wanted| {
            let index = match self.structs().get(next) {
                Some(known) if known.place == wanted.place => next,
                _ => *indices.get_or_insert_with(all).get(&wanted.place)?,
            };
            next = index + 1;
            Some(&self.structs()[index])
        })
    }

    fn at_address(&self, address: usize) -> Option<&Known> {
        let all = || {
            self.structs()
                .iter()
                .map(|it| it.address)
                .zip(0..)
                .collect()
        };
        Some(&self.structs()[*self.by_address.get_or_init(all).get(&address)?])
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let (mut all, key) = (lock(all_records()), key(self.summary));
        if (all.get(&key)).is_some_and(|alike| alike.iter().all(|it| it.strong_count() == 0)) {
            all.remove(&key);
        }
    }
}

/// What one upload and its parts know of the host's structs.
#[derive(Default)]
pub(crate) struct History(Mutex<State>);

#[derive(Default)]
struct State {
    tags: Option<Tags>,
    /// The record of the upload, and then those of the latest downloads.
    records: Vec<Arc<Record>>,
    /// The structs that parts have transferred since the whole value was, by their addresses.
    parts: FxHashMap<usize, Known>,
}

/// The records that describe a host value.
#[derive(Default)]
pub(super) struct Recognised {
    /// The upload's own record.
    pub own: Option<Arc<Record>>,
    /// The records that other uploads have of the very same value.
    pub others: Vec<Arc<Record>>,
    /// Whether another upload has since moved the value's structs, so that this one's tags say nothing.
    pub is_outdated: bool,
}

impl History {
    /// Further tags of this upload.
    pub(in crate::shape) fn tags(&self) -> Tags {
        lock(&self.0).tags.get_or_insert_with(Tags::new).more()
    }

    /// The record of the last transfer of the whole value.
    pub(super) fn newest(&self) -> Option<Arc<Record>> {
        lock(&self.0).records.last().cloned()
    }

    /// Notes that the structs of `listing` have been uploaded with `tags`, as the whole value or as a part.
    pub(in crate::shape) fn note_upload(&self, listing: Listing, tags: Tags, is_whole: bool) {
        let sent = listing.sent_tags(tags);
        if !is_whole {
            return self.note_part(tagged(&listing, &sent));
        }
        *lock(&self.0) = State {
            tags: Some(tags),
            records: vec![Record::new(listing, sent.into(), false)],
            parts: FxHashMap::default(),
        };
    }

    pub(super) fn note_part(&self, structs: impl Iterator<Item = Known>) {
        (lock(&self.0).parts).extend(structs.map(|it| (it.address, it)));
    }

    /// Notes the structs and the `tags` of a download of the whole value. It has overwritten the value of
    /// `old`, if any.
    pub(super) fn note_download(
        &self,
        listing: Listing,
        tags: Arc<Progressions<1>>,
        old: Option<&Arc<Record>>,
    ) {
        let mut state = lock(&self.0);
        let has_moves = state.records.last().is_some_and(|newest| {
            if newest.has_moves
                || (newest.summary.places == listing.summary().places && newest.tags == tags)
            {
                return newest.has_moves;
            }
            let structs = Vec::from_iter(tagged(&listing, &tags));
            let stayed = newest.in_places_of(&structs).zip(&structs);
            let stayed = stayed.filter(|(was, now)| was.is_some_and(|was| was.tag == now.tag));
            stayed.count() < newest.structs().len()
        });
        if !state.parts.is_empty() {
            (listing.structs().iter()).for_each(|it| _ = state.parts.remove(&it.address));
        }
        let record = Record::new(listing, tags, has_moves);
        let is_overwritten = |it: &Arc<Record>| {
            old.is_some_and(|old| Arc::ptr_eq(old, it))
                && it.summary.shares_memory_with(record.summary)
        };
        let overwritten = state.records.iter().skip(1).position(is_overwritten);
        if let Some(index) = overwritten.or((state.records.len() > MAX_DOWNLOADS).then_some(0)) {
            state.records.remove(1 + index);
        }
        state.records.push(record);
    }

    /// Whether parts have been transferred whose structs no record has.
    pub(super) fn has_parts(&self) -> bool {
        !lock(&self.0).parts.is_empty()
    }

    /// Finds the records of a whole host value, and gives its `structs` their tags. Those may be left out
    /// unless the history has parts. This fails if the structs may be in other places than any record says.
    pub(super) fn recognise_whole(
        &self,
        summary: Summary,
        structs: &mut [Known],
    ) -> Result<Recognised> {
        let state = lock(&self.0);
        let newest =
            |test: &dyn Fn(Summary) -> bool| state.records.iter().rfind(|it| test(it.summary));
        let is_same = |it: Summary| it.contents == summary.contents;
        let same = newest(&|it| is_same(it) && it.shares_memory_with(summary))
            .or_else(|| newest(&is_same));
        let of_part = |it: &Known| state.parts.get(&it.address);
        let is_of_part = |it: &Known| of_part(it).is_some_and(|part| part.digest == it.digest);

        let alike = lock(all_records()).get(&key(summary)).cloned();
        let mut others = Vec::from_iter(alike.iter().flatten().filter_map(Weak::upgrade));
        others.retain(|other| !state.records.iter().any(|own| Arc::ptr_eq(own, other)));
        let own = same.or_else(|| newest(&|it| it.shares_memory_with(summary)));
        let own = own.or(state.records.last().filter(|it| !it.has_moves));
        let is_later = |other: &Arc<Record>| {
            other.has_moves && own.is_none_or(|own| other.serial > own.serial)
        };
        let is_outdated = same.is_none() && others.iter().any(is_later);

        if same.is_none() && !is_outdated && summary.places != 0 && !structs.iter().any(is_of_part)
        {
            let cause = match own {
                _ if newest(&|it| it.unordered == summary.unordered).is_some() => {
                    "the host has put them in another order since its last transfer"
                }
                None if !state.records.is_empty() => {
                    "kernels have moved them, and the host value is none that this upload has transferred lately"
                }
                _ => "",
            };
            if !cause.is_empty() {
                return Err(error!(
                    InvalidArgument,
                    "cannot tell which structs the host's `skip` fields belong to: {cause}; `update` the \
                     device from this value first, or use `download`"
                ));
            }
        }

        let own = own.filter(|_| !is_outdated).cloned();
        let mut recorded = own.iter().flat_map(|own| own.in_places_of(structs));
        let tags = Vec::from_iter(structs.iter().map(|it| {
            let recorded = recorded.next().flatten();
            // Memory that a part was sent from may since have been freed, and used for other structs.
            let has_not_moved = recorded.is_some_and(|known| known.address == it.address);
            let part = of_part(it).filter(|_| has_not_moved || is_of_part(it));
            part.or(recorded).map_or(0, |known| known.tag)
        }));
        drop(recorded);
        structs
            .iter_mut()
            .zip(tags)
            .for_each(|(it, tag)| it.tag = tag);
        Ok(Recognised {
            own,
            others,
            is_outdated,
        })
    }

    /// Gives the `structs` of a part of a host value their tags, as far as their addresses are known.
    /// `is_in_part` tells whether the part on the device has a tag.
    pub(super) fn recognise_part(&self, structs: &mut [Known], is_in_part: impl Fn(u64) -> bool) {
        let state = lock(&self.0);
        for it in structs {
            let recorded = state
                .records
                .iter()
                .rev()
                .filter_map(|record| record.at_address(it.address));
            let mut known = state.parts.get(&it.address).into_iter().chain(recorded);
            let known = known
                .next()
                .filter(|known| known.digest == it.digest || is_in_part(known.tag));
            it.tag = known.map_or(0, |known| known.tag);
        }
    }
}
