//! Runs that lie on the device column by column, as a struct of arrays does.
//!
//! Each value of such a run is cut into pieces of fixed widths. The first pieces of all values lie
//! side by side, then all second pieces, and so on. Any range of the run can be laid out by the
//! same rule, as if it were a whole run. A front end sees a chunk in that form, and a batch lies in
//! its staging buffer in that form. So the host values are read once, however many columns there
//! are.

use std::cell::Cell;
use std::ops::Range;

/// Returns, for each column, where the pieces of `values` lie among the bytes of `count` values.
pub(crate) fn pieces(
    widths: &[usize],
    count: usize,
    values: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    widths.iter().scan(0, move |start, width| {
        let piece = *start + values.start * width..*start + values.end * width;
        *start += count * width;
        Some(piece)
    })
}

/// Lends `body` the thread's scratch buffer for one chunk. The buffer's contents are unspecified.
pub(crate) fn with_scratch<R>(bytes: usize, body: impl FnOnce(&mut [u8]) -> R) -> R {
    /// A larger buffer is freed after use. Only the chunk of one huge value needs such a buffer.
    const KEPT_BYTES: usize = 2 << 20;
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    if scratch.len() < bytes {
        // Unlike `resize`, this touches no pages, and a chunk of zeros never does either.
        scratch = vec![0; bytes.max(bytes.next_power_of_two().min(KEPT_BYTES))];
    }
    let result = body(&mut scratch[..bytes]);
    if scratch.len() <= KEPT_BYTES {
        // This fails only in a thread that is exiting.
        let _ = SCRATCH.try_with(|kept| kept.set(scratch));
    }
    result
}

/// Copies `pieces` into `chunk`, one after the other.
pub(crate) fn gather<'a>(mut chunk: &mut [u8], pieces: impl Iterator<Item = &'a [u8]>) {
    for piece in pieces {
        let to;
        (to, chunk) = chunk.split_at_mut(piece.len());
        to.copy_from_slice(piece);
    }
}

/// The reverse of [`gather`]: copies consecutive parts of `chunk` into `pieces`, with `copy`.
pub(crate) fn scatter<'a>(
    mut chunk: &[u8],
    pieces: impl Iterator<Item = &'a mut [u8]>,
    copy: fn(&mut [u8], &[u8]),
) {
    for piece in pieces {
        let from;
        (from, chunk) = chunk.split_at(piece.len());
        copy(piece, from);
    }
}
