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

/// A cursor over some slab's holes. Unless `thorough`, it only glances, and wants a quarter of a
/// slab: growing is then better than living on scraps.
inline __device__ Cursor recycle(u32 total, u32 size_class, bool thorough) {
    u32 regions = (total + 63) / 64, least = thorough ? 1 : (slots_of(size_class) + 3) / 4;
    Dice dice;
    u32 index = dice.below(regions), from = dice.below(64), glances = 96;
    for (u32 visited = 0; visited < regions && (thorough || visited < glances); visited++) {
        u64 hints = load(region(index).with_holes[size_class]);
        while (hints != 0 && (thorough || visited < --glances)) {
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

/// Replaces `cursor`, whose limit this thread has `drawn`, and returns the first ticket of the new.
inline __device__ __noinline__ Cursor reopen(u64& cursor, Cursor drawn, u32 size_class) {
    u32 demand = Cursor{load(cursor)}.ticket() - drawn.limit();
    Cursor next;
    bool found = persist(1, [&](u32 total, u32 used, bool thorough) {
        next = cut(total, used, size_class, demand);
        if (!next.is_open())
            next = recycle(total, size_class, thorough);
        return next.is_open();
    });
    if (!found)
        next = Cursor::of(Cursor::nothing, drawn.slab() + 1, 0);
    fence();
    store(cursor, next.bits + found);
    if (found)
        add_after_all(control().opened, 1);
    return next;
}

inline __device__ __noinline__ void* allocate_large(size_t bytes) {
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
