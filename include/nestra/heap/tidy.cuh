// What the host has a kernel do for it, so that the allocator's rules exist only once.
#pragma once

#include <nestra/grid.cuh>
#include <nestra/heap/cursor.cuh>

namespace nestra::detail::heap {

/// Frees `count` blocks, and closes every cursor, so that the bookkeeping says exactly what is
/// live.
inline __device__ void tidy(void* const* blocks, size_t count) {
    for (size_t i : grid(count))
        release(blocks[i]);
    for (size_t i : grid((control().shard_mask + 1) * classes)) {
        u64& cursor = control().cursors[i / classes][i % classes];
        if (Cursor{load(cursor)}.is_open())
            close(cursor, i % classes);
    }
}

} // namespace nestra::detail::heap
