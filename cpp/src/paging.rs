//! A host mirror that fetches a page only when it is read, even if a `describe` reads it.
//!
//! Nobody knows beforehand which arrays a `describe` looks into. So the pages start without access
//! rights. The library fetches those that it reads itself. Any other read is a memory fault, which
//! [`serve_fault`] answers by fetching the page, after which the read is made again.
//!
//! Invariants:
//!
//! 1. A page is filled in a mapping of its own, which is then moved into place. So no thread sees
//!    half a page.
//! 2. That happens only under the lock, and only to a page that is not present. Nothing refers to
//!    such a page.
//! 3. A present page stays readable and writable until the mirror is dropped.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::{io, ptr, thread};

use memmap2::{MmapMut, MmapOptions};
use nestra_backend::error::{self, Error, Result};
use nestra_backend::lock;
use nestra_backend::process::PerProcess;
use nestra_engine::mirror::{ByteSet, HostMirror};

use crate::shape::WORD;

/// Each fetch makes a mapping, and a process may have only some 65,000 of those. So the least that
/// is fetched grows eightfold after this many, up to the size of the pieces in which the heap is
/// mapped.
const FETCHES_PER_SIZE: usize = 4096;
const MAX_LEAST_BYTES: usize = 2 << 20;

/// A fault costs more than a fetch, so it brings at least this much.
const FAULT_BYTES: usize = 16 << 10;

/// The most bytes that are copied from the device at once.
const COPY_BYTES: usize = 1 << 20;

/// The mirrors that are in use.
static ALL: PerProcess<Mutex<Vec<Weak<PagedMirror>>>> = PerProcess::new();

pub struct PagedMirror {
    /// It turns device addresses into offsets, and keeps no bytes.
    pub map: Arc<HostMirror>,
    /// The host address of the offset 0, and the size of the mapping there.
    start: usize,
    bytes: usize,
    page_bytes: usize,
    /// The numbers of the pages that have been fetched.
    present: ByteSet,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    fetches: usize,
    buffer: Vec<u8>,
    /// The end of each table of rows, and the size of its entries, by its start.
    tables: BTreeMap<usize, (usize, usize)>,
    failure: Option<Error>,
}

fn no_memory(bytes: usize, cause: io::Error) -> Error {
    let message = format!("{bytes} bytes of host addresses are needed: {cause}");
    error::out_of_memory(bytes, message)
}

impl PagedMirror {
    pub fn new(map: HostMirror) -> Result<Arc<Self>> {
        // SAFETY: this only asks for a number.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = (map.bytes() + 1).next_multiple_of(page_bytes);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the system chooses addresses that nothing uses.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(no_memory(bytes, io::Error::last_os_error()));
        }
        let mirror = Arc::new(Self {
            present: map.byte_set(),
            map: Arc::new(map),
            start: start.expose_provenance(),
            bytes,
            page_bytes,
            state: Mutex::default(),
        });
        let mut all = lock(ALL.get());
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&mirror));
        Ok(mirror)
    }

    /// The host address of the byte at `offset`.
    pub fn at(&self, offset: usize) -> usize {
        self.start + offset
    }

    /// The offset of the byte at a `host` address.
    pub fn offset_of(&self, host: usize) -> usize {
        host.wrapping_sub(self.start)
    }

    /// The host address for a device `address`, if that is valid.
    pub fn host(&self, address: u64) -> Option<usize> {
        let rest = self.map.rest(self.map.forward(address));
        rest.map(|rest| self.at(rest.start))
    }

    /// The device address for a `host` address, if that is in the mirror.
    pub fn device(&self, host: usize) -> Option<u64> {
        let offset = Some(self.offset_of(host)).filter(|it| *it < self.bytes)?;
        (self.map).device_address(self.map.pointer(0..0).addr() + offset)
    }

    /// Fails if a fetch has failed. What was concluded from the mirror is then void.
    pub fn check(&self) -> Result<()> {
        (lock(&self.state).failure.clone()).map_or_else(|| self.map.check(), Err)
    }

    /// Makes the bytes at `offsets` readable and writable. Returns false if the host has no memory
    /// for them.
    #[inline]
    pub fn fetch(&self, offsets: Range<usize>) -> bool {
        self.pages(&offsets).all(|it| self.present.contains(it)) || self.fill(offsets, 0)
    }

    fn pages(&self, offsets: &Range<usize>) -> Range<usize> {
        let shift = self.page_bytes.trailing_zeros();
        offsets.start >> shift..(offsets.end + self.page_bytes - 1) >> shift
    }

    /// Fetches the missing pages among `offsets`, and those around them up to a multiple of `least`
    /// bytes.
    #[cold]
    fn fill(&self, offsets: Range<usize>, least: usize) -> bool {
        let state = &mut *lock(&self.state);
        let grown = self.page_bytes << (3 * (state.fetches / FETCHES_PER_SIZE).min(3));
        let least = least.max(grown.min(MAX_LEAST_BYTES));
        let end = self.bytes.min(offsets.end.next_multiple_of(least));
        let mut pages = self.pages(&(offsets.start / least * least..end));
        let (last, size) = (pages.end, self.page_bytes);
        while let Some(first) = pages.find(|&it| !self.present.contains(it)) {
            let end = pages.find(|&it| self.present.contains(it)).unwrap_or(last);
            if let Err(cause) = self.fill_missing(state, first * size..end * size) {
                state.failure = Some(no_memory((end - first) * size, cause));
                return false;
            }
            self.present.insert(first..end);
            state.fetches += 1;
        }
        true
    }

    fn fill_missing(&self, state: &mut State, offsets: Range<usize>) -> io::Result<()> {
        let options = MmapOptions::new()
            .len(offsets.len())
            .no_reserve_swap()
            .clone();
        let mut fresh: MmapMut = options.map_anon()?;
        for (start, part) in (offsets.clone().step_by(COPY_BYTES)).zip(fresh.chunks_mut(COPY_BYTES))
        {
            state.buffer.clear();
            state.buffer.resize(part.len(), 0);
            self.map.fetch(start, &mut state.buffer);
            // A page of zeros takes no memory unless it is written. A short file can stand for many
            // of those.
            let pages = state.buffer.chunks(self.page_bytes);
            for (from, to) in pages.zip(part.chunks_mut(self.page_bytes)) {
                if from.iter().fold(0, |any, byte| any | byte) != 0 {
                    to.copy_from_slice(from);
                }
            }
        }
        let tables = state.tables.range(..offsets.end).rev();
        for (&start, &(end, width)) in tables.take_while(|it| it.1.0 > offsets.start) {
            self.swizzle(&mut fresh, offsets.start, start..end, width);
        }
        let (from, bytes) = (fresh.as_mut_ptr().cast(), offsets.len());
        let to = ptr::with_exposed_provenance_mut::<libc::c_void>(self.at(offsets.start));
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: `fresh` is a whole mapping of that size, and is forgotten once it has moved. The
        // target lies in the mirror's own mapping, and by (2) nothing refers to it.
        match unsafe { libc::mremap(from, bytes, bytes, flags, to) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => {
                std::mem::forget(fresh);
                Ok(())
            }
        }
    }

    /// Has the pointers of the table at `offsets` lead into the mirror whenever they are read. Each
    /// entry of the table has `width` bytes.
    ///
    /// # Safety
    /// No other thread uses the mirror, and no reference covers the table.
    pub unsafe fn add_table(&self, offsets: Range<usize>, width: usize) {
        let mut state = lock(&self.state);
        let known = state.tables.entry(offsets.start).or_default();
        *known = (offsets.end, width).max(*known);
        for page in self.pages(&offsets).filter(|&it| self.present.contains(it)) {
            let first = page * self.page_bytes;
            let own = first.max(offsets.start)..offsets.end.min(first + self.page_bytes);
            let start = ptr::with_exposed_provenance_mut(self.at(own.start));
            // SAFETY: the bytes are in a present page, so they are writable by (3), and the caller
            // has them to itself.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start, own.len()) };
            self.swizzle(bytes, own.start, offsets.clone(), width);
        }
    }

    /// Swizzles the words of the `table` among `bytes`, which start at the offset `first`.
    fn swizzle(&self, bytes: &mut [u8], first: usize, table: Range<usize>, width: usize) {
        for offset in (first.max(table.start)..table.end.min(first + bytes.len())).step_by(WORD) {
            let word = &mut bytes[offset - first..][..WORD];
            let address: u64 = bytemuck::pod_read_unaligned(word);
            // The end of a vector belongs to the bytes before it, even if another allocation starts
            // there.
            let is_end = !(offset - table.start).is_multiple_of(width);
            let as_end = is_end.then(|| Some(self.host(address.checked_sub(1)?)? + 1));
            if let Some(host) = as_end.flatten().or_else(|| self.host(address)) {
                word.copy_from_slice(&host.to_ne_bytes());
            }
        }
    }
}

impl Drop for PagedMirror {
    fn drop(&mut self) {
        // SAFETY: the mapping is the mirror's own, and the walks that used it have ended.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.start), self.bytes) };
    }
}

/// Lets the calling thread take memory faults for as long as this lives. A thread that has blocked
/// all signals would be killed by one.
pub struct FaultsAllowed(libc::sigset_t);

impl FaultsAllowed {
    pub fn new() -> Self {
        // SAFETY: zeros are a valid set of signals, and each call gets valid sets.
        unsafe {
            let [mut fault, mut earlier] = std::mem::zeroed();
            libc::sigaddset(&mut fault, libc::SIGSEGV);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &fault, &mut earlier);
            Self(earlier)
        }
    }
}

impl Drop for FaultsAllowed {
    fn drop(&mut self) {
        // SAFETY: the set is the one that the thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }
}

/// Fetches the page of a `host` address at which the calling thread has had a memory fault. Returns
/// false unless the address is that of valid device memory in a mirror.
///
/// Such a fault comes from a `describe`, so the thread holds no lock of the library or of the
/// allocator. The work is left to another thread because a signal handler may have a small stack.
pub fn serve_fault(host: usize) -> bool {
    let has_it = |it: &Arc<PagedMirror>| it.offset_of(host) < it.bytes;
    let all = lock(ALL.get());
    let Some(mirror) = all.iter().filter_map(Weak::upgrade).find(has_it) else {
        return false;
    };
    drop(all);
    let serve = || {
        let rest = mirror.device(host).and_then(|it| mirror.map.rest(it));
        rest.is_some_and(|it| !it.is_empty() && mirror.fill(it.start..it.start + 1, FAULT_BYTES))
    };
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, serve);
        helper.is_ok_and(|it| it.join().unwrap_or(false))
    })
}
