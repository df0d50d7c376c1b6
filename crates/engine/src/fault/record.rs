//! The fault record, which kernels write to mapped host memory. `include/nestra/detail/fault.cuh`
//! says what each of its words means.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::kind::FaultKind;
use nestra_backend::error::Result;
use nestra_backend::{Backend, MappedWords};

/// The low half says whether a thread has claimed the record, and the high half is the kind.
const STATE: usize = 0;
const KERNEL: usize = 1;
const PLACE: usize = 2;
const VALUES: usize = 5;
const TEXT: usize = 12;
/// The flags are 32 bits each, so a word holds two.
const FLAGS: usize = TEXT + 1024 / 8;
const FLAG_COUNT: usize = 1024;

pub(crate) struct Record(Box<dyn MappedWords>);

/// The first fault since the record was last cleared.
pub(super) struct Fault {
    pub(super) kind: FaultKind,
    /// The number of the kernel.
    pub kernel: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl Record {
    pub fn new(backend: &dyn Backend) -> Result<Self> {
        backend.mapped_words(FLAGS + FLAG_COUNT / 2).map(Self)
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    fn kind(&self) -> u32 {
        (self.0.words()[STATE].load(Acquire) >> 32) as u32
    }

    pub fn has_fault(&self) -> bool {
        self.kind() != 0
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        let kind = Some(self.kind()).filter(|kind| *kind != 0)?;
        let words = self.0.words()[..FLAGS].iter();
        let words: Vec<u64> = words.map(|word| word.load(Relaxed)).collect();
        let coordinates = |shift: u32| [0, 1, 2].map(|axis| (words[PLACE + axis] >> shift) as u32);
        let values = std::array::from_fn(|index| words[VALUES + index]);
        Some(Fault {
            kind: FaultKind::new(kind, values, bytemuck::cast_slice(&words[TEXT..])),
            kernel: words[KERNEL] as u32,
            block: coordinates(0),
            thread: coordinates(32),
        })
    }

    /// Whether the kernel with this number has failed in a launch that is not the fault's.
    pub fn is_flagged(&self, kernel: u32) -> bool {
        let flag = kernel as usize % FLAG_COUNT;
        (self.0.words()[FLAGS + flag / 2].load(Relaxed) >> (flag % 2 * 32)) as u32 != 0
    }

    pub fn clear(&self) {
        let words = self.0.words();
        for word in words[FLAGS..].iter().chain([&words[STATE]]) {
            word.store(0, Release);
        }
    }
}
