//! Marks old memory, so that a kernel which still uses it is noticed.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error;
use nestra_backend::error::{Error, ErrorKind, Result};
use nestra_engine::Transfers;

use super::memory::{OldMemory, OtherUse};

/// The byte of the canaries. A count of it is positive, and arithmetic changes a float of it.
const CANARY: u8 = 0x3F;

/// Old memory gets this many evenly spread canaries, of this size at most.
const CANARIES: usize = 8;
const CANARY_BYTES: u64 = 32 << 10;

const ADVICE: &str =
    "After an `update` to another shape, ask the handle for all its pointers again";

/// Old memory, and the canaries in it. Where other values may lead a kernel, the bytes that were there
/// serve as canaries. None are spread over borrowed memory, which kernels may write.
pub(super) struct Canaries {
    pub memory: Arc<dyn OldMemory>,
    other_use: OtherUse,
    /// The address and the bytes of each.
    all: Vec<(u64, Vec<u8>)>,
}

impl Canaries {
    pub fn none_in(memory: Arc<dyn OldMemory>, other_use: OtherUse) -> Self {
        Self {
            memory,
            other_use,
            all: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn transfers(&self) -> &Transfers {
        self.memory.first().engine().transfers()
    }

    /// Puts a canary at the start of `addresses`.
    pub fn add(&mut self, addresses: Range<u64>) -> Result<()> {
        let (start, count) = (
            addresses.start,
            (addresses.end - addresses.start).min(CANARY_BYTES) as usize,
        );
        if count == 0 {
            return Ok(());
        }
        let mut bytes = vec![CANARY; count];
        match self.other_use {
            OtherUse::None => self.transfers().write(start, &bytes)?,
            _ => self.transfers().read(start, &mut bytes)?,
        }
        self.all.push((start, bytes));
        Ok(())
    }

    /// Spreads canaries over the memory, but not over the `spared` addresses.
    pub fn spread(&mut self, spared: &Range<u64>) -> Result<()> {
        if self.other_use == OtherUse::Borrowed {
            return Ok(());
        }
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

    /// Fails if a kernel has overwritten a canary, which is then restored.
    pub fn check(&self) -> Result<()> {
        let mut is_intact = true;
        for (address, bytes) in &self.all {
            if self.transfers().read_vec::<u8>(*address, bytes.len())? != *bytes {
                is_intact = false;
                self.transfers().write(*address, bytes)?;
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
