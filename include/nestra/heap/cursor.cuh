// A cursor hands out the blocks of one class to the threads of one shard of the multiprocessors.
//
// It is one word, so a single atomic gives a whole warp its tickets and says what they are good
// for. A ticket below the limit is a block. The thread that draws the limit itself opens a new
// cursor, and those beyond it wait for that and draw again.
#pragma once

#include <nestra/heap/release.cuh>

namespace nestra::detail::heap {

struct Cursor {
    enum Source {
        /// Ticket `t` is block `t` of a run of new slabs.
        fresh,
        /// Each ticket is good for one of the holes in a slab.
        holes,
        /// There was no memory. `slab` only tells one failure from the next.
        nothing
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
    __device__ bool is_open() const { return ticket() < limit(); }
    __device__ bool replaces(Cursor old) const { return (bits ^ old.bits) >> 24 != 0; }
};

/// Draws a ticket for each of `lanes`, with one atomic for each cursor among them. Lanes of one
/// class can have different ones, if their warp changed its multiprocessor between their looks.
inline __device__ Cursor draw(u32 lanes, u64& cursor) {
    Peers peers(lanes, u32(u64(&cursor)));
    u64 first = peers.rank() == 0 ? atomicAdd(&cursor, u64(peers.count())) : 0;
    return {__shfl_sync(lanes, first, peers.leader()) + peers.rank()};
}

inline __device__ void* fresh_block(Cursor drawn, u32 size_class) {
    u32 slots = slots_of(size_class), slabs = quotient(drawn.ticket(), slots);
    return address_of(drawn.slab() + slabs,
                      (drawn.ticket() - slabs * slots) * bytes_of(size_class));
}

/// Finds a hole for a ticket. Each 32 tickets begin at a word of their own, and count holes from
/// there, so that a warp's lanes do not collide and get neighbours.
inline __device__ void* hole(Cursor drawn, u32 size_class) {
    u32 words = (slots_of(size_class) + 63) / 64, before = drawn.ticket() % 32;
    for (u32 index = (drawn.ticket() - before) * words / drawn.limit();;) {
        u64& word = bitmap_of(drawn.slab()).words[index];
        u64 seen = load(word);
        while (before < u32(__popcll(seen))) {
            u32 bit = nth_bit(seen, before);
            seen = atomicAnd(&word, ~(1ull << bit));
            if (seen >> bit & 1)
                return address_of(drawn.slab(), (64 * index + bit) * bytes_of(size_class));
        }
        before -= __popcll(seen);
        index = index + 1 == words ? 0 : index + 1;
    }
}

/// @pre `drawn.is_open()`
inline __device__ void* redeem(Cursor drawn, u32 size_class) {
    return drawn.source() == Cursor::fresh ? fresh_block(drawn, size_class)
                                           : hole(drawn, size_class);
}

/// Frees the blocks of a run of new slabs, from the ticket of `rest` to its limit.
inline __device__ void release_unissued(Cursor rest, u32 size_class) {
    u32 slots = slots_of(size_class);
    for (u32 index = quotient(rest.ticket(), slots); index * slots < rest.limit(); index++) {
        u32 first = max(rest.ticket(), index * slots) - index * slots, slab = rest.slab() + index;
        // A `Run` of slots has its bits where a run of slabs would.
        Run unissued{first, slots - first};
        u32 holes = 0;
        for (u32 word = first / 64; 64 * word < slots; word++) {
            u64 bits = unissued.bits_in(word);
            holes += __popcll(bits & ~atomicOr(&bitmap_of(slab).words[word], bits));
        }
        if (holes != 0)
            count_holes(slab, size_class, holes);
    }
}

/// Takes back the tickets that nobody has drawn, so that other shards and classes can have them.
inline __device__ void close(u64& cursor, u32 size_class) {
    for (Cursor seen{load(cursor)}; seen.is_open(); seen = {load(cursor)}) {
        u32 rest = seen.limit() - seen.ticket();
        if (atomicCAS(&cursor, seen.bits, seen.bits + rest) != seen.bits)
            continue;
        fence();
        if (seen.source() == Cursor::fresh)
            return release_unissued(seen, size_class);
        return count_holes(seen.slab(), size_class, rest);
    }
}

/// Returns once all of the first `opened` cursors are closed. One thread does it for all.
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
                    close(heap.cursors[shard][bit_from(open, 0)], bit_from(open, 0));
            }
            fence();
            store(heap.closed, covered);
            return unlock(heap.closing_lock);
        }
}

} // namespace nestra::detail::heap
