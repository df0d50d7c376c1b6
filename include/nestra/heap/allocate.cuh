// Allocates blocks. The usual case is inline, and costs one atomic for a whole warp.
#pragma once

#include <nestra/heap/supply.cuh>

namespace nestra::detail::heap {

inline __device__ u64& own_cursor(u32 shard, u32 size_class) {
    return control().cursors[shard][size_class];
}

/// Waits until `cursor` has been replaced. False if no memory was found for that.
inline __device__ bool await(u64& cursor, Cursor drawn) {
    for (Backoff backoff{4000};;) {
        backoff.pause();
        Cursor seen{load(cursor)};
        if (seen.replaces(drawn))
            return seen.source() != Cursor::nothing;
        if (seen.ticket() <= seen.limit())
            return true;
    }
}

/// Gets blocks for `lanes`, whatever they have `drawn`. No lane waits for another warp before its
/// own warp has opened the cursors that it must, so no two warps wait for each other.
inline __device__ __noinline__ void* settle(u32 lanes, u32 shard, u32 size_class, Cursor drawn) {
    u64& cursor = own_cursor(shard, size_class);
    for (u32 left = lanes;; drawn = draw(left, cursor)) {
        bool waits = drawn.ticket() > drawn.limit();
        if (drawn.ticket() == drawn.limit())
            drawn = reopen(cursor, drawn, size_class);
        __syncwarp(left);
        waits = waits && await(cursor, drawn);
        left = __ballot_sync(left, waits);
        if (!waits)
            break;
    }
    __syncwarp(lanes);
    void* block = drawn.is_open() ? redeem(drawn, size_class) : nullptr;
    __syncwarp(lanes);
    return block;
}

// The host looks for these two by name among a module's symbols, to learn whether it allocates, and
// whether containers own all its blocks. So every way to a block passes one of them in the code.

/// Serves a request that no size class did, for a block that a container will own.
inline __device__ __noinline__ void* owned_block(size_t bytes) {
    void* block = bytes > small_bytes ? allocate_large(bytes) : nullptr;
    if (!block)
        report(Fault::out_of_memory, bytes);
    return block;
}

/// The same for a block that the user will own.
inline __device__ __noinline__ void* raw_block(size_t bytes, bool quiet) {
    // Keeps the call even where the compiler knows that it does nothing.
    asm volatile("");
    void* block = bytes > small_bytes ? allocate_large(bytes) : nullptr;
    if (!block && !quiet)
        report(Fault::out_of_memory, bytes);
    return block;
}

inline __device__ void require_heap() {
#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR)
    if (module_link.control == 0)
        __assert_fail("the host holds a nestra::Heap, and this file includes <nestra/heap.cuh>",
                      __FILE__, __LINE__, "nestra::malloc");
#endif
}

/// A block of a size class; null if there is none, or if `bytes` is too large for one.
inline __device__ void* allocate_small(size_t bytes) {
    require_heap();
    if (bytes > small_bytes)
        return nullptr;
    u32 lanes = active_lanes(), size_class = class_of(u32(bytes));
    u32 shard = processor() & control().shard_mask;
    Cursor drawn = draw(lanes, own_cursor(shard, size_class));
    if (__all_sync(lanes, drawn.is_open() && drawn.source() == Cursor::fresh))
        return fresh_block(drawn, size_class);
    return settle(lanes, shard, size_class, drawn);
}

inline __device__ void* allocate_owned(size_t bytes) {
    void* block = allocate_small(bytes);
    return block ? block : owned_block(bytes);
}

inline __device__ void* allocate_raw(size_t bytes, bool quiet) {
    void* block = allocate_small(bytes);
    return block ? block : raw_block(bytes, quiet);
}

/// `count * size`, or the largest size if that overflows.
inline __device__ size_t product(size_t count, size_t size) {
    return __umul64hi(count, size) == 0 ? count * size : ~size_t(0);
}

} // namespace nestra::detail::heap
