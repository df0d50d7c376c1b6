//! Host copies of some device memory, each fetched when it is first needed.
//!
//! Invariant: a chunk is written only under its lock and before it is marked present, and is lent
//! out only after that.

use std::ops::Range;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use memmap2::{Advice, MmapOptions, MmapRaw};

use nestra_backend::error;
use nestra_backend::error::Result;
use nestra_backend::lock;

/// The least that is fetched.
const CHUNK_BYTES: usize = 4 << 10;

/// What a small lane holds. Once a walk has proved to want much, it is fetched in whole windows.
pub(super) const WINDOW_BYTES: usize = 256 << 10;
const WINDOW: usize = WINDOW_BYTES / CHUNK_BYTES;

/// How many fetches prove that.
const MANY_FETCHES: usize = 16;

/// How many threads fetch at once: as many as there are lanes that are kept.
const LOCKS: usize = 8;

pub(super) struct Mirror {
    memory: MmapRaw,
    present: Vec<AtomicBool>,
    fetches: AtomicUsize,
    /// Window `i` has the lock `i % LOCKS`.
    locks: [Mutex<()>; LOCKS],
}

impl Mirror {
    /// Addresses for `bytes`. Only the chunks that are fetched take memory.
    pub fn new(bytes: usize) -> Result<Self> {
        let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
        let memory = memory.map_err(|cause| {
            error!(
                OutOfMemory,
                "the download needs {bytes} bytes of host addresses: {cause}"
            )
        })?;
        Ok(Self {
            memory: memory.into(),
            present: bytemuck::zeroed_vec(bytes.div_ceil(CHUNK_BYTES)),
            fetches: AtomicUsize::new(0),
            locks: Default::default(),
        })
    }

    pub fn len(&self) -> usize {
        self.memory.len()
    }

    pub fn host_address(&self) -> usize {
        self.memory.as_mut_ptr().expose_provenance()
    }

    pub fn into_memory(self) -> MmapRaw {
        self.memory
    }

    /// Has `fetch` fill the bytes at `offsets` that are missing. It is told their offset.
    #[inline]
    pub fn require(&self, offsets: &Range<usize>, fetch: impl Fn(usize, &mut [u8])) {
        assert!(offsets.end <= self.len(), "a range lies outside its image");
        let chunks = offsets.start / CHUNK_BYTES..offsets.end.div_ceil(CHUNK_BYTES);
        if !offsets.is_empty() && chunks.clone().any(|chunk| self.is_missing(chunk)) {
            self.fill(chunks, &fetch);
        }
    }

    /// The bytes at `offsets`, after [`Mirror::require`].
    #[inline]
    pub fn get(&self, offsets: Range<usize>, fetch: impl Fn(usize, &mut [u8])) -> &[u8] {
        self.require(&offsets, fetch);
        if offsets.is_empty() {
            return &[];
        }
        // SAFETY: the bytes are in the map, and by the invariant nothing writes them any more.
        unsafe { slice::from_raw_parts(self.memory.as_ptr().add(offsets.start), offsets.len()) }
    }

    fn is_missing(&self, chunk: usize) -> bool {
        !self.present[chunk].load(Acquire)
    }

    #[cold]
    fn fill(&self, mut chunks: Range<usize>, fetch: &dyn Fn(usize, &mut [u8])) {
        let windows = chunks.start / WINDOW..chunks.end.div_ceil(WINDOW);
        let fetches = self.fetches.fetch_add(1, Relaxed);
        if fetches == MANY_FETCHES || windows.len() > LOCKS {
            // Only a hint, which saves most of the page faults where it is heeded.
            let _ = self.memory.advise(Advice::HugePage);
        }
        if fetches >= MANY_FETCHES {
            chunks = windows.start * WINDOW..self.present.len().min(windows.end * WINDOW);
        }
        let covers = |index: &usize| windows.clone().take(LOCKS).any(|c| c % LOCKS == *index);
        let locks = (0..LOCKS).filter(covers);
        let _held: Vec<_> = locks.map(|index| lock(&self.locks[index])).collect();
        let last = chunks.end;
        while let Some(first) = chunks.find(|&chunk| self.is_missing(chunk)) {
            let end = chunks.find(|&c| !self.is_missing(c)).unwrap_or(last);
            let offsets = first * CHUNK_BYTES..self.len().min(end * CHUNK_BYTES);
            // SAFETY: the bytes are in the map. Their locks are held and they are not present, so
            // by the invariant nothing else uses them.
            let bytes = unsafe {
                let start = self.memory.as_mut_ptr().add(offsets.start);
                slice::from_raw_parts_mut(start, offsets.len())
            };
            fetch(offsets.start, bytes);
            (self.present[first..end].iter()).for_each(|present| present.store(true, Release));
        }
    }
}
