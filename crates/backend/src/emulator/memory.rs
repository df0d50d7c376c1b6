//! The emulator's device memory: a sparse file that the runner maps at [`BASE`].
//!
//! Allocations come from its lower part. The upper part is for a reservation, and what is mapped
//! there counts against the same capacity.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

use super::marks::Marks;
use crate::error;
use crate::error::Result;
use crate::lock;
use crate::{ALLOCATION_ALIGN, GRANULE};

/// The first device address. Linux puts neither programs nor their mappings near it.
pub(super) const BASE: u64 = 0x2000_0000_0000;

/// Freed allocations of this size or more give their pages back to the system.
const RETURN_BYTES: usize = 1 << 20;

pub(super) struct Memory {
    file: File,
    map: MmapRaw,
    marks: Marks,
    capacity: usize,
    ledger: Mutex<Ledger>,
}

/// Offsets and lengths. No two free ranges touch.
struct Ledger {
    free: BTreeMap<usize, usize>,
    taken: BTreeMap<usize, usize>,
    /// The capacity that is neither taken nor mapped in the upper part.
    spare: usize,
}

/// `NESTRA_EMULATOR_MIB`, or half of the machine's memory.
fn capacity() -> Result<usize> {
    let Some(text) = std::env::var_os("NESTRA_EMULATOR_MIB").filter(|text| !text.is_empty()) else {
        let system = rustix::system::sysinfo();
        return Ok((system.totalram as usize * system.mem_unit as usize) >> 21 << 20);
    };
    match text.to_string_lossy().parse::<usize>() {
        Ok(mebibytes @ 1..=0x10_0000) => Ok(mebibytes << 20),
        _ => Err(error!(
            InvalidArgument,
            "NESTRA_EMULATOR_MIB is {text:?}; it must be a number from 1 to 1048576"
        )),
    }
}

impl Memory {
    pub fn new() -> Result<Self> {
        let capacity = capacity()?;
        let len = 2 * capacity + capacity / 64 + 8 * GRANULE;
        let create = || -> std::io::Result<Self> {
            let file = File::from(memfd_create("nestra-device", MemfdFlags::CLOEXEC)?);
            file.set_len(len as u64)?;
            let (free, taken) = ([(0, capacity)].into(), BTreeMap::new());
            let spare = capacity;
            Ok(Self {
                map: MmapRaw::map_raw(&file)?,
                file,
                marks: Marks::new(len)?,
                capacity,
                ledger: Mutex::new(Ledger { free, taken, spare }),
            })
        };
        create().map_err(|cause| {
            error!(
                Backend,
                "cannot map {len} bytes for the emulator (NESTRA_EMULATOR_MIB sets less): {cause}"
            )
        })
    }

    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The offsets that allocations never have.
    pub fn upper(&self) -> Range<usize> {
        self.capacity.next_multiple_of(GRANULE)..self.len()
    }

    /// Lets kernels use these offsets of the upper part. False if the capacity is used up.
    pub fn lend(&self, piece: Range<usize>) -> bool {
        let mut ledger = lock(&self.ledger);
        let lent =
            piece.len() <= ledger.spare && self.marks.allocate(piece.start, piece.len()).is_ok();
        ledger.spare -= if lent { piece.len() } else { 0 };
        lent
    }

    /// Undoes [`Memory::lend`].
    pub fn take_back(&self, piece: Range<usize>) {
        self.marks.free(piece.start, piece.len());
        self.return_pages(piece.start, piece.len());
        lock(&self.ledger).spare += piece.len();
    }

    fn return_pages(&self, start: usize, len: usize) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If this fails, the pages are merely kept for their next use.
        let _ = fallocate(&self.file, hole, start as u64, len as u64);
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn marks(&self) -> BorrowedFd<'_> {
        self.marks.file()
    }

    /// A gap follows each allocation, so that a kernel that runs off its end is caught.
    /// One that is `lasting` goes at the end, where it does not split what others leave free.
    pub fn allocate(&self, wanted: usize, lasting: bool) -> Option<u64> {
        let bytes = wanted.checked_add(ALLOCATION_ALIGN)?;
        let bytes = bytes.checked_next_multiple_of(ALLOCATION_ALIGN)?;
        let mut ledger = lock(&self.ledger);
        let mut fitting = ledger.free.iter().filter(|(_, len)| **len >= bytes);
        let (&first, &len) = if lasting {
            fitting.next_back()
        } else {
            fitting.next()
        }?;
        let (start, rest) = match lasting {
            true => (first + len - bytes, first),
            false => (first, first + bytes),
        };
        let spare = ledger.spare.checked_sub(bytes)?;
        self.marks.allocate(start, wanted).ok()?;
        ledger.spare = spare;
        ledger.free.remove(&first);
        if len > bytes {
            ledger.free.insert(rest, len - bytes);
        }
        ledger.taken.insert(start, bytes);
        Some(BASE + start as u64)
    }

    pub fn free(&self, address: u64) {
        let mut start = (address - BASE) as usize;
        let mut ledger = lock(&self.ledger);
        let mut len = ledger.taken.remove(&start).expect("each is freed once");
        self.marks.free(start, len - ALLOCATION_ALIGN);
        if len >= RETURN_BYTES {
            self.return_pages(start, len);
        }
        ledger.spare += len;
        len += ledger.free.remove(&(start + len)).unwrap_or(0);
        if let Some((&before, &more)) = ledger.free.range(..start).next_back()
            && before + more == start
        {
            (start, len) = (before, more + len);
        }
        ledger.free.insert(start, len);
    }

    pub fn free_bytes(&self) -> usize {
        lock(&self.ledger).spare
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let target = self.locate(address, bytes.len())?;
        // SAFETY: `locate` checked the range, and Rust refers to none of these bytes.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let source = self.locate(address, bytes.len())?;
        // SAFETY: as in `write`. The file's bytes are always initialised.
        unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn locate(&self, address: u64, len: usize) -> Result<*mut u8> {
        let start = address.wrapping_sub(BASE) as usize;
        if start.saturating_add(len) > self.len() {
            return Err(error!(
                InvalidArgument,
                "{len} bytes at {address:#x} are not in the emulator's memory"
            ));
        }
        Ok(self.map.as_mut_ptr().wrapping_add(start))
    }
}
