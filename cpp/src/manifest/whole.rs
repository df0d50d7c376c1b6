//! The manifest of a whole value, and its recording by several threads.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::filter::{Contact, suspects};
use super::merge::Merged;
use super::owned::Owned;
use super::page::{Array, Page, PageWriter};
use super::reader::PageReader;
use crate::abi::FieldKind;
use crate::coverage::Coverage;
use crate::value::Values;
use crate::value::shards::{Shards, own_shard};

/// Collects the pages of one walk.
#[derive(Default)]
pub struct Recorder<'a> {
    /// Each page comes with its key.
    pages: Shards<Vec<(u64, Arc<Page>)>>,
    uploaded: Option<&'a Manifest>,
}

impl<'a> Recorder<'a> {
    /// A recorder that shares each page with `uploaded`, if that has the same one. The threads of
    /// the walk thus compare the two manifests, while each page is still in their cache.
    pub fn beside(uploaded: &'a Manifest) -> Self {
        let (pages, uploaded) = (Shards::default(), Some(uploaded));
        Self { pages, uploaded }
    }

    /// Adds the page of the job that `key` identifies.
    #[inline]
    pub fn add(&self, key: u64, page: PageWriter) {
        if let Some(page) = page.finish(key) {
            let same = (self.uploaded.and_then(|it| it.page(key))).filter(|it| it.matches(&page));
            let page = same.cloned().unwrap_or_else(|| Arc::new(page));
            self.pages.lock(own_shard()).push((key, page));
        }
    }

    /// Takes the pages so far, which leaves the recorder ready for another walk.
    pub fn finish(&self) -> Manifest {
        let mut pages = self.pages.take();
        pages.sort_unstable_by_key(|(key, _)| *key);
        let (keys, pages) = pages.into_iter().unzip();
        Manifest { keys, pages }
    }
}

/// The arrays and the shared objects of a host value. The root is not among them, since a root that
/// is passed by value has another address in each call.
#[derive(Default)]
pub struct Manifest {
    /// The key of each page, sorted.
    keys: Vec<u64>,
    pub(super) pages: Vec<Arc<Page>>,
}

impl Manifest {
    fn page(&self, key: u64) -> Option<&Arc<Page>> {
        Some(&self.pages[self.keys.binary_search(&key).ok()?])
    }

    /// The arrays of the job that `key` identifies.
    pub fn reader(&self, key: u64) -> PageReader<'_> {
        PageReader::new(self.page(key).map(Arc::as_ref))
    }
    /// Lends `body` the page of `root`, followed by all other pages.
    fn with_root<R>(&self, root: &Values, body: impl FnOnce(&[&Page]) -> R) -> R {
        let mut writer = PageWriter::default();
        writer.add_values(FieldKind::UniquePtr, root);
        let root = writer.finish(0);
        body(&Vec::from_iter(
            root.iter().chain(self.pages.iter().map(Arc::as_ref)),
        ))
    }

    /// The number of arrays and shared objects.
    pub fn count(&self, threads: usize) -> usize {
        let count = |total: &mut usize, page: &Arc<Page>, _: &mut _| {
            *total += page.arrays().count();
            Ok::<_, ()>(())
        };
        let totals = nestra_engine::threads::run_jobs(threads, self.pages.iter().collect(), count);
        totals.map_or(0, |totals| totals.iter().sum())
    }

    /// Whether any arrays overlap each other or `root`, or are raw and touch.
    pub fn has_contact(&self, root: &Values, threads: usize) -> bool {
        !self.pages.is_empty()
            && self.with_root(root, |pages| {
                let suspects = suspects(pages, Contact::OverlapOrTouch, threads);
                let is_shared = |merged: Merged| merged.spans.iter().any(|span| span.is_shared);
                !suspects.is_empty() && is_shared(Merged::of(&suspects, false, threads))
            })
    }

    /// The arrays and the objects of an upload that overlap `memory`.
    pub fn around(&self, memory: &Coverage) -> impl Iterator<Item = Owned> {
        let is_near =
            |page: &&Arc<Page>| page.stretches.iter().any(|it| memory.overlaps(it.clone()));
        let pages = self.pages.iter().take_while(|_| !memory.is_empty());
        let arrays = pages.filter(is_near).flat_map(|page| page.with_pointers());
        let owned = arrays.map(|(Array { start, bytes, .. }, pointer)| Owned {
            start,
            bytes,
            pointer,
        });
        owned.filter(|it| memory.overlaps(it.memory()))
    }

    /// The address and the size of each array that has host memory.
    pub fn buffers(&self) -> impl Iterator<Item = (usize, usize)> {
        let arrays = self.pages.iter().flat_map(|page| page.host_arrays());
        arrays.map(|it| (it.start, it.bytes))
    }

    /// Whether one of the buffers had another rank in the `earlier` manifest.
    pub fn reorders(&self, earlier: &Self) -> bool {
        let [now, before] = [self, earlier].map(|it| move || it.buffers().map(|buffer| buffer.0));
        if now().eq(before()) {
            return false;
        }
        let ranks = FxHashMap::from_iter(before().zip(0_usize..));
        (now().zip(0..)).any(|(address, rank)| ranks.get(&address).is_some_and(|it| *it != rank))
    }

    /// The address of an array that overlaps another, if there is one.
    pub fn find_overlap(&self, threads: usize) -> Option<usize> {
        let pages = Vec::from_iter(self.pages.iter().map(Arc::as_ref));
        let suspects = suspects(&pages, Contact::Overlap, threads);
        let arrays = suspects.iter().flat_map(|page| page.host_arrays());
        let mut arrays = Vec::from_iter(arrays.map(|array| (array.start, array.end())));
        arrays.sort_unstable();
        let pair = arrays.windows(2).find(|pair| pair[1].0 < pair[0].1)?;
        Some(pair[1].0)
    }

    /// The host memory of `root` and of the arrays. The span of the root has the least rank. If
    /// `all_join`, even arrays that are not raw join where they touch.
    pub fn merge(&self, root: &Values, all_join: bool, threads: usize) -> Merged {
        self.with_root(root, |pages| Merged::of(pages, all_join, threads))
    }
}
