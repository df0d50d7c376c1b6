// Finds the memory for a new cursor or a large block.
#pragma once

#include <nestra/heap/cursor.cuh>
#include <nestra/heap/growth.cuh>

namespace nestra::detail::heap {

/// Calls `attempt(total, used, thorough)` until it succeeds: in the heap as it is, then in a larger
/// one, then wherever anything is left, and last in what the cursors were holding back.
template <class Attempt> __device__ bool persist(u32 slabs, Attempt attempt) {
    Control& heap = control();
    for (u32 refusals = 0, opened = 0;;) {
        u32 total = load(heap.total), used = u32(load(heap.usage));
        if (attempt(total, used, refusals > 0))
            return true;
        if (grow(total, slabs) || ++refusals == 1)
            continue;
        // Others may have been quicker to take what came free.
        u32 now = u32(load(heap.opened));
        if (refusals > 2 && (now == opened || refusals > 8))
            return false;
        close_all(opened = now);
    }
}

/// Takes all the holes of a slab whose hint is set, if it has `least`.
inline __device__ u32 take_holes(u32 slab, u32 size_class, u32 least) {
    auto holes = [&](Header header) {
        bool alive = header.size_class() == size_class && header.count() < slots_of(size_class);
        return alive ? header.count() : 0;
    };
    u32 seen = holes({load(header_of(slab))});
    u64 bit = 1ull << slab % 64;
    if ((seen != 0 && seen < least) || !(atomicAnd(&holes_word(slab, size_class), ~bit) & bit))
        return 0;
    // The next hole after this sets the hint again.
    fence();
    for (Header header{load(header_of(slab))}; holes(header) != 0; header = {load(header_of(slab))})
        if (atomicCAS(&header_of(slab), header.bits, Header::small(size_class).bits) == header.bits)
            return header.count();
    return 0;
}

/// A cursor over the holes of some slab that has `least`. It begins at a random place, and gives up
/// after looking at this many regions and slabs.
inline __device__ Cursor recycle(u32 total, u32 size_class, u32 least, u32 glances) {
    Dice dice;
    u32 regions = (total + 63) / 64, index = dice.below(regions), from = dice.below(64);
    for (u32 left = regions; left > 0 && glances > 0; left--, glances--) {
        u64 hints = load(region(index).with_holes[size_class]);
        for (; hints != 0 && glances > 1; glances--) {
            u32 bit = bit_from(hints, from);
            if (u32 holes = take_holes(64 * index + bit, size_class, least))
                return Cursor::of(Cursor::holes, 64 * index + bit, holes);
            hints &= ~(1ull << bit);
        }
        index = index + 1 == regions ? 0 : index + 1;
    }
    return {};
}

/// A cursor over new slabs, enough for `demand` waiting threads and for those likely to follow.
inline __device__ Cursor cut(u32 total, u32 used, u32 size_class, u32 demand) {
    constexpr u32 foresight = 4;
    u32 slots = slots_of(size_class), limit = control().limit;
    u32 wanted = quotient(min(foresight * (demand - 1), Cursor::max_limit - slots), slots) + 1;
    u32 fair_share = (limit - min(used, limit)) / (4 * control().shard_mask + 64) + 1;
    Run run = take(total, used, 1, min(min(wanted, fair_share), 64u));
    for (u32 slab = run.first; slab < run.end(); slab++) {
        header_of(slab) = Header::small(size_class).bits;
        // Whole sectors, so that the cache need not fetch them first.
        auto* pairs = reinterpret_cast<ulonglong2*>(bitmap_of(slab).words);
        for (u32 pair = 0; 128 * pair < slots; pair += 2)
            pairs[pair] = pairs[pair + 1] = ulonglong2{0, 0};
    }
    return Cursor::of(Cursor::fresh, run.first, run.count * slots);
}

/// A cursor over holes or new slabs, whichever is better now. It is not open if the heap should
/// grow.
inline __device__ Cursor supply(u32 total, u32 used, u32 size_class, u32 demand, bool thorough) {
    u32 slots = slots_of(size_class), shards = control().shard_mask + 1;
    // A nearly full heap is slow to serve a crowd, and a small one costs little to double.
    if (!thorough && demand > 32 && total < 8 * shards && 4 * used > 3 * total)
        return {};
    // New slabs are the quicker. But in a large heap holes come first, or else a few old blocks
    // would come to pin every slab. Growing is better than living on less than half a slab.
    bool holes_first = used > 32 * shards && demand <= slots;
    for (u32 glances = holes_first ? 4 : 0;; glances = thorough ? ~0u : 96) {
        Cursor next = recycle(total, size_class, glances == ~0u ? 1 : (slots + 1) / 2, glances);
        if (next.is_open() || glances > 4 ||
            (next = cut(total, used, size_class, demand)).is_open())
            return next;
    }
}

/// Replaces `cursor`, whose limit this thread has `drawn`, and returns the first ticket of the new.
inline __device__ Cursor reopen(u64& cursor, Cursor drawn, u32 size_class) {
    u32 demand = Cursor{load(cursor)}.ticket() - drawn.limit();
    Cursor next;
    bool found = persist(1, [&](u32 total, u32 used, bool thorough) {
        return (next = supply(total, used, size_class, demand, thorough)).is_open();
    });
    if (!found)
        next = Cursor::of(Cursor::nothing, drawn.slab() + 1, 0);
    fence();
    store(cursor, next.bits + found);
    if (found)
        add_after_all(control().opened, 1);
    return next;
}

inline __device__ void* allocate_large(size_t bytes) {
    if (bytes > size_t(control().limit) * slab_bytes)
        return nullptr;
    u32 slabs = u32(rounded(bytes) / slab_bytes);
    Run run;
    auto attempt = [&](u32 total, u32 used, bool) {
        return (run = take(total, used, slabs, slabs)).count != 0;
    };
    if (!persist(slabs, attempt))
        return nullptr;
    store(header_of(run.first), Header::large(slabs).bits);
    fence();
    return address_of(run.first, 0);
}

} // namespace nestra::detail::heap
