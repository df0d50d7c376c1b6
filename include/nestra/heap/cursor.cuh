// A cursor is a bump allocator for one size class and one shard of the multiprocessors.
//
// The cursor is a single 64-bit word with a ticket counter in its low bits. So one atomic add gives
// tickets to a whole warp, and also tells it which memory they refer to. Each ticket below the
// cursor's limit stands for one block. The thread whose ticket equals the limit refills the cursor,
// and threads with higher tickets wait for that and draw again.
#pragma once

#include <nestra/heap/release.cuh>

namespace nestra::detail::heap {

/// The value of a cursor, or a copy of it that holds one thread's ticket.
struct Cursor {
    /// Where a cursor's blocks come from.
    enum Source {
        /// Ticket `t` is block `t` of a range of new slabs.
        fresh,
        /// Each ticket stands for any one of the freed blocks of one slab.
        freed,
        /// The refill found no memory. `slab` then only tells one failure from the next.
        failed
    };
    static constexpr u32 max_limit = 0x7fff, max_slab = 0x7fffff;

    u64 bits;

    static __device__ Cursor of(Source source, u32 slab, u32 limit) {
        return {u64(source) << 62 | u64(slab & max_slab) << 39 | u64(limit) << 24};
    }

    __device__ u32 ticket() const { return bits & 0xffffff; }
    __device__ u32 limit() const { return bits >> 24 & max_limit; }
    __device__ u32 slab() const { return bits >> 39 & max_slab; }
    __device__ Source source() const { return Source(bits >> 62); }
    /// Returns true if the ticket stands for a block.
    __device__ bool is_open() const { return ticket() < limit(); }
    /// Returns true if this value differs from `old` in more than the ticket.
    __device__ bool replaces(Cursor old) const { return (bits ^ old.bits) >> 24 != 0; }
};

/// Draws a ticket for each of `lanes`, with one atomic for each distinct cursor among them. Lanes
/// of one size class can have different cursors, if their warp moved to another multiprocessor
/// between their reads of `sm_id`.
inline __device__ Cursor draw_tickets(u32 lanes, u64& cursor) {
    Peers peers(lanes, u32(u64(&cursor)));
    u64 first = peers.rank() == 0 ? atomicAdd(&cursor, u64(peers.count())) : 0;
    return {__shfl_sync(lanes, first, peers.leader()) + peers.rank()};
}

inline __device__ void* fresh_block(Cursor drawn, u32 size_class) {
    u32 slots = slots_of(size_class), slabs = quotient(drawn.ticket(), slots);
    return address_of(drawn.slab() + slabs,
                      (drawn.ticket() - slabs * slots) * bytes_of(size_class));
}

/// Takes a freed block from the slab's bitmap for a ticket. Each group of 32 tickets starts at its
/// own word of the bitmap and counts freed blocks from there, so the lanes of a warp do not collide
/// and get neighbouring blocks.
inline __device__ void* reused_block(Cursor drawn, u32 size_class) {
    u32 words = (slots_of(size_class) + 63) / 64, before = drawn.ticket() % 32;
    for (u32 index = (drawn.ticket() - before) * words / drawn.limit();;) {
        u64& word = bitmap_of(drawn.slab()).words[index];
        u64 seen = load(word);
        while (before < u32(__popcll(seen))) {
            u32 bit = nth_set_bit(seen, before);
            seen = atomicAnd(&word, ~(1ull << bit));
            if (seen >> bit & 1)
                return address_of(drawn.slab(), (64 * index + bit) * bytes_of(size_class));
        }
        before -= __popcll(seen);
        index = index + 1 == words ? 0 : index + 1;
    }
}

/// Returns the block that a ticket stands for.
/// @pre `drawn.is_open()`
inline __device__ void* block_for_ticket(Cursor drawn, u32 size_class) {
    return drawn.source() == Cursor::fresh ? fresh_block(drawn, size_class)
                                           : reused_block(drawn, size_class);
}

/// Frees the blocks of a cursor over new slabs, from the ticket of `rest` up to its limit.
inline __device__ void release_unissued(Cursor rest, u32 size_class) {
    u32 slots = slots_of(size_class);
    for (u32 index = quotient(rest.ticket(), slots); index * slots < rest.limit(); index++) {
        u32 first = max(rest.ticket(), index * slots) - index * slots, slab = rest.slab() + index;
        // This `SlabRange` holds block numbers, whose bits lie in words just as those of slabs do.
        SlabRange unissued{first, slots - first};
        u32 freed = 0;
        for (u32 word = first / 64; 64 * word < slots; word++) {
            u64 bits = unissued.bits_in(word);
            freed += __popcll(bits & ~atomicOr(&bitmap_of(slab).words[word], bits));
        }
        if (freed != 0)
            add_free_count(slab, size_class, freed);
    }
}

/// Frees the blocks of the tickets that no thread has drawn, so that other shards and size classes
/// can use the memory.
inline __device__ void close(u64& cursor, u32 size_class) {
    for (Cursor seen{load(cursor)}; seen.is_open(); seen = {load(cursor)}) {
        u32 rest = seen.limit() - seen.ticket();
        if (atomicCAS(&cursor, seen.bits, seen.bits + rest) != seen.bits)
            continue;
        fence();
        if (seen.source() == Cursor::fresh)
            return release_unissued(seen, size_class);
        return add_free_count(seen.slab(), size_class, rest);
    }
}

/// Returns once the first `opened` cursors that were ever opened are all closed. One thread closes
/// them while the others wait.
inline __device__ void close_all(u32 opened) {
    Control& heap = control();
    for (Backoff backoff{20000}; int(opened - load(heap.closed)) > 0; backoff.pause())
        if (try_lock(heap.closing_lock)) {
            u32 covered = u32(load(heap.opened));
            fence();
            for (u32 shard = 0; shard <= heap.shard_mask; shard++) {
                u64 open = 0;
                for (u32 size_class = 0; size_class < classes; size_class++)
                    open |= u64(Cursor{load(heap.cursors[shard][size_class])}.is_open())
                            << size_class;
                for (; open != 0; open &= open - 1)
                    close(heap.cursors[shard][next_set_bit(open, 0)], next_set_bit(open, 0));
            }
            fence();
            store(heap.closed, covered);
            return unlock(heap.closing_lock);
        }
}

} // namespace nestra::detail::heap
