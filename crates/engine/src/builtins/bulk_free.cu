// What the host has a kernel do to the heap, so that the allocator's rules exist only once. Any
// grid will do for each kernel.
#include <nestra/grid.cuh>
#include <nestra/heap/cursor.cuh>

namespace nestra::detail::heap {

/// Frees the large block that `slab` is a part of, if there is one. Only the first slab of such a
/// block has a header, so the search goes backward.
inline __device__ void release_large_block_at(u32 slab) {
    for (u32 first = slab + 1; first-- > 0;) {
        SlabHeader header{load(header_of(first))};
        if (header.is_large() && slab - first < header.count() &&
            header.count() <= control().total - first &&
            atomicCAS(&header_of(first), header.bits, 0u) == header.bits)
            release_slabs({first, header.count()});
        if (header.bits != 0 || load(region(first / 64).empty) >> first % 64 & 1)
            return;
    }
}

/// Frees the live block that holds the byte at `offset`, if there is one. Several threads may name
/// the same block.
/// @pre All cursors are closed, and no thread allocates.
inline __device__ void release_block_at(u64 offset) {
    u32 slab = u32(offset / slab_bytes);
    SlabHeader header{load(header_of(slab))};
    if (!header.is_small())
        return release_large_block_at(slab);
    u32 slot = quotient(u32(offset % slab_bytes), bytes_of(header.size_class()));
    u64 bit = 1ull << slot % 64;
    if (slot < slots_of(header.size_class()) &&
        !(atomic_or_release(bitmap_of(slab).words[slot / 64], bit) & bit))
        add_free_count(slab, header.size_class(), 1);
}

} // namespace nestra::detail::heap

/// Closes every cursor, so that the metadata says exactly which blocks are live.
extern "C" __global__ void nestra_close_cursors() {
    using namespace nestra::detail::heap;
    for (size_t i : nestra::grid((control().shard_mask + 1) * classes)) {
        auto& cursor = control().cursors[i / classes][i % classes];
        if (Cursor{nestra::detail::load(cursor)}.is_open())
            close(cursor, i % classes);
    }
}

/// Frees the live blocks that `count` pointers lead into, and ignores all other pointers. The
/// pointers lie `stride` pointers apart. The first `slabs` of the heap have memory.
extern "C" __global__ void nestra_bulk_free(void* const* pointers, size_t count, size_t stride,
                                            size_t slabs) {
    using namespace nestra::detail::heap;
    for (size_t i : nestra::grid(count)) {
        size_t offset = offset_of(pointers[i * stride]);
        if (offset / slab_bytes < slabs && offset / slab_bytes < control().total)
            release_block_at(offset);
    }
}
