// Finds out whether all the members of a team, such as the blocks of a launch, have reached a loop.
//
// No member can tell whether another has returned or has yet to start, so the host decides after
// the launch. Member `m` adds `hash(m) - hash(m + 1)` to a sum in device memory, and the last
// member wraps round to `hash(0)`. The sum is zero whenever all members have arrived equally often.
// Only the arrival that makes the sum leave zero, and the one that returns it to zero, write to the
// host's fault record.
#pragma once

#include <nestra/detail/check.cuh>
#include <nestra/detail/fault.cuh>

namespace nestra::detail {

/// The finalizer of SplitMix64.
inline __device__ u64 hash(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/// Notes that the members from `first` up to `end` of a team of `members` have reached `loop`,
/// which is any number that tells this loop from others. The function is a template so that only
/// modules that use it contain the sums.
template <class = void>
__device__ __noinline__ void note_arrival(u64 loop, u64 first, u64 end, u64 members) {
    // A launch that has skipped work leaves its sum behind, so each launch takes the next one.
    constexpr u32 launches = 4096;
    static u64 sums[launches];
    const u64 seed = hash(loop ^ u64(this_launch()) << 32);
    const u64 term = hash(seed + first) - hash(seed + (end == members ? 0 : end));
    if (term == 0)
        return;
    const u64 before = atomicAdd(&sums[this_launch() % launches], term);
    if ((before == 0 || before + term == 0) && is_linked())
        count_open_launch(before == 0);
}

#ifdef NESTRA_COUNT_ARRIVALS
/// Notes the arrival of the calling thread, which is number `own` of a team of consecutive threads.
/// One thread counts each run of neighbours that make the call together.
template <class = void>
__device__ __noinline__ void note_thread_arrival(u64 loop, u64 own, u64 members) {
    const u64 present = __match_any_sync(active_lanes(), loop);
    if ((present << 1 >> lane() & 1) == 0)
        note_arrival(loop, own, own + __ffsll(~(present >> lane())) - 1, members);
}
#endif

/// Notes the arrival of the member `own` only if it is the first, the last of the first block or
/// the last of all. Each stands for those up to the next. A guard that compares a position with a
/// bound keeps one of the three out.
template <class = void>
__device__ __noinline__ void note_sample_arrival(u64 loop, u64 own, u64 members, u32 per_block) {
    const u32 lanes = active_lanes();
    const u64 last = members - 1, middle = min(u64(per_block), members) - 1;
    if (own < members && (own == 0 || own == middle || own == last))
        note_arrival(loop, own, own == last ? members : own == middle ? last : middle, members);
    // Lanes that stayed apart would run the whole loop one after the other.
    __syncwarp(lanes);
}

/// For a loop that a warp or a block shares, notes the highest thread of the block that any such
/// loop has needed, and the highest that has arrived. The launch is open while the first is
/// greater. Such a loop starts for each row, and after the first few rows this only reads.
///
/// The caller is thread `own` of its block. It is the first or the last one that the loop needs,
/// and `other` is the other of those two. `side` is 0 in the first block and 1 in the last, or 2
/// for any other caller.
template <class = void>
__device__ __noinline__ void note_highest_arrival(u32 own, u32 other, u32 side) {
    // Each word has 12 bits that tell the launch, and then 10 bits for each of the two threads.
    constexpr u32 launches = 4096;
    static u32 highest[launches][2];
    const auto is_open = [](u32 word) { return (word >> 10) % 1024 > word % 1024; };
    const u32 lanes = active_lanes(), stamp = this_launch() / launches << 20;
    const bool are_together = own / 32 == other / 32 && (lanes >> other % 32 & 1);
    if (side < 2 && !are_together) {
        u32* const word = &highest[this_launch() % launches][side];
        for (u32 seen = *word, expected = ~seen; seen != expected;) {
            const u32 old = (seen ^ stamp) >> 20 == 0 ? seen : stamp;
            const u32 next =
                stamp | max((old >> 10) % 1024, max(own, other)) << 10 | max(old % 1024, own);
            expected = seen;
            if (next != old)
                seen = atomicCAS(word, expected, next);
            if (seen == expected && is_open(next) != is_open(old) && is_linked())
                count_open_launch(is_open(next));
        }
    }
    __syncwarp(lanes);
}

} // namespace nestra::detail
