// What the host has a kernel do to the heap, so that the allocator's rules exist only once.
#include <nestra/grid.cuh>
#include <nestra/heap/cursor.cuh>

/// Frees `count` blocks, and closes every cursor, so that the bookkeeping says exactly what is
/// live. Any grid will do.
extern "C" __global__ void nestra_bulk_free(void* const* blocks, size_t count) {
    using namespace nestra::detail::heap;
    for (size_t i : nestra::grid(count))
        release(blocks[i]);
    for (size_t i : nestra::grid((control().shard_mask + 1) * classes)) {
        auto& cursor = control().cursors[i / classes][i % classes];
        if (Cursor{nestra::detail::load(cursor)}.is_open())
            close(cursor, i % classes);
    }
}
