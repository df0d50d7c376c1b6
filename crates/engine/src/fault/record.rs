//! The host's end of `include/nestra/detail/fault.cuh`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::deed::Deed;
use nestra_backend::error::Result;
use nestra_backend::{Backend, MappedWords};

/// The low half says whether a thread has claimed the record, and the high half is the kind.
const STATE: usize = 0;
const KERNEL: usize = 1;
const PLACE: usize = 2;
const VALUES: usize = 5;
const TEXT: usize = 12;
/// Two to a word.
const FLAGS: usize = TEXT + 1024 / 8;
const FLAG_COUNT: usize = 1024;

pub(super) struct Record(Box<dyn MappedWords>);

/// The first fault since the record was last cleared.
pub(super) struct Fault {
    pub deed: Deed,
    /// The number of the kernel.
    pub kernel: u32,
    /// `in block (2,0,0), thread (17,0,0)`
    pub place: String,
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

    pub fn fault(&self) -> Option<Fault> {
        let kind = Some(self.kind()).filter(|kind| *kind != 0)?;
        let words = self.0.words()[..FLAGS].iter();
        let words: Vec<u64> = words.map(|word| word.load(Relaxed)).collect();
        let coordinates = |shift: u32| {
            let axes = [0, 1, 2].map(|axis| ((words[PLACE + axis] >> shift) as u32).to_string());
            axes.join(",")
        };
        let values = std::array::from_fn(|index| words[VALUES + index]);
        Some(Fault {
            deed: Deed::new(kind, values, bytemuck::cast_slice(&words[TEXT..])),
            kernel: words[KERNEL] as u32,
            place: format!(
                "in block ({}), thread ({})",
                coordinates(0),
                coordinates(32)
            ),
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
