//! The functions that `nestra::Heap` calls.

#![allow(unsafe_code)]

use std::ffi::c_int;

use super::handle::Heap;
use crate::abi::{Call, HeapStats, LinkWords};
use crate::exports::guarded;

/// Starts the current device's heap, which keeps within `limit` bytes. Writes the device's ordinal
/// to `device` (-1 for the emulator), and to `link` the words through which kernels find the heap.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_heap_open(
    call: &Call,
    limit: usize,
    device: &mut c_int,
    link: &mut LinkWords,
) -> Option<Box<Heap>> {
    let heap;
    (heap, *link) = guarded(call, |call| Heap::open(call, limit))?;
    *device = heap.0.ordinal;
    Some(Box::new(heap))
}

/// Synchronizes the device, and writes the heap's sizes to `out`.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_heap_stats(call: &Call, of: &Heap, out: &mut HeapStats) -> bool {
    let Some(stats) = guarded(call, |call| of.stats(call)) else {
        return false;
    };
    *out = HeapStats {
        live_bytes: stats.live_bytes,
        peak_bytes: stats.peak_bytes,
        reserved_bytes: stats.reserved_bytes,
    };
    true
}

/// Changes how many bytes the heap may take.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_heap_set_limit(call: &Call, of: &Heap, limit: usize) -> bool {
    guarded(call, |call| of.idle(call)?.set_heap_limit(limit)).is_some()
}

/// Frees every block, and keeps the heap's memory.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_heap_reset(call: &Call, of: &Heap) -> bool {
    guarded(call, |call| of.idle(call)?.reset_heap()).is_some()
}

/// Gives the memory beyond the last live block back to the driver.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_heap_trim(call: &Call, of: &Heap) -> bool {
    guarded(call, |call| of.idle(call)?.trim_heap()).is_some()
}

/// Frees the heap. Returns false if the device can no longer be used.
#[unsafe(no_mangle)]
extern "C" fn nestra_abi2_heap_close(call: &Call, heap: Box<Heap>) -> bool {
    guarded(call, |call| heap.close(call)).is_some()
}
