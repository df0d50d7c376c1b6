//! A cache of device memory in a few staging buffers, through which a walk reads or writes a value of any
//! size.
//!
//! Each buffer holds one aligned *window* of the memory. A walk mostly moves forward in a few places at
//! once. So when it enters the window behind one that is cached, the cache fetches the next one ahead of
//! need, or starts to write the earlier one back.
//!
//! Invariant: the pointer of each of `recent` leads to `len` bytes of a buffer of `all`. That buffer has no
//! copy in flight, and its lease is not used, until the entry has been replaced.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use nestra_backend::error::Result;
use nestra_backend::{Span, error};
use rustc_hash::FxHashSet;

use crate::transfer::{Lease, Transfers};

const SMALL_WINDOW_BYTES: u64 = 256 << 10;
const LARGE_WINDOW_BYTES: u64 = 1 << 20;

/// Two places in use, and for each one window that is being copied.
const LEAST_WINDOWS: usize = 4;
const MOST_WINDOWS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    /// The memory is new. Its bytes that are not written are unspecified.
    Write,
    /// The memory is new. Its bytes that are not written become zero.
    WriteOverZeros,
}

/// Device memory, of which a few windows at a time are in staging buffers.
pub struct Windows<'a> {
    transfers: &'a Transfers,
    /// The memory that may be used, sorted by address.
    regions: Vec<Range<u64>>,
    access: Access,
    pub(super) window_bytes: u64,
    capacity: usize,
    /// The one that has gone unused for longest comes first.
    all: Vec<Window<'a>>,
    /// The last two of `all` that were asked for.
    recent: [Recent; 2],
    /// The addresses of the windows that have been written.
    written: FxHashSet<u64>,
    /// How many windows have been put in the cache.
    pub(super) loads: usize,
}

struct Window<'a> {
    addresses: Range<u64>,
    staging: Lease<'a>,
    is_dirty: bool,
}

#[derive(Clone, Copy)]
struct Recent {
    address: u64,
    bytes: NonNull<u8>,
    len: usize,
}

const NOTHING: Recent = Recent {
    address: 0,
    bytes: NonNull::dangling(),
    len: 0,
};

impl Window<'_> {
    fn span(&self) -> [Span; 1] {
        let Range { start, end } = self.addresses;
        [Span {
            address: start,
            staging: 0..(end - start) as usize,
        }]
    }

    fn write_back(&mut self) -> Result<()> {
        match (std::mem::take(&mut self.is_dirty), self.span()) {
            (true, span) => self.staging.send(&span),
            (false, _) => Ok(()),
        }
    }
}

impl<'a> Windows<'a> {
    /// Windows for reading some `regions` that do not overlap, each of which lies in one allocation.
    pub fn for_reading(transfers: &'a Transfers, regions: Vec<Range<u64>>) -> Self {
        Self::new(transfers, regions, Access::Read)
    }

    pub(super) fn new(
        transfers: &'a Transfers,
        mut regions: Vec<Range<u64>>,
        access: Access,
    ) -> Self {
        regions.sort_unstable_by_key(|it| it.start);
        let bytes: u64 = regions.iter().map(|it| it.end - it.start).sum();
        let (room, large) = (
            transfers.staging.limit() as u64,
            MOST_WINDOWS as u64 * LARGE_WINDOW_BYTES,
        );
        let window_bytes = match bytes.min(room) >= large {
            true => LARGE_WINDOW_BYTES,
            false => SMALL_WINDOW_BYTES,
        };
        Self {
            transfers,
            regions,
            access,
            window_bytes,
            capacity: ((room / window_bytes) as usize).clamp(LEAST_WINDOWS, MOST_WINDOWS),
            all: Vec::new(),
            recent: [NOTHING; 2],
            written: FxHashSet::default(),
            loads: 0,
        }
    }

    /// The bytes from `address` to the end of its window. There is at least one, and no aligned number
    /// lies in two windows.
    #[inline(always)]
    pub fn at(&mut self, address: u64) -> Result<&mut [u8]> {
        let offset = |it: &Recent| address.wrapping_sub(it.address) as usize;
        let window = match &self.recent {
            [first, _] if offset(first) < first.len => *first,
            [_, second] if offset(second) < second.len => *second,
            _ => self.enter(address)?,
        };
        // SAFETY: `window` is one of `recent`, so by the invariant its bytes are valid and nothing else uses
        // them. The result borrows `self`, so the entry is not replaced meanwhile.
        let bytes = unsafe { NonNull::slice_from_raw_parts(window.bytes, window.len).as_mut() };
        Ok(&mut bytes[offset(&window)..])
    }

    fn addresses_around(&self, address: u64) -> Option<Range<u64>> {
        let after = self.regions.partition_point(|it| it.start <= address);
        let (region, start) = (
            self.regions[..after].last()?,
            address & !(self.window_bytes - 1),
        );
        (address < region.end)
            .then(|| region.start.max(start)..region.end.min(start + self.window_bytes))
    }

    fn position(&self, address: u64) -> Option<usize> {
        self.all
            .iter()
            .position(|it| it.addresses.contains(&address))
    }

    /// Makes the window of `address` the most recent one.
    #[cold]
    fn enter(&mut self, address: u64) -> Result<Recent> {
        let Some(addresses) = self.addresses_around(address) else {
            return Err(error!(
                InvalidData,
                "{address:#x} lies outside the value's device memory"
            ));
        };
        let [mut kept, _] = std::mem::replace(&mut self.recent, [NOTHING; 2]);
        if let Some(index) = self.position(kept.address) {
            self.all[index..].rotate_left(1);
        }
        let cached = self.position(address);
        match cached {
            Some(index) => self.all[index..].rotate_left(1),
            None => self.load(addresses.clone())?,
        }
        match (self.position(addresses.start.wrapping_sub(1)), self.access) {
            (None, _) => {}
            (Some(_), Access::Read) => {
                let next = self.addresses_around(addresses.end);
                let next = next.filter(|it| self.position(it.start).is_none());
                // `kept` is among the last two of `all`, so this does not take its buffer.
                next.map_or(Ok(()), |next| self.load(next))?;
            }
            (Some(_), _) if cached.is_some() => {}
            (Some(earlier), _) => {
                let earlier = &mut self.all[earlier];
                if earlier.addresses.start == kept.address {
                    kept = NOTHING;
                }
                earlier.write_back()?;
            }
        }
        let index = self.position(address).expect("the window has been loaded");
        let (window, len) = (
            &mut self.all[index],
            (addresses.end - addresses.start) as usize,
        );
        window.is_dirty = self.access != Access::Read;
        let entered = Recent {
            address: addresses.start,
            bytes: NonNull::from(&mut window.staging.buffer()?[..len]).cast(),
            len,
        };
        self.recent = [entered, kept];
        Ok(entered)
    }

    /// Adds a window at the end of `all`, in place of the first if the cache is full.
    fn load(&mut self, addresses: Range<u64>) -> Result<()> {
        let mut staging = if self.all.len() < self.capacity {
            self.transfers.staging.lend(self.window_bytes as usize)?
        } else {
            let mut oldest = self.all.remove(0);
            oldest.write_back()?;
            oldest.staging
        };
        let bytes = &mut staging.buffer()?[..(addresses.end - addresses.start) as usize];
        let is_new = self.access != Access::Read && self.written.insert(addresses.start);
        if is_new && self.access == Access::WriteOverZeros {
            bytes.fill(0);
        }
        let mut window = Window {
            addresses,
            staging,
            is_dirty: false,
        };
        if !is_new {
            let span = window.span();
            window.staging.fetch(&span)?;
        }
        self.all.push(window);
        self.loads += 1;
        Ok(())
    }

    /// Waits until all that has been written is on the device. The memory is in use up to `end`.
    pub(super) fn flush(mut self, end: u64) -> Result<()> {
        self.all.iter_mut().try_for_each(Window::write_back)?;
        self.all
            .drain(..)
            .try_for_each(|it| it.staging.give_back())?;
        let (backend, mut address) = (&self.transfers.backend, self.regions[0].start);
        let mut has_zeroed = false;
        while self.access == Access::WriteOverZeros
            && let Some(window) = self.addresses_around(address).filter(|it| it.start < end)
        {
            if !self.written.contains(&window.start) {
                backend.zero(window.start, (window.end - window.start) as usize)?;
                has_zeroed = true;
            }
            address = window.end;
        }
        match has_zeroed {
            true => backend.main_stream().wait(),
            false => Ok(()),
        }
    }
}

impl Drop for Windows<'_> {
    fn drop(&mut self) {
        for window in self.all.drain(..) {
            // Whatever was read has been waited for, and what is still dirty has been given up.
            let _ = window.staging.give_back();
        }
    }
}
