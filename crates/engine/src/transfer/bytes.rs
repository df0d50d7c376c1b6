//! Copies plain bytes to and from the device, on as many threads as they are worth.
//!
//! Invariant: an [`Incoming`] exists only inside [`Transfers::read`], which borrows its bytes
//! mutably.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

use nestra_backend::error::Result;

use super::Transfers;
use super::download::download_planned;
use super::upload::send;
use crate::plan::Plan;
use crate::walk::{Element, Measure, Pack, Run, Sink, Source, Unpack};

impl Transfers {
    /// Copies `bytes` to the device, and waits until they are there.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let plan = Plan::bare(BYTE, bytes.len());
        send(self, address, &plan, &[Outgoing(bytes)], None)
    }

    /// Fills `bytes` from the device. It does not wait for launches.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let plan = Plan::bare(BYTE, bytes.len());
        // SAFETY: the handle is fresh, and `bytes` stay borrowed until the transfer has ended.
        unsafe { download_planned(self, address, &plan, Incoming(bytes)) }.map(drop)
    }

    /// Reads `count` numbers from the device.
    pub fn read_vec<T: bytemuck::Pod>(&self, address: u64, count: usize) -> Result<Vec<T>> {
        let mut numbers = bytemuck::zeroed_vec(count);
        self.read(address, bytemuck::cast_slice_mut(&mut numbers))?;
        Ok(numbers)
    }
}

const BYTE: Element = Element::leaf(1, 1);

#[derive(Clone)]
struct Outgoing<'a>(&'a [u8]);

impl Run for Outgoing<'_> {
    fn element(&self) -> Element {
        BYTE
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

impl Source for Outgoing<'_> {
    fn measure(&self, range: Range<usize>, _: &mut Measure<Self>) -> usize {
        range.end
    }

    fn pack(&self, range: Range<usize>, out: &mut [u8], _: &mut Pack<'_, Self>) {
        out.copy_from_slice(&self.0[range]);
    }
}

#[derive(Clone)]
struct Incoming(*mut [u8]);

// SAFETY: the pointer leads to plain bytes, each of which only one thread writes.
unsafe impl Send for Incoming {}
// SAFETY: as for `Send`.
unsafe impl Sync for Incoming {}

impl Run for Incoming {
    fn element(&self) -> Element {
        BYTE
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

impl Sink for Incoming {
    unsafe fn unpack<'a>(&self, range: Range<usize>, bytes: &'a [u8], _: &mut Unpack<'a, Self>) {
        let start = self.0.cast::<u8>().wrapping_add(range.start);
        // SAFETY: `read` has borrowed the bytes, and the caller has `range` to itself.
        unsafe { slice::from_raw_parts_mut(start, range.len()) }.copy_from_slice(bytes);
    }
}
