//! Writes a staging buffer with non-temporal stores, which bypass the cache.
//!
//! The GPU reads a line from main memory about twice as fast as from the cache of the core that
//! wrote it. A line that is written whole also need not be fetched first.
//!
//! Invariant: a thread runs a store fence after its non-temporal stores, before anything else uses
//! those bytes.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::take;
use std::slice;

const LINE_BYTES: usize = 64;

/// Lets the caller write a range of a staging buffer by way of a scratch buffer, which is flushed
/// from time to time. The start of the scratch buffer then stays in L1, and the core reads its next
/// values while the flushed lines drain.
///
/// Invariant: `scratch` has at least as many bytes as `staging`, and its first bytes are the future
/// contents of `staging`.
pub(super) struct NonTemporalWriter<'a> {
    scratch: *mut u8,
    /// The part of the destination that has not been flushed yet.
    staging: &'a mut [u8],
    borrowed: PhantomData<&'a mut [u8]>,
}

impl<'a> NonTemporalWriter<'a> {
    /// Returns the writer, and the bytes that the caller must fill from the start in place of
    /// `staging`.
    pub fn new(scratch: &'a mut [u8], staging: &'a mut [u8]) -> (Self, &'a mut [u8]) {
        let (scratch, borrowed) = (scratch[..staging.len()].as_mut_ptr(), PhantomData);
        // SAFETY: these are the bytes that were just borrowed.
        let free = unsafe { slice::from_raw_parts_mut(scratch, staging.len()) };
        let writer = Self {
            scratch,
            staging,
            borrowed,
        };
        (writer, free)
    }

    /// Flushes the whole cache lines before the last `free` bytes, and returns those free bytes at
    /// their new place.
    ///
    /// # Safety
    /// The caller does not use any bytes that this writer returned earlier.
    #[inline]
    pub unsafe fn flush(&mut self, free: usize) -> &'a mut [u8] {
        // SAFETY: `scratch` has that many bytes by the invariant, and the caller has stopped using
        // them.
        let scratch = unsafe { slice::from_raw_parts_mut(self.scratch, self.staging.len()) };
        let written = scratch.len() - free;
        let kept = ((self.staging.as_ptr().addr() + written) % LINE_BYTES).min(written);
        let flushed;
        (flushed, self.staging) = take(&mut self.staging).split_at_mut(written - kept);
        // SAFETY: `flushed` is not used again, and the writer's destructor runs the fence before
        // the borrow ends.
        unsafe { store_nontemporal(flushed, &scratch[..written - kept]) };
        scratch.copy_within(written - kept..written, 0);
        &mut scratch[kept..kept + free]
    }

    /// Flushes all remaining bytes.
    ///
    /// # Safety
    /// As for [`flush`](Self::flush).
    pub unsafe fn finish(self) {
        // SAFETY: as in `flush`.
        unsafe {
            store_nontemporal(
                self.staging,
                slice::from_raw_parts(self.scratch, self.staging.len()),
            )
        };
    }
}

impl Drop for NonTemporalWriter<'_> {
    fn drop(&mut self) {
        fence();
    }
}

/// `to.copy_from_slice(from)`, with non-temporal stores.
pub(crate) fn copy_nontemporal(to: &mut [u8], from: &[u8]) {
    // SAFETY: the fence follows at once.
    unsafe { store_nontemporal(to, from) };
    fence();
}

/// # Safety
/// The thread calls [`fence`] before `to` is used again.
#[cfg(target_arch = "x86_64")]
#[inline]
unsafe fn store_nontemporal(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};

    /// Only a whole cache line leaves the core's write-combining buffer in one piece.
    #[repr(align(64))]
    struct Line([__m128i; 4]);

    // SAFETY: any bytes are a `Line`.
    let (lead, lines, rest) = unsafe { to.align_to_mut::<Line>() };
    let (first, from) = from.split_at(lead.len());
    let (middle, last) = from.split_at(size_of_val(lines));
    if !lead.is_empty() || !last.is_empty() {
        lead.copy_from_slice(first);
        rest.copy_from_slice(last);
    }
    for (line, from) in lines.iter_mut().zip(middle.chunks_exact(LINE_BYTES)) {
        for (to, from) in line.0.iter_mut().zip(from.chunks_exact(16)) {
            // SAFETY: both are 16 bytes, `to` is aligned, and the caller sees to the fence.
            unsafe { _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast())) };
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn store_nontemporal(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::walk::memory::copy;

    /// Writes `from` to `to` through a writer, which is flushed after each `PIECE` bytes.
    fn through_writer<const PIECE: usize>(to: &mut [u8], from: &[u8]) {
        let mut scratch = vec![0; to.len()];
        let (mut writer, mut free) = NonTemporalWriter::new(&mut scratch, to);
        for piece in from.chunks(PIECE) {
            free[..piece.len()].copy_from_slice(piece);
            // SAFETY: `free` is replaced.
            free = unsafe { writer.flush(free.len() - piece.len()) };
        }
        // SAFETY: `free` is not used again.
        unsafe { writer.finish() };
    }

    #[test]
    fn every_copy_writes_exactly_its_bytes_at_any_length_and_alignment() {
        let from: Vec<u8> = (1..=255).collect();
        for copier in [
            copy,
            copy_nontemporal,
            through_writer::<5>,
            through_writer::<150>,
        ] {
            for (start, len) in (0..64).flat_map(|start| (0..200).map(move |len| (start, len))) {
                let (mut to, mut expected) = ([0; 300], [0; 300]);
                copier(&mut to[start..][..len], &from[3..][..len]);
                expected[start..][..len].copy_from_slice(&from[3..][..len]);
                assert_eq!(to, expected);
            }
        }
    }
}
