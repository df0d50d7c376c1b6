//! One driver for each custom layout, shared by all front ends.
//!
//! A driver ([`pitched`], [`interleaved`], [`soa`] or [`csr`]) owns what is particular to its layout:
//! the header, the runs and how they are cut, padding, prefetching, and the checks of headers that
//! come from the device. Its `measure`, `pack` and `unpack` functions do for one container what the
//! walks of the same names do for any value.
//!
//! A front end says only where its rows are ([`Rows`]) and how a cell, which is one element of a row,
//! is moved ([`CellType`]). The drivers are generic over both, so the inner loops make no indirect call.
//!
//! Drivers never dereference a host pointer. That happens in `strided`, `mover` and `avx2`, whose
//! headers state their invariants. This folder uses `format` and `walk`.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod cell;
pub mod csr;
pub mod interleaved;
mod mover;
pub mod pitched;
mod rows;
mod run;
pub mod soa;
mod strided;
mod tile;

pub use cell::{CellType, PackCell, PodCell, UnpackCell};
pub use rows::{Pass, ResizableRows, Rows};
pub use run::{AnyRun, FromLayout, LayoutRun, LayoutSink, LayoutSource};
pub use strided::Strided;

/// Writes `words` to the start of a container's header.
#[inline(always)]
fn write_words(header: &mut [u8], words: &[usize]) {
    for (out, word) in header.as_chunks_mut().0.iter_mut().zip(words) {
        *out = word.to_le_bytes();
    }
}

/// Reads a header that consists of a device address and a length.
#[inline(always)]
fn read_address_and_len(header: &[u8]) -> (u64, usize) {
    let [address, len]: [u64; 2] = bytemuck::pod_read_unaligned(header);
    (address, len as usize)
}
