// Takes runs of empty slabs, and gives them back.
//
// A slab belongs to whoever clears its bit in `Region::empty`. Short runs are found by looking at
// random regions near the start of the heap, and any run by a search from where the last one ended.
#pragma once

#include <nestra/heap/layout.cuh>

namespace nestra::detail::heap {

/// Slabs that lie side by side.
struct Run {
    u32 first = 0, count = 0;

    __device__ u32 end() const { return first + count; }

    /// Its slabs in one region.
    __device__ u64 bits_in(u32 index) const {
        return low_bits(end() - 64 * index) & ~low_bits(first - min(first, 64 * index));
    }
};

/// Added to `Control::usage` whenever slabs become empty.
constexpr u64 one_return = 1ull << 32;

inline __device__ void mark_empty(Run run) {
    for (u32 index = run.first / 64; 64 * index < run.end(); index++)
        atomicOr(&region(index).empty, run.bits_in(index));
}

/// @pre The run's headers are zero.
inline __device__ void give_back(Run run) {
    fence();
    mark_empty(run);
    atomicAdd(&control().usage, one_return - run.count);
}

/// Takes all of `run`, or none.
inline __device__ bool claim(Run run) {
    for (u32 index = run.first / 64; 64 * index < run.end(); index++) {
        u64 wanted = run.bits_in(index), got = atomicAnd(&region(index).empty, ~wanted) & wanted;
        if (got == wanted)
            continue;
        if (got != 0 || 64 * index > run.first) {
            atomicOr(&region(index).empty, got);
            mark_empty({run.first, max(64 * index, run.first) - run.first});
            add_after_all(control().usage, one_return);
        }
        return false;
    }
    return true;
}

/// The bits at which `count` set bits begin.
inline __device__ u64 starts_of(u64 bits, u32 count) {
    for (u32 have = 1; have < count; have += min(have, count - have))
        bits &= bits >> min(have, count - have);
    return bits;
}

/// Chooses `most` slabs of a region's `empty` ones, or as few as `least`. Threads choose at random,
/// so that they seldom collide, but at multiples of the length, so that they leave no gaps.
inline __device__ Run choose(u64 empty, u32 least, u32 most, Dice& dice) {
    for (u32 count = most; count >= least; count /= 2)
        if (u64 starts = starts_of(empty, count)) {
            u64 multiples = 1;
            for (u32 shift = count; shift < 64; shift *= 2)
                multiples |= multiples << shift;
            u32 first = starts & multiples ? bit_from(starts & multiples, dice.below(64))
                                           : bit_from(starts, 0);
            return {first, count};
        }
    return {};
}

/// How many more slabs may be taken. It is exact only while no other thread takes or returns any.
inline __device__ int room(u32 total, u32 used) { return int(min(total, control().limit) - used); }

/// Looks at random regions among the first, of which at least a third must be empty.
inline __device__ Run probe(u32 total, u32 used, u32 least, u32 most) {
    Dice dice;
    for (u32 attempt = 0; attempt < 16 && room(total, used) >= int(least); attempt++) {
        u32 window = min((used + used / 2 + most) / 64 + 1 + attempt, (total + 63) / 64);
        u32 indices[4];
        u64 words[4];
        for (int i = 0; i < 4; i++)
            words[i] = load(region(indices[i] = dice.below(window)).empty);
        used = u32(load(control().usage));
        for (int i = 1; i < 4; i++)
            if (__popcll(words[i]) > __popcll(words[0]))
                words[0] = words[i], indices[0] = indices[i];
        Run run = choose(words[0], least, most, dice);
        run.first += 64 * indices[0];
        if (run.count != 0 && claim(run))
            return run;
    }
    return {};
}

/// The first `count` empty slabs that lie side by side, from the region `index` on.
inline __device__ Run first_fit(u32 index, u32 total, u32 count) {
    // `carried` empty slabs lie just before the region.
    for (u32 carried = 0; 64 * index < total; index++) {
        u64 empty = load(region(index).empty), starts = count < 64 ? starts_of(empty, count) : 0;
        if (carried + (~empty ? __ffsll(~empty) - 1 : 64) >= count)
            return {64 * index - carried, count};
        if (starts != 0)
            return {64 * index + bit_from(starts, 0), count};
        carried = ~empty ? __clzll(~empty) : carried + 64;
    }
    return {};
}

/// Takes `count` slabs if there are any. A failure is remembered until the heap changes, so that a
/// million threads that ask in vain do not each search.
inline __device__ Run search(u32 total, u32 count) {
    Control& heap = control();
    for (u32 patience = 4000;; patience = min(2 * patience, 4'000'000u)) {
        u64 usage = load(heap.usage), hopeless = load(heap.hopeless);
        u32 used = u32(usage), version = u32(usage >> 32) + total, rover = load(heap.rover);
        if (room(total, used) < int(count) || (hopeless >> 32 == version && count >= u32(hopeless)))
            return {};
        Run run;
        for (u32 from = rover <= 2 * used ? rover / 64 : 0;; from = 0)
            if ((run = first_fit(from, total, count)).count != 0 || from == 0)
                break;
        if (run.count == 0) {
            store(heap.hopeless, u64(version) << 32 | count);
            return {};
        }
        if (claim(run)) {
            store(heap.rover, run.end());
            return run;
        }
        // Threads that have collided come back at different times.
        for (u64 end = nanoseconds() + Dice().below(patience); nanoseconds() < end;)
            __nanosleep(patience / 16);
    }
}

/// Takes `most` slabs of the first `total`, or as few as `least`, or none.
/// @pre `least == most`, or `least == 1` and `most <= 64`.
inline __device__ Run take(u32 total, u32 used, u32 least, u32 most) {
    Control& heap = control();
    bool packs_well = least <= 64 && 64 % least < 8;
    Run run = packs_well ? probe(total, used, least, most) : Run{};
    if (run.count == 0) {
        // The lanes of a warp would all find the same run, so they take turns.
        for (u32 lanes = active_lanes(), left = lanes; left != 0; left &= left - 1) {
            if (lane() == __ffs(left) - 1u)
                run = search(total, least);
            __syncwarp(lanes);
        }
    }
    if (run.count == 0)
        return {};
    used = u32(atomicAdd(&heap.usage, u64(run.count))) + run.count;
    // Only a limit that was lowered leaves more slabs than may be used.
    if (total > heap.limit && used > heap.limit) {
        give_back(run);
        return {};
    }
    atomicMax(&heap.peak, used);
    return run;
}

} // namespace nestra::detail::heap
