// Frees blocks.
//
// A free sets the block's bit and then counts it in the slab's header, so every hole that is
// counted can be found. Whoever counts a slab's last block gives the slab back to all classes.
#pragma once

#include <nestra/detail/fault.cuh>
#include <nestra/heap/slabs.cuh>

namespace nestra::detail::heap {

inline __device__ u64& holes_word(u32 slab, u32 size_class) {
    return region(slab / 64).with_holes[size_class];
}

/// Counts `holes` more in `slab`, whose bits are set.
inline __device__ void count_holes(u32 slab, u32 size_class, u32 holes) {
    u32 before = Header{atomicAdd(&header_of(slab), holes)}.count();
    u64 bit = 1ull << slab % 64;
    if (before + holes == slots_of(size_class)) {
        store(header_of(slab), 0);
        if (before != 0)
            atomicAnd(&holes_word(slab, size_class), ~bit);
        give_back({slab, 1});
    } else if (before == 0) {
        atomicOr(&holes_word(slab, size_class), bit);
    }
}

/// Frees what is no small block: a large one, or else nothing.
inline __device__ __noinline__ void release_rare(void* block, Header header) {
    u64 offset = offset_of(block);
    u32 slab = u32(offset / slab_bytes);
    bool large = header.is_large() && offset % slab_bytes == 0;
    if (large && atomicCAS(&header_of(slab), header.bits, 0u) == header.bits)
        give_back({slab, header.count()});
    else
        report(large ? Fault::double_free : Fault::foreign_free, u64(block));
}

/// The block size that a request for `bytes` gets.
inline __device__ size_t rounded(size_t bytes) {
    return bytes <= small_bytes ? bytes_of(class_of(u32(bytes)))
                                : (bytes + slab_bytes - 1) & -size_t(slab_bytes);
}

/// The size of a block; zero if its slab holds none.
/// @pre `holds(block)`
inline __device__ size_t size_of(const void* block) {
    Header header{load(header_of(u32(offset_of(block) / slab_bytes)))};
    return header.is_small() ? bytes_of(header.size_class()) : size_t(header.count()) * slab_bytes;
}

/// Frees `block`, or reports that it is not a live one.
/// @pre `holds(block)`
inline __device__ void release(void* block) {
    u64 offset = offset_of(block);
    u32 slab = u32(offset / slab_bytes), within = u32(offset % slab_bytes);
    Header header{load(header_of(slab))};
    u32 size_class = min(header.size_class(), classes - 1), bytes = bytes_of(size_class);
    u32 slot = quotient(within, bytes);
    if (!header.is_small() || slot * bytes != within || within + bytes > slab_bytes)
        return release_rare(block, header);

    // Lanes that allocated together and free together hold neighbours, in order. One frees them
    // all.
    u32 lanes = active_lanes();
    Peers peers(lanes, 64 * slab + slot / 64);
    bool in_order = __shfl_sync(lanes, slot, peers.leader()) + peers.rank() == slot;
    bool together = (__ballot_sync(lanes, !in_order) & peers.mask) == 0;
    __syncwarp(lanes);
    if (!together || peers.rank() == 0) {
        u64 bits = low_bits(together ? peers.count() : 1) << slot % 64;
        u64 twice = or_after_all(bitmap_of(slab).words[slot / 64], bits) & bits;
        if (twice != bits)
            count_holes(slab, size_class, __popcll(bits ^ twice));
        if (twice != 0)
            report(Fault::double_free, u64(block) + (bit_from(twice, 0) - slot % 64) * bytes);
    }
    __syncwarp(lanes);
}

} // namespace nestra::detail::heap
