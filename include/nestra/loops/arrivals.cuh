// Finds out whether all the blocks of a launch have reached a loop.
//
// No block can tell whether another has returned or has yet to start, so the host decides after the
// launch. Block `b` adds `hash(b) - hash(b + 1)` to a sum in device memory, and the last block
// wraps round to `hash(0)`. The sum is zero whenever all blocks have arrived equally often. Only
// the two blocks that make it leave zero and return to zero write to the host's fault record.
#pragma once

#include <nestra/grid.cuh>
#include <nestra/loops/rows.cuh>

namespace nestra::detail::loops {

/// The finalizer of SplitMix64.
inline __device__ u64 hash(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/// Notes that this block has reached a loop over `rows`, which the first `blocks` blocks share. The
/// function is a template so that only modules that use a loop contain the sums.
/// @pre One thread of the block makes this call.
template <class = void> __device__ __noinline__ void note_arrival(RowsId rows, u32 blocks) {
    // A launch that has skipped blocks leaves its sum behind, so each launch takes the next one.
    constexpr u32 launches = 4096;
    static u64 sums[launches];
    const u64 seed = hash(rows.address ^ u64(this_launch()) << 32), own = block_number();
    const u64 term = hash(seed + own) - hash(seed + (own + 1 == blocks ? 0 : own + 1));
    const u64 before = atomicAdd(&sums[this_launch() % launches], term);
    if ((before == 0 || before + term == 0) && is_linked())
        count_open_launch(before == 0);
}

} // namespace nestra::detail::loops
