// Asks the host for more slabs while the kernel runs. `engine/src/heap/grower.rs` answers.
#pragma once

#include <nestra/heap/slabs.cuh>

namespace nestra::detail::heap {

/// CUDA does not promise that the host can map memory under a running kernel.
constexpr u64 patience_nanoseconds = 10'000'000'000;

/// Sets up the bookkeeping of new slabs, whose memory may hold anything, and makes them empty.
inline __device__ void adopt(Run run) {
    for (u32 index = (run.first + 63) / 64; 64 * index < run.end(); index++) {
        region(index).empty = 0;
        for (u64& hints : region(index).with_holes)
            hints = 0;
        for (u32 slab = 64 * index; slab < 64 * (index + 1); slab++)
            header_of(slab) = 0;
    }
    fence();
    mark_empty(run);
    fence();
    store(control().total, run.end());
}

/// Waits until the host has mapped `wanted` slabs or has refused. One thread calls it at a time.
inline __device__ void ask(u32 wanted) {
    Mailbox& box = mailbox();
    u64 deadline = nanoseconds() + patience_nanoseconds;
    for (Backoff backoff{20000}; load(box.granted) < wanted && wanted <= load(box.ceiling);) {
        if (nanoseconds() > deadline) {
            store(box.stalled, 1);
            break;
        }
        store(box.wanted, wanted);
        __threadfence_system();
        backoff.pause();
    }
    __threadfence_system();
    // A heap that was reset has much that is mapped. Taking it step by step keeps blocks together.
    u32 total = load(control().total);
    u32 end = min(u32(load(box.granted)), max(wanted, 2 * total + 128));
    if (end > total)
        adopt({total, end - total});
}

/// Makes the heap larger than `total`, for the sake of `count` more slabs. False if it cannot be.
inline __device__ bool grow(u32 total, u32 count) {
    Control& heap = control();
    u32 wanted = max(total + 1, u32(load(heap.usage)) + count);
    for (;;) {
        u32 round = load(heap.growth_round);
        if (load(heap.total) != total)
            return true;
        if (wanted > heap.limit || wanted > load(mailbox().ceiling) || load(mailbox().stalled))
            return false;
        if (round % 2 == 0 && atomicCAS(&heap.growth_round, round, round + 1) == round) {
            if (load(heap.total) == total)
                ask(wanted);
            fence();
            store(heap.growth_round, round + 2);
        }
        for (Backoff backoff{20000}; load(heap.growth_round) == (round | 1);)
            backoff.pause();
    }
}

} // namespace nestra::detail::heap
