//! Tells host addresses from device addresses and from numbers, by asking the operating system.
//!
//! CUDA reserves device addresses in the process without making them readable, and the emulator
//! does not map its addresses at all. So an address is the host's exactly if it can be read.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, ptr};

use crate::shape::WORD;

/// CUDA reserves addresses in aligned pieces of 2 MiB, so such a piece never holds memory of both
/// the host and the device.
const PIECE_SHIFT: u32 = 21;

/// How many readable pieces are remembered.
const CACHED_PIECES: usize = 2048;

/// Linux puts stacks, mappings and position-independent programs in this range. Below it lie
/// AddressSanitizer's terabytes of shadow memory, into which many pairs of integers would point.
const USUAL_ADDRESSES: std::ops::Range<usize> = 0x1001 << 32..1 << 48;

/// Where a program that is not position-independent starts.
const LOWEST_PROGRAM: usize = 0x40_0000;

/// How far below the program break the C heap is taken to reach. Linux maps nothing else there.
const HEAP_BYTES: usize = 1 << 40;

/// The process's memory during one call. Memory may be unmapped between calls, so nothing is kept
/// from one to the next.
pub struct AddressSpace {
    pub heap: HeapRange,
    /// The numbers of pieces that have proved readable, each at its number modulo the length.
    readable: Box<[AtomicU32; CACHED_PIECES]>,
}

/// Addresses that need no system call, since only the program and its C heap lie there.
#[derive(Clone, Copy)]
pub struct HeapRange {
    start: usize,
    bytes: usize,
}

impl HeapRange {
    fn now() -> Self {
        // SAFETY: with an increment of 0, `sbrk` only reports the program break.
        let program_break = unsafe { libc::sbrk(0) }.addr();
        let start = (program_break.saturating_sub(HEAP_BYTES)).max(LOWEST_PROGRAM);
        let bytes = program_break.saturating_sub(start);
        Self { start, bytes }
    }

    #[inline(always)]
    pub fn contains(self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.bytes
    }

    /// A number whose sign bit is set unless the range [contains](Self::contains) `address`.
    #[inline(always)]
    pub fn sign_if_outside(self, address: usize) -> usize {
        let offset = address.wrapping_sub(self.start);
        offset | !offset.wrapping_sub(self.bytes)
    }
}

impl AddressSpace {
    pub fn new() -> Self {
        Self {
            heap: HeapRange::now(),
            readable: bytemuck::zeroed_box(),
        }
    }

    /// False if a pointer that was given as a host array cannot be one. It costs at most one system
    /// call for each 2 MiB of host memory.
    #[inline(always)]
    pub fn may_be_host_array(&self, address: usize) -> bool {
        if self.heap.contains(address) {
            return true;
        }
        let piece = address >> PIECE_SHIFT;
        let cached = &self.readable[piece % CACHED_PIECES];
        // The 1 keeps piece 0 apart from an empty entry.
        cached.load(Relaxed) as usize == piece + 1 || Self::probe(address, piece, cached)
    }

    /// Asks the system whether `address` can be read, and if so remembers its `piece` in `cached`.
    #[cold]
    fn probe(address: usize, piece: usize, cached: &AtomicU32) -> bool {
        let readable = is_readable(address);
        if readable {
            cached.store((piece + 1) as u32, Relaxed);
        }
        readable
    }

    /// Whether a word that might be a number is in the range where the process has memory.
    #[inline(always)]
    pub fn is_plausible(&self, word: usize) -> bool {
        USUAL_ADDRESSES.contains(&word) || self.heap.contains(word)
    }

    /// Whether a word that might be a number points into the process's memory.
    #[inline]
    pub fn is_address(&self, word: usize) -> bool {
        self.is_plausible(word) && is_readable(word)
    }
}

/// Like [`AddressSpace::may_be_host_array`], for a single address. One that is near on the stack needs no
/// system call.
pub fn may_be_on_host(address: usize) -> bool {
    address >> PIECE_SHIFT == (&raw const address).addr() >> PIECE_SHIFT
        || HeapRange::now().contains(address)
        || is_readable(address)
}

/// Copies the bytes at `address`, which the program may have freed, and tells whether they were there.
pub fn read_if_mapped(address: usize, out: &mut [u8]) -> bool {
    let from = libc::iovec {
        iov_base: ptr::without_provenance_mut(address),
        iov_len: out.len(),
    };
    let to = libc::iovec {
        iov_base: out.as_mut_ptr().cast(),
        ..from
    };
    // SAFETY: Linux checks `from` before it reads there, and `to` is the bytes of `out`.
    unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == out.len() as isize }
}

/// Reads pointers as [`read_if_mapped`] does, with one system call for those that lie close together.
#[derive(Default)]
pub struct WordReader {
    start: usize,
    bytes: Vec<u8>,
}

impl WordReader {
    pub fn read(&mut self, address: usize) -> Option<usize> {
        // No page is smaller, so the read reaches no page that the word does not.
        const PAGE: usize = 4096;
        let kept = |this: &Self| {
            let rest = this.bytes.get(address.checked_sub(this.start)?..)?;
            rest.first_chunk().map(|word| usize::from_ne_bytes(*word))
        };
        kept(self).or_else(|| {
            let mut bytes = vec![0; (address + WORD).next_multiple_of(PAGE) - address];
            read_if_mapped(address, &mut bytes).then_some(())?;
            (self.start, self.bytes) = (address, bytes);
            kept(self)
        })
    }
}

/// Asks Linux to read the word around `address`, just as the program would. A futex call that wakes
/// and moves no waiters does nothing but compare that word.
fn is_readable(address: usize) -> bool {
    const COMPARE: libc::c_int = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    let (word, other, none) = (address & !3, 0u32, 0usize);
    // SAFETY: Linux checks `word` before it reads there, and `other` is a live futex word.
    let status = unsafe { libc::syscall(libc::SYS_futex, word, COMPARE, none, none, &other, 0) };
    status >= 0 || io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
