//! Marks old memory, so that a kernel which still uses it is noticed.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind, Result};
use nestra_engine::Transfers;

use super::memory::OldMemory;

/// The byte of the canaries. A count of it is positive, and arithmetic changes a float of it.
const CANARY: u8 = 0x3F;

/// Old memory gets this many evenly spread canaries, of this size at most.
const CANARIES: usize = 8;
const CANARY_BYTES: u64 = 32 << 10;

const ADVICE: &str =
    "After an `update` to another shape, ask the handle for all its pointers again";

/// Old memory, and the places of the canaries in it.
pub(super) struct Canaries {
    pub memory: Arc<dyn OldMemory>,
    places: Vec<Range<u64>>,
}

/// The first of `addresses`, as many as one canary takes.
fn first_piece(addresses: Range<u64>) -> Range<u64> {
    addresses.start..addresses.end.min(addresses.start + CANARY_BYTES)
}

impl Canaries {
    pub fn none_in(memory: Arc<dyn OldMemory>) -> Self {
        let places = Vec::new();
        Self { memory, places }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    fn transfers(&self) -> &Transfers {
        self.memory.first().engine().transfers()
    }

    /// Puts a canary at the start of `addresses`.
    pub fn add(&mut self, addresses: Range<u64>) -> Result<()> {
        if addresses.is_empty() {
            return Ok(());
        }
        let place = first_piece(addresses);
        self.write(&place).map(|()| self.places.push(place))
    }

    /// Spreads canaries over the memory, but not over the `spared` addresses.
    pub fn spread(&mut self, spared: &Range<u64>) -> Result<()> {
        let around = |all: Range<u64>| {
            let before = all.start..all.end.min(spared.start);
            [before, all.start.max(spared.end)..all.end]
        };
        let cut = |all: Range<u64>| {
            let starts = all.clone().step_by(CANARY_BYTES as usize);
            starts.map(move |start| start..all.end)
        };
        let addresses = self.memory.addresses().into_iter();
        let pieces = addresses.flat_map(around).flat_map(cut);
        let step = pieces.clone().count().div_ceil(CANARIES).max(1);
        pieces.step_by(step).try_for_each(|it| self.add(it))
    }

    fn write(&self, place: &Range<u64>) -> Result<()> {
        let bytes = vec![CANARY; (place.end - place.start) as usize];
        self.transfers().write(place.start, &bytes)
    }

    /// Fails if a kernel has overwritten a canary, which is then restored.
    pub fn check(&self) -> Result<()> {
        let mut is_intact = true;
        for place in &self.places {
            let count = (place.end - place.start) as usize;
            if self.transfers().read_vec::<u8>(place.start, count)? != vec![CANARY; count] {
                is_intact = false;
                self.write(place)?;
            }
        }
        match is_intact {
            true => Ok(()),
            false => Err(error!(
                InvalidData,
                "a kernel has written to the memory that this value had before an update moved it. {ADVICE}"
            )),
        }
    }
}

/// Adds a likely cause to an `error` that says that a kernel has crashed, if the value `has_canaries`.
/// That is asked for no other error, since a forked child must take no lock.
pub fn explain_crash(error: Error, has_canaries: impl FnOnce() -> bool) -> Error {
    if error.kind() != ErrorKind::DeviceLost || !has_canaries() {
        return error;
    }
    let message = format!("{error}\nAn update has also moved this value. {ADVICE}");
    error::caused_by(error.kind(), message, &error)
}
