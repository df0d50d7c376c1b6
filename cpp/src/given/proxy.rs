//! The copy of a pointee in the place that it had before an update moved it.
//!
//! Kernels are given only addresses in the proxy, and the library walks only the original. So each
//! wait copies the proxy over the original, and the library's own writes go to both.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::Arc;

use nestra_backend::error::Result;
use nestra_engine::Stretch;
use nestra_engine::mirror::Forwarding;

use super::memory::{OldMemory, OtherUse};

/// What `get()` points to.
#[derive(Clone, Copy)]
pub struct Pointee {
    pub address: u64,
    /// Its size and its alignment, if it starts at the address.
    pub layout: Option<Layout>,
    /// Whether the value itself may lead there, by a pointer or by an array that touches it. No copy can
    /// stand for it then.
    pub is_shared: bool,
}

impl Pointee {
    /// Its size, or 0 if that is not known.
    pub(super) fn bytes(self) -> u64 {
        self.layout.map_or(0, |it| it.size() as u64)
    }

    pub fn contains(self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes()
    }
}

pub(super) struct Proxy {
    pub memory: Arc<dyn OldMemory>,
    /// The addresses that the copy may take. It starts at the first.
    pub room: Range<u64>,
    pub other_use: OtherUse,
    /// The addresses of the pointee. They are empty until the proxy [follows](Self::follow) one.
    pub original: Range<u64>,
}

impl Proxy {
    pub fn forwarding(&self) -> Forwarding {
        Forwarding {
            proxy: self.room.start,
            original: self.original.start,
            bytes: self.original.end - self.original.start,
        }
    }

    /// Becomes a copy of `pointee`, and tells whether it could.
    pub fn follow(&mut self, pointee: Pointee) -> Result<bool> {
        let Range { start, end } = self.room;
        let fits =
            |it: Layout| it.size() as u64 <= end - start && start.is_multiple_of(it.align() as u64);
        // A null pointer needs no copy, and a later update may give it a target again.
        if pointee.address != 0 && (pointee.is_shared || !pointee.layout.is_some_and(fits)) {
            return Ok(false);
        }
        self.original = pointee.address..pointee.address + pointee.bytes();
        self.copy(pointee.address, self.room.start).map(|()| true)
    }

    /// Overwrites the original with what kernels have made of the copy.
    pub fn copy_back(&self) -> Result<()> {
        self.copy(self.room.start, self.original.start)
    }

    fn copy(&self, from: u64, to: u64) -> Result<()> {
        let (engine, bytes) = (self.memory.first().engine(), self.forwarding().bytes);
        engine.copy_stretches(&[Stretch { from, to, bytes }])
    }

    /// Gives the copy its share of the `bytes` that are written to an `address` in the upload.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let start = address.max(self.original.start);
        let end = (address + bytes.len() as u64).min(self.original.end);
        if start >= end {
            return Ok(());
        }
        let share = &bytes[(start - address) as usize..(end - address) as usize];
        let transfers = self.memory.first().engine().transfers();
        transfers.write(self.forwarding().to_proxy(start), share)
    }
}
