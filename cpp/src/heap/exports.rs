//! The functions that `nestra::Heap` calls.

use std::ffi::c_int;

use super::{Heap, Tidy};
use crate::abi::Call;
use crate::exports::guarded;

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_heap_open(
    call: *const Call,
    limit: usize,
    tidy: Tidy,
    device: &mut c_int,
    link: &mut [u64; 9],
) -> Option<Box<Heap>> {
    let heap;
    (heap, *link) = guarded(call, |call| Heap::open(call, limit, tidy))?;
    *device = heap.0.ordinal;
    Some(Box::new(heap))
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_heap_stats(call: *const Call, of: &Heap, out: &mut [usize; 3]) -> bool {
    let stats = guarded(call, |call| of.stats(call));
    (stats.map(|stats| *out = [stats.live_bytes, stats.peak_bytes, stats.reserved_bytes])).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_heap_set_limit(call: *const Call, of: &Heap, limit: usize) -> bool {
    guarded(call, |call| of.idle(call)?.set_limit(Some(limit))).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_heap_reset(call: *const Call, of: &Heap) -> bool {
    guarded(call, |call| of.idle(call)?.reset()).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_heap_trim(call: *const Call, of: &Heap) -> bool {
    guarded(call, |call| of.idle(call)?.trim()).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn nestra_abi1_heap_close(call: *const Call, heap: Box<Heap>) -> bool {
    guarded(call, |call| heap.close(call)).is_some()
}
