//! Where the elements of the fast layouts go, for both fronts. `include/nestra/layouts` reads them.
//!
//! Sizes may come from an untrusted device, so none overflows.

pub mod interleaved;
pub mod pitched;
pub(crate) mod stripes;
pub mod unweave;
pub mod weave;

/// The bytes that a warp reads from memory at once. Nothing gains from a greater alignment.
const LINE_BYTES: usize = 128;

/// The largest power of two that divides `bytes`, up to a line.
fn natural_align(bytes: usize) -> usize {
    1 << (bytes | LINE_BYTES).trailing_zeros()
}
