// Frees blocks.
//
// A free first sets the block's bit in the slab's bitmap, and then counts the block in the slab's
// header. So every block that is counted can be found in the bitmap. The thread that counts a
// slab's last block releases the slab, for any size class to use.
#pragma once

#include <nestra/detail/fault.cuh>
#include <nestra/heap/slabs.cuh>

namespace nestra::detail::heap {

inline __device__ u64& partial_mask(u32 slab, u32 size_class) {
    return region(slab / 64).partial[size_class];
}

/// Adds `freed` to the number of freed blocks in `slab`, and releases the slab if all its blocks
/// are now free.
/// @pre The bits of those blocks are set.
inline __device__ void add_free_count(u32 slab, u32 size_class, u32 freed) {
    u32 before = SlabHeader{atomicAdd(&header_of(slab), freed)}.count();
    u64 bit = 1ull << slab % 64;
    if (before + freed == slots_of(size_class)) {
        store(header_of(slab), 0);
        if (before != 0)
            atomicAnd(&partial_mask(slab, size_class), ~bit);
        release_slabs({slab, 1});
    } else if (before == 0) {
        atomicOr(&partial_mask(slab, size_class), bit);
    }
}

/// Handles a pointer that is not the start of a small block. It frees a large block, and reports
/// anything else as a fault.
inline __device__ __noinline__ void release_slow(void* block, SlabHeader header) {
    u64 offset = offset_of(block);
    u32 slab = u32(offset / slab_bytes);
    bool large = header.is_large() && offset % slab_bytes == 0;
    if (large && atomicCAS(&header_of(slab), header.bits, 0u) == header.bits)
        release_slabs({slab, header.count()});
    else
        report_heap_fault(large ? Fault::double_free : Fault::foreign_free, u64(block));
}

/// Returns the size of the block that a request for `bytes` gets.
inline __device__ size_t rounded_size(size_t bytes) {
    return bytes <= small_bytes ? bytes_of(class_of(u32(bytes)))
                                : (bytes + slab_bytes - 1) & -size_t(slab_bytes);
}

/// Returns the size of `block`, or zero if its slab's header describes no block.
/// @pre `contains(block)`
inline __device__ size_t size_of(const void* block) {
    SlabHeader header{load(header_of(u32(offset_of(block) / slab_bytes)))};
    return header.is_small() ? bytes_of(header.size_class()) : size_t(header.count()) * slab_bytes;
}

/// Frees `block`, or reports a fault if it is not a live block.
/// @pre `contains(block)`
inline __device__ void release(void* block) {
    u64 offset = offset_of(block);
    u32 slab = u32(offset / slab_bytes), within = u32(offset % slab_bytes);
    SlabHeader header{load(header_of(slab))};
    u32 size_class = min(header.size_class(), classes - 1), bytes = bytes_of(size_class);
    u32 slot = quotient(within, bytes);
    if (!header.is_small() || slot * bytes != within || within + bytes > slab_bytes)
        return release_slow(block, header);

    // Lanes that allocated together and now free together hold neighbouring blocks, in lane order.
    // In that case one lane frees all their blocks.
    u32 lanes = active_lanes();
    Peers peers(lanes, 64 * slab + slot / 64);
    bool in_order = __shfl_sync(lanes, slot, peers.leader()) + peers.rank() == slot;
    bool together = (__ballot_sync(lanes, !in_order) & peers.mask) == 0;
    __syncwarp(lanes);
    if (!together || peers.rank() == 0) {
        u64 bits = low_bits(together ? peers.count() : 1) << slot % 64;
        u64 twice = atomic_or_release(bitmap_of(slab).words[slot / 64], bits) & bits;
        if (twice != bits)
            add_free_count(slab, size_class, __popcll(bits ^ twice));
        if (twice != 0)
            report_heap_fault(Fault::double_free,
                              u64(block) + (next_set_bit(twice, 0) - slot % 64) * bytes);
    }
    __syncwarp(lanes);
}

} // namespace nestra::detail::heap
