//! Writes a lane past the cache.
//!
//! The bus reads a line from memory about twice as fast as from the cache of the core that wrote
//! it. And a line that is written whole need not be fetched first.

use std::marker::PhantomData;
use std::mem::take;
use std::slice;

const LINE_BYTES: usize = 64;

/// Has a stretch of a lane written in a small room, and passes that on from time to time. The room
/// then stays in the first cache, and a core reads its next values while the lines leave.
///
/// Invariant: the room holds at least as many bytes as `lane`, and its first ones stand for them.
pub(super) struct NonTemporalWriter<'a> {
    room: *mut u8,
    /// What has not been passed on yet.
    lane: &'a mut [u8],
    borrowed: PhantomData<&'a mut [u8]>,
}

impl<'a> NonTemporalWriter<'a> {
    /// Also gives the bytes that stand for `lane`, to be written from the start.
    pub fn new(room: &'a mut [u8], lane: &'a mut [u8]) -> (Self, &'a mut [u8]) {
        let (room, borrowed) = (room[..lane.len()].as_mut_ptr(), PhantomData);
        // SAFETY: these are the bytes that were just borrowed.
        let free = unsafe { slice::from_raw_parts_mut(room, lane.len()) };
        let nontemporal = Self {
            room,
            lane,
            borrowed,
        };
        (nontemporal, free)
    }

    /// Passes on the whole lines before the last `free` bytes, and gives those at a new place.
    ///
    /// # Safety
    /// No bytes that it gave earlier are used again.
    #[inline]
    pub unsafe fn pass_on(&mut self, free: usize) -> &'a mut [u8] {
        // SAFETY: by the invariant, and the caller has given them back.
        let room = unsafe { slice::from_raw_parts_mut(self.room, self.lane.len()) };
        let written = room.len() - free;
        let kept = ((self.lane.as_ptr().addr() + written) % LINE_BYTES).min(written);
        let passed;
        (passed, self.lane) = take(&mut self.lane).split_at_mut(written - kept);
        // SAFETY: `passed` is not used again, and dropping the relay ends its borrow with a fence.
        unsafe { store_nontemporal(passed, &room[..written - kept]) };
        room.copy_within(written - kept..written, 0);
        &mut room[kept..kept + free]
    }

    /// Passes on all that is left.
    ///
    /// # Safety
    /// As for [`pass_on`](Self::pass_on).
    pub unsafe fn finish(self) {
        // SAFETY: as in `pass_on`.
        unsafe { store_nontemporal(self.lane, slice::from_raw_parts(self.room, self.lane.len())) };
    }
}

impl Drop for NonTemporalWriter<'_> {
    fn drop(&mut self) {
        fence();
    }
}

/// `to.copy_from_slice(from)`, past the cache.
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

    /// Only whole lines go out in one piece.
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
    // SAFETY: every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::walk::memory::copy;

    /// Writes `from` to `to` through a relay, which passes on after each `PIECE`.
    fn relayed<const PIECE: usize>(to: &mut [u8], from: &[u8]) {
        let mut room = vec![0; to.len()];
        let (mut nontemporal, mut free) = NonTemporalWriter::new(&mut room, to);
        for piece in from.chunks(PIECE) {
            free[..piece.len()].copy_from_slice(piece);
            // SAFETY: `free` is replaced.
            free = unsafe { nontemporal.pass_on(free.len() - piece.len()) };
        }
        // SAFETY: `free` is not used again.
        unsafe { nontemporal.finish() };
    }

    #[test]
    fn every_copy_writes_exactly_its_bytes_at_any_length_and_alignment() {
        let from: Vec<u8> = (1..=255).collect();
        for copier in [copy, copy_nontemporal, relayed::<5>, relayed::<150>] {
            for (start, len) in (0..64).flat_map(|start| (0..200).map(move |len| (start, len))) {
                let (mut to, mut expected) = ([0; 300], [0; 300]);
                copier(&mut to[start..][..len], &from[3..][..len]);
                expected[start..][..len].copy_from_slice(&from[3..][..len]);
                assert_eq!(to, expected);
            }
        }
    }
}
