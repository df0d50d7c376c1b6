//! Runs that lie on the device column by column, as a struct of arrays does.
//!
//! Each value of a *striped* run is cut into pieces of fixed widths. The first pieces of all values
//! lie side by side, then all second pieces, and so on. Any stretch of the run is laid out by the
//! same rule by itself: that is how a front sees a block, and how a parcel lies in its lane. So the
//! host values are read once, however many stripes there are.

use std::cell::Cell;
use std::ops::Range;

/// Where the pieces of `values` are among the bytes of `count` values, stripe by stripe.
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

/// Lends `body` the thread's room for one block, with unspecified contents.
pub(crate) fn with_room<R>(bytes: usize, body: impl FnOnce(&mut [u8]) -> R) -> R {
    /// Only the block of one huge value is larger.
    const KEPT_BYTES: usize = 1 << 20;
    thread_local!(static ROOM: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    let mut room = ROOM.try_with(Cell::take).unwrap_or_default();
    room.resize(bytes.max(room.len()), 0);
    let result = body(&mut room[..bytes]);
    if room.len() <= KEPT_BYTES {
        // It fails only in a thread that is ending.
        let _ = ROOM.try_with(|kept| kept.set(room));
    }
    result
}

/// Puts `pieces` one after the other in `chunk`.
pub(crate) fn gather<'a>(mut chunk: &mut [u8], pieces: impl Iterator<Item = &'a [u8]>) {
    for piece in pieces {
        let to;
        (to, chunk) = chunk.split_at_mut(piece.len());
        to.copy_from_slice(piece);
    }
}

/// Deals `chunk` out to `pieces`.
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
