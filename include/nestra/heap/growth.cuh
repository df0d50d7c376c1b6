// Asks the host to map more slabs while the kernel runs. A host thread in `crates/engine/src/heap`
// polls for these requests.
#pragma once

#include <nestra/heap/slabs.cuh>

namespace nestra::detail::heap {

/// How long a thread waits for the host. CUDA does not promise that the host can map memory while a
/// kernel runs, so the wait must be able to end.
constexpr u64 timeout_nanoseconds = 10'000'000'000;

/// Adds newly mapped slabs to the heap as empty ones. Their metadata may hold anything, so it is
/// cleared first.
inline __device__ void add_slabs(SlabRange range) {
    for (u32 index = (range.first + 63) / 64; 64 * index < range.end(); index++) {
        region(index).empty = 0;
        for (u64& hints : region(index).partial)
            hints = 0;
        for (u32 slab = 64 * index; slab < 64 * (index + 1); slab++)
            header_of(slab) = 0;
    }
    fence();
    mark_empty(range);
    fence();
    store(control().total, range.end());
}

/// Waits until the host has mapped `wanted` slabs in all, or has refused, and adds the new slabs to
/// the heap.
/// @pre No other thread is in this function.
inline __device__ void request_growth(u32 wanted) {
    GrowthRequest& request = growth_request();
    u64 deadline = nanoseconds() + timeout_nanoseconds;
    for (Backoff backoff{20000};
         load(request.granted) < wanted && wanted <= load(request.ceiling);) {
        if (nanoseconds() > deadline) {
            store(request.stalled, 1);
            break;
        }
        store(request.wanted, wanted);
        __threadfence_system();
        backoff.pause();
    }
    __threadfence_system();
    // After a reset, much more is mapped than the heap has. Adding those slabs step by step keeps
    // the blocks close together.
    u32 total = load(control().total);
    u32 end = min(u32(load(request.granted)), max(wanted, 2 * total + 128));
    if (end > total)
        add_slabs({total, end - total});
}

/// Grows the heap beyond `total` slabs, so that `count` more slabs can be used. One thread asks the
/// host while the others wait. Returns false if the heap cannot grow.
inline __device__ bool grow(u32 total, u32 count) {
    Control& heap = control();
    u32 wanted = max(total + 1, u32(load(heap.usage)) + count);
    for (;;) {
        u32 round = load(heap.growth_round);
        if (load(heap.total) != total)
            return true;
        if (wanted > heap.limit || wanted > load(growth_request().ceiling) ||
            load(growth_request().stalled))
            return false;
        if (round % 2 == 0 && atomicCAS(&heap.growth_round, round, round + 1) == round) {
            if (load(heap.total) == total)
                request_growth(wanted);
            fence();
            store(heap.growth_round, round + 2);
        }
        for (Backoff backoff{20000}; load(heap.growth_round) == (round | 1);)
            backoff.pause();
    }
}

} // namespace nestra::detail::heap
