//! The host's end of `include/nestra/detail/fault.cuh`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::backend::{Backend, SharedWords};
use crate::error::{ErrorKind, Result};
use crate::heap::Heap;

const CLAIMED: usize = 0;
const KIND: usize = 1;
const VALUE: usize = 2;
const BLOCK: usize = 4;
const THREAD: usize = 7;
const FAILED: usize = 10;
const MODULES: usize = 1024;

pub(super) struct Record(Box<dyn SharedWords>);

/// The first fault since the record was last read.
pub(super) struct Fault {
    kind: u64,
    value: u64,
    pub module: u64,
    block: [u64; 3],
    thread: [u64; 3],
}

impl Record {
    pub fn new(backend: &dyn Backend) -> Result<Self> {
        backend.shared_words(FAILED + MODULES).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn fault(&self) -> Option<Fault> {
        let words = self.0.words();
        let kind = words[KIND].load(Acquire);
        let three = |first: usize| [0, 1, 2].map(|axis| words[first + axis].load(Relaxed));
        (kind != 0).then(|| Fault {
            kind,
            value: words[VALUE].load(Relaxed),
            module: words[VALUE + 1].load(Relaxed),
            block: three(BLOCK),
            thread: three(THREAD),
        })
    }

    /// Whether `module` has had a fault, be it the first or not.
    pub fn has_failed(&self, module: u64) -> bool {
        self.0.words()[FAILED + module as usize % MODULES].load(Relaxed) != 0
    }

    pub fn clear(&self) {
        let words = self.0.words();
        for word in words[FAILED..]
            .iter()
            .chain([&words[KIND], &words[CLAIMED]])
        {
            word.store(0, Release);
        }
    }
}

impl Fault {
    /// The kind of error, and what the kernel did: the words that follow its name.
    pub fn describe(&self, heap: Heap<'_>) -> (ErrorKind, String) {
        let value = self.value;
        let (deed, advice) = match self.kind {
            1 => (format!("could not allocate {value} bytes"), heap.shortage()),
            2 => (format!("freed {value:#x} twice"), String::new()),
            3 => (
                format!("freed {value:#x}, which is not a live block"),
                "It was freed before, or is not a pointer that the heap gave".into(),
            ),
            4 => (
                format!("called `realloc` on {value:#x}, which is not a live block"),
                "To enlarge an array of an upload, allocate a block and copy it".into(),
            ),
            5 => (
                format!("asked for an alignment of {value}"),
                "It must be a power of two up to 65536".into(),
            ),
            _ => ("overwrote nestra's fault record".into(), String::new()),
        };
        let ([bx, by, bz], [tx, ty, tz]) = (self.block, self.thread);
        let stop = if advice.is_empty() { "" } else { ". " };
        let kind = match self.kind {
            1 => ErrorKind::OutOfMemory,
            _ => ErrorKind::Kernel,
        };
        let place = format!("in block ({bx},{by},{bz}), thread ({tx},{ty},{tz})");
        (kind, format!("{deed}, {place}{stop}{advice}"))
    }
}
