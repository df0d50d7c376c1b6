//! The manifest of a whole value, and its recording by several threads.

use std::sync::Mutex;

use nestra_backend::lock;

use super::filter::{Contact, suspects};
use super::merge::Merged;
use super::page::{Page, PageWriter};
use crate::abi::FieldKind;
use crate::value::Values;

/// Collects the pages of one walk.
#[derive(Default)]
pub struct Recorder(Mutex<Vec<Page>>);

impl Recorder {
    /// Adds the page of the job that `key` identifies.
    #[inline]
    pub fn add(&self, key: u64, page: PageWriter) {
        if let Some(page) = page.finish(key) {
            lock(&self.0).push(page);
        }
    }

    /// Takes the pages so far, which leaves the recorder ready for another walk.
    pub fn finish(&self) -> Manifest {
        let mut pages = std::mem::take(&mut *lock(&self.0));
        pages.sort_unstable_by_key(|page| page.key);
        Manifest { pages }
    }
}

/// The arrays and the shared objects of a host value. The root is not among them, since a root that
/// is passed by value has another address in each call.
pub struct Manifest {
    /// Sorted by key.
    pub(super) pages: Vec<Page>,
}

impl Manifest {
    /// Lends `body` the page of `root`, followed by all other pages.
    fn with_root<R>(&self, root: &Values, body: impl FnOnce(&[&Page]) -> R) -> R {
        let mut writer = PageWriter::default();
        writer.add_values(FieldKind::UniquePtr, root);
        let root = writer.finish(0);
        body(&Vec::from_iter(root.iter().chain(&self.pages)))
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

    /// The host memory of `root` and of the arrays. The span of the root has the least rank. If
    /// `all_join`, even arrays that are not raw join where they touch.
    pub fn merge(&self, root: &Values, all_join: bool, threads: usize) -> Merged {
        self.with_root(root, |pages| Merged::of(pages, all_join, threads))
    }
}
