// What the threads of a warp or a block compute together. All of them make each call.
#pragma once

#include <nestra/detail/check.cuh>
#include <nestra/detail/sync.cuh>
#include <nestra/grid.cuh>

namespace nestra::detail::loops {

constexpr u32 all_lanes = ~0u;

/// The `value` that the lane `source` has, of any type that can be copied as bytes.
template <class T> __device__ T from_lane(T value, u32 source) {
    u32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, static_cast<const void*>(&value), sizeof(T));
    for (u32& word : words)
        word = __shfl_sync(all_lanes, word, source);
    memcpy(static_cast<void*>(&value), words, sizeof(T));
    return value;
}

/// The sum of `value` over this lane and those below it.
template <class T> __device__ T running_sum(T value) {
    for (u32 step = 1; step < 32; step *= 2) {
        T below = __shfl_up_sync(all_lanes, value, step);
        if (lane() >= step)
            value += below;
    }
    return value;
}

inline __device__ u64 warp_sum(u64 value) {
    for (u32 step = 16; step > 0; step /= 2)
        value += __shfl_xor_sync(all_lanes, value, step);
    return value;
}

/// How many lanes have a `sorted` value of at most `limit`.
/// @pre The last has a larger one; if not, this gives 31.
inline __device__ u32 lanes_up_to(u32 sorted, u32 limit) {
    u32 count = 0;
    for (u32 step = 16; step > 0; step /= 2)
        if (__shfl_sync(all_lanes, sorted, count + step - 1) <= limit)
            count += step;
    return count;
}

/// Whether the user's code has ended a lane, by a failed check. What the others would fetch from
/// it is then undefined, so they must leave the loop before they make an address of it.
inline __device__ bool lost_a_lane() { return __ballot_sync(all_lanes, true) != all_lanes; }

/// The same for a block. It is a barrier.
inline __device__ bool lost_a_thread() { return __syncthreads_count(true) != int(block_threads()); }

/// A barrier that fails if some threads have returned, as after `if (i >= n) return;`.
inline __device__ void expect_whole_block() {
    const u32 present = __syncthreads_count(true);
    NESTRA_ASSERT(present == block_threads(),
                  "every thread must reach this loop, but only {} of the block's {} did", present,
                  block_threads());
}

/// Asks for memory that the user's code is about to use. The compiler cannot start its loads early,
/// since they might follow from its stores.
inline __device__ void prefetch([[maybe_unused]] const void* address) {
#ifndef NESTRA_EMULATOR
    asm volatile("prefetch.L2 [%0];" ::"l"(address));
#endif
}

} // namespace nestra::detail::loops
