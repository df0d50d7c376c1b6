//! The list of uploads, by which kernels recognise a foreign pointer if `NESTRA_HEAP_CHECK` is set.
//! Its format is `Uploads` of `include/nestra/heap/layout.cuh`: a count, and then a start and a
//! size for each upload.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use nestra_backend::error::Result;
use nestra_backend::lock;
use nestra_backend::{Backend, MappedWords};

const ENTRIES: usize = 4095;

pub(super) struct Uploads {
    list: Box<dyn MappedWords>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    used: usize,
    vacant: Vec<usize>,
    /// The entries of uploads that were dropped, but that a queued kernel may still use.
    retired: Vec<usize>,
}

impl Uploads {
    pub fn new(backend: &dyn Backend) -> Result<Self> {
        Ok(Self {
            list: backend.mapped_words(1 + 2 * ENTRIES)?,
            entries: Mutex::default(),
        })
    }

    pub fn address(&self) -> u64 {
        self.list.address()
    }

    fn write(&self, entry: usize, start: u64, bytes: u64) {
        self.list.words()[1 + 2 * entry].store(start, SeqCst);
        self.list.words()[2 + 2 * entry].store(bytes, SeqCst);
    }

    /// Lists an upload, and returns its entry. Once the list has overflowed, it admits every
    /// pointer.
    pub fn add(&self, start: u64, bytes: usize) -> Option<usize> {
        let mut entries = lock(&self.entries);
        let entry = entries
            .vacant
            .pop()
            .unwrap_or(entries.used)
            .min(ENTRIES - 1);
        let fits = entry < ENTRIES - 1;
        match fits {
            true => self.write(entry, start, bytes as u64),
            false => self.write(entry, 0, u64::MAX),
        }
        entries.used = entries.used.max(entry + 1);
        self.list.words()[0].store(entries.used as u64, SeqCst);
        fits.then_some(entry)
    }

    pub fn retire(&self, entry: usize) {
        lock(&self.entries).retired.push(entry);
    }

    /// Makes the retired entries vacant. No kernel may be running.
    pub fn reclaim(&self) {
        let mut entries = lock(&self.entries);
        while let Some(entry) = entries.retired.pop() {
            self.list.words()[2 + 2 * entry].store(0, SeqCst);
            entries.vacant.push(entry);
        }
    }
}
