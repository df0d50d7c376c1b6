//! Keeps the device pointers that a program holds from dangling when an update moves its value.
//!
//! The old memory stays until the program has asked for a new pointer. If the *pointee*, which is
//! what `get()` points to, still fits its old place, that place gets a copy of the new one. The two
//! are merged at each wait, so the old pointer works as long as it is the only one in use. Any other
//! old pointer leads to *canaries*, which are bytes that are no valid pointer. A kernel that follows
//! them crashes, and one that overwrites them is found at the next wait.

use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error::{self, Error, ErrorKind, Result};
use nestra_engine::resident::Storage;
use nestra_engine::{Buffer, Transfers};

use crate::abi::Given;
use crate::merge::merge;

/// The largest pointee that gets a copy, since each wait reads both.
const MAX_COPY_BYTES: usize = 1 << 20;

/// The byte of the canaries. A count of it is positive, and arithmetic changes a float of it.
const CANARY: u8 = 0x3F;

/// Old memory gets this many evenly spread canaries, of this size at most.
const CANARIES: usize = 8;
const CANARY_BYTES: usize = 32 << 10;

const ADVICE: &str =
    "After an `update` to another shape, ask the handle for all its pointers again";

/// What `get()` points to.
#[derive(Clone, Copy, PartialEq)]
pub struct Pointee {
    pub address: u64,
    /// Its size, if a copy can stand for it. None can if the value itself points there.
    pub bytes: Option<usize>,
}

/// Device memory that an update has left.
pub trait OldMemory: Send + Sync {
    fn first(&self) -> &Buffer;
    fn addresses(&self) -> Vec<Range<u64>>;

    /// Prepares the memory for being overwritten.
    fn vacate(&self) -> Result<()> {
        Ok(())
    }
}

impl OldMemory for Storage {
    fn first(&self) -> &Buffer {
        self.root_buffer()
    }

    fn addresses(&self) -> Vec<Range<u64>> {
        self.allocated()
    }

    fn vacate(&self) -> Result<()> {
        Storage::vacate(self)
    }
}

impl OldMemory for Buffer {
    fn first(&self) -> &Buffer {
        self
    }

    fn addresses(&self) -> Vec<Range<u64>> {
        vec![Buffer::addresses(self)]
    }
}

/// Old memory, to which the program may still have a pointer.
struct Former {
    memory: Arc<dyn OldMemory>,
    /// The old pointee, if the program has been given an address in it.
    pointee: Option<Pointee>,
    /// If that is a copy, the address of the present pointee, and the bytes on which both last agreed.
    original: Option<(u64, Vec<u8>)>,
    canaries: Vec<Range<u64>>,
    /// Whether other values point into the memory, which then gets no canaries.
    is_borrowed: bool,
}

impl Former {
    fn transfers(&self) -> &Transfers {
        self.memory.first().engine().transfers()
    }

    fn read(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.transfers().read(address, &mut bytes).map(|()| bytes)
    }

    /// Puts canaries at `addresses`, but not over the old pointee.
    fn add_canaries(&mut self, addresses: Range<u64>) -> Result<()> {
        if self.is_borrowed {
            return Ok(());
        }
        let kept = (self.pointee).map_or(0..0, |it| {
            it.address..it.address + it.bytes.unwrap_or(0) as u64
        });
        let before = addresses.start..addresses.end.min(kept.start);
        let after = addresses.start.max(kept.end)..addresses.end;
        for canary in [before, after].into_iter().filter(|it| !it.is_empty()) {
            self.write_canary(&canary)?;
            self.canaries.push(canary);
        }
        Ok(())
    }

    fn write_canary(&self, canary: &Range<u64>) -> Result<()> {
        let bytes = vec![CANARY; (canary.end - canary.start) as usize];
        self.transfers().write(canary.start, &bytes)
    }

    fn spread_canaries(&mut self) -> Result<()> {
        let cut = |all: Range<u64>| {
            let starts = all.clone().step_by(CANARY_BYTES);
            starts.map(move |start| start..all.end.min(start + CANARY_BYTES as u64))
        };
        let pieces = self.memory.addresses().into_iter().flat_map(cut);
        let step = pieces.clone().count().div_ceil(CANARIES).max(1);
        pieces
            .step_by(step)
            .try_for_each(|it| self.add_canaries(it))
    }

    /// Makes the old pointee a copy of `present` if that fits, and else a canary.
    fn follow(&mut self, present: Pointee) -> Result<()> {
        self.original = None;
        let Some((old, room)) = self.pointee.and_then(|it| Some((it.address, it.bytes?))) else {
            return Ok(());
        };
        let Some(bytes) = present.bytes.filter(|it| *it <= room.min(MAX_COPY_BYTES)) else {
            self.pointee = Some(Pointee {
                address: old,
                bytes: None,
            });
            return self.add_canaries(old..old + room.min(CANARY_BYTES) as u64);
        };
        let copy = self.read(present.address, bytes)?;
        self.transfers().write(old, &copy)?;
        self.original = Some((present.address, copy));
        Ok(())
    }

    fn merge(&mut self) -> Result<()> {
        let (Some(old), Some((present, known))) = (self.pointee, &mut self.original) else {
            return Ok(());
        };
        let transfers = self.memory.first().engine().transfers();
        merge(
            transfers,
            known,
            [old.address, *present].into_iter(),
            ADVICE,
        )
    }

    /// Fails if a kernel has changed the copy. Kernels that were given the original have not seen that.
    fn check_copy(&self) -> Result<()> {
        match (self.pointee, &self.original) {
            (Some(old), Some((_, known))) if self.read(old.address, known.len())? != *known => {
                Err(nestra_backend::error!(
                    InvalidData,
                    "a kernel has written through a pointer from before an update that moved this value, \
                     although the handle has given a new pointer since. {ADVICE}"
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_canaries(&self) -> Result<()> {
        let mut is_intact = true;
        for canary in &self.canaries {
            let bytes = self.read(canary.start, (canary.end - canary.start) as usize)?;
            if bytes != vec![CANARY; bytes.len()] {
                is_intact = false;
                self.write_canary(canary)?;
            }
        }
        match is_intact {
            true => Ok(()),
            false => Err(nestra_backend::error!(
                InvalidData,
                "a kernel has written to the memory that this value had before an update moved it. {ADVICE}"
            )),
        }
    }
}

/// The pointers that the program has been given to one value.
#[derive(Default)]
pub struct GivenPointers {
    /// Whether it has been given an address in the pointee since the value last moved.
    pub has_pointee: bool,
    /// Whether it has been given some other address in the value since then.
    pub has_inner: bool,
    formers: Vec<Former>,
}

impl GivenPointers {
    pub fn note(&mut self, given: Given) {
        self.has_pointee |= given == Given::Pointee;
        self.has_inner |= given == Given::Inner;
    }

    pub fn has_old_memory(&self) -> bool {
        !self.formers.is_empty()
    }

    pub fn has_canaries(&self) -> bool {
        self.formers.iter().any(|it| !it.canaries.is_empty())
    }

    /// The size of the old memory that is kept.
    pub fn bytes(&self) -> usize {
        let all = self.formers.iter().flat_map(|it| it.memory.addresses());
        all.map(|it| (it.end - it.start) as usize).sum()
    }

    /// Notes that an update has moved the value out of `memory`, where it had the pointee `old`. If
    /// the memory `is_borrowed`, other values have arrays in it. [`updated`](Self::updated) follows.
    pub fn moved(
        &mut self,
        memory: Arc<dyn OldMemory>,
        old: Pointee,
        is_borrowed: bool,
    ) -> Result<()> {
        self.release_unused();
        let has_pointee = std::mem::take(&mut self.has_pointee);
        let has_inner = std::mem::take(&mut self.has_inner);
        if !(has_pointee || has_inner) || memory.first().was_freed() {
            return Ok(());
        }
        memory.vacate()?;
        let mut former = Former {
            memory,
            pointee: has_pointee.then_some(old),
            original: None,
            canaries: Vec::new(),
            is_borrowed,
        };
        if has_inner || old.bytes.is_none() {
            former.spread_canaries()?;
        }
        self.formers.push(former);
        Ok(())
    }

    /// Notes that an update has ended, after which the value has the pointee `present`.
    pub fn updated(&mut self, present: Pointee) -> Result<()> {
        self.release_unused();
        (self.formers.iter_mut()).try_for_each(|it| it.follow(present))
    }

    /// Makes the pointee and its copy agree. No kernel may be running.
    pub fn merge(&mut self) -> Result<()> {
        self.formers.iter_mut().try_for_each(Former::merge)
    }

    /// Like [`merge`](Self::merge), but also fails if a kernel has written through a pointer that it
    /// must not use, and frees the memory that the program needs no more.
    pub fn reconcile(&mut self) -> Result<()> {
        self.formers.retain(|it| !it.memory.first().was_freed());
        let merged = match self.has_pointee {
            true => self.formers.iter().try_for_each(Former::check_copy),
            false => self.merge(),
        };
        let checked = self.formers.iter().try_for_each(Former::check_canaries);
        self.release_unused();
        merged.and(checked)
    }

    fn release_unused(&mut self) {
        let (has_pointee, has_inner) = (self.has_pointee, self.has_inner);
        self.formers.retain(|it| {
            let is_replaced = has_pointee || (has_inner && it.pointee.is_none());
            !is_replaced && !it.memory.first().was_freed()
        });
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
