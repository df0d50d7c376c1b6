// Allocates blocks. The fast path is inline, and costs one atomic for a whole warp.
#pragma once

#include <nestra/heap/refill.cuh>

namespace nestra::detail::heap {

inline __device__ u64& own_cursor(u32 shard, u32 size_class) {
    return control().cursors[shard][size_class];
}

/// Waits until another thread has refilled `cursor`. Returns false if the refill found no memory.
inline __device__ bool wait_for_refill(u64& cursor, Cursor drawn) {
    for (Backoff backoff{4000};;) {
        backoff.pause();
        Cursor seen{load(cursor)};
        if (seen.replaces(drawn))
            return seen.source() != Cursor::failed;
        if (seen.ticket() <= seen.limit())
            return true;
    }
}

/// The slow path of `allocate_small`, which handles any ticket that `lanes` have `drawn`. Returns
/// null if the heap is out of memory. A warp first refills the cursors that it is responsible for,
/// and only then waits for other warps, so two warps cannot deadlock.
inline __device__ __noinline__ void* allocate_slow(u32 lanes, u32 shard, u32 size_class,
                                                   Cursor drawn) {
    u64& cursor = own_cursor(shard, size_class);
    for (u32 left = lanes;; drawn = draw_tickets(left, cursor)) {
        bool waits = drawn.ticket() > drawn.limit();
        if (drawn.ticket() == drawn.limit())
            drawn = refill(cursor, drawn, size_class);
        __syncwarp(left);
        waits = waits && wait_for_refill(cursor, drawn);
        left = __ballot_sync(left, waits);
        if (!waits)
            break;
    }
    __syncwarp(lanes);
    void* block = drawn.is_open() ? block_for_ticket(drawn, size_class) : nullptr;
    __syncwarp(lanes);
    return block;
}

// The host searches a module's symbols for this namespace, to learn whether the module allocates,
// and for `raw_block`, to learn whether containers own all its blocks. So every function that
// allocates must contain a call to one of the next two, and neither may be inlined.

/// Handles a request that no size class has served, for a block that a container will own. It
/// allocates a large block, or reports that the heap is out of memory.
inline __device__ __noinline__ void* owned_block(size_t bytes) {
    void* block = bytes > small_bytes ? allocate_large(bytes) : nullptr;
    if (!block)
        report_heap_fault(Fault::out_of_memory, bytes);
    return block;
}

/// Like `owned_block`, for a block that the user will own. With `quiet`, a failure is not reported.
inline __device__ __noinline__ void* raw_block(size_t bytes, bool quiet) {
    // This keeps the call in the code even where the compiler can prove that it does nothing.
    asm volatile("");
    void* block = bytes > small_bytes ? allocate_large(bytes) : nullptr;
    if (!block && !quiet)
        report_heap_fault(Fault::out_of_memory, bytes);
    return block;
}

/// Fails an assertion if a program built with nvcc allocates without a `nestra::Heap`.
inline __device__ void require_heap() {
#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR)
    if (module_link.control == 0)
        assert_once("the host holds a nestra::Heap, and this file includes <nestra/heap.cuh>",
                    __FILE__, __LINE__, "nestra::malloc");
#endif
}

/// Allocates a block of a size class. Returns null if the heap is out of memory, or if `bytes` is
/// too large for any class.
inline __device__ void* allocate_small(size_t bytes) {
    require_heap();
    if (bytes > small_bytes)
        return nullptr;
    u32 lanes = active_lanes(), size_class = class_of(u32(bytes));
    u32 shard = sm_id() & control().shard_mask;
    Cursor drawn = draw_tickets(lanes, own_cursor(shard, size_class));
    if (__all_sync(lanes, drawn.is_open() && drawn.source() == Cursor::fresh))
        return fresh_block(drawn, size_class);
    return allocate_slow(lanes, shard, size_class, drawn);
}

inline __device__ void* allocate_owned(size_t bytes) {
    void* block = allocate_small(bytes);
    return block ? block : owned_block(bytes);
}

inline __device__ void* allocate_raw(size_t bytes, bool quiet) {
    void* block = allocate_small(bytes);
    return block ? block : raw_block(bytes, quiet);
}

/// Returns `count * size`, or the largest `size_t` if the product overflows.
inline __device__ size_t saturating_mul(size_t count, size_t size) {
    return __umul64hi(count, size) == 0 ? count * size : ~size_t(0);
}

} // namespace nestra::detail::heap
