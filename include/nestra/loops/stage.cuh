// A row in shared memory, piece by piece.
#pragma once

#include <nestra/loops/rows.cuh>
#include <nestra/loops/warp.cuh>

namespace nestra {
namespace detail::loops {

/// `Seen` is what `body` sees of a `T`. Unless that is `const`, each piece is stored back.
template <class Seen, class Strip, class T, class Body>
__device__ void stage(Strip row, T* buffer, size_t capacity, Body& body) {
    static_assert(__is_trivially_copyable(T), "nestra: only plain elements can be staged");
    NESTRA_ASSERT(capacity > 0, "a row cannot be staged in a buffer without room");
    expect_whole_block();
    for (size_t first = 0; first < row.size; first += capacity) {
        const size_t count = row.size - first < capacity ? row.size - first : capacity;
        for (size_t i : threads(count))
            buffer[i] = row[first + i];
        __syncthreads();
        const Row<Seen> piece(buffer, count);
        body(piece, first);
        __syncthreads();
        if constexpr (same<Seen, T>)
            for (size_t i : threads(count))
                row[first + i] = buffer[i];
    }
    if constexpr (same<Seen, T>)
        __syncthreads();
}

} // namespace detail::loops

/// Copies `row` to the shared `buffer`, as much as fits at a time, and calls `body(piece, first)`
/// for each piece in order. `piece` is a `Row<const T>` that starts at the column `first`. An
/// empty row has no piece. The barriers before and after each call are included.
/// @pre All threads of the block make this call, with the same row.
template <class Elements, class T, class Body>
__device__ void read_staged(Elements&& row, T* buffer, size_t capacity, Body body) {
    detail::loops::stage<const T>(detail::loops::strip_of(row, 0), buffer, capacity, body);
}

/// The same, with all of an array as the buffer.
template <class Elements, class T, size_t N, class Body>
__device__ void read_staged(Elements&& row, T (&buffer)[N], Body body) {
    read_staged(row, buffer, N, body);
}

/// Like `read_staged`, but each piece is a `Row<T>`, and is stored back to `row` after its call.
template <class Elements, class T, class Body>
__device__ void edit_staged(Elements&& row, T* buffer, size_t capacity, Body body) {
    detail::loops::stage<T>(detail::loops::strip_of(row, 0), buffer, capacity, body);
}

/// The same, with all of an array as the buffer.
template <class Elements, class T, size_t N, class Body>
__device__ void edit_staged(Elements&& row, T (&buffer)[N], Body body) {
    edit_staged(row, buffer, N, body);
}

} // namespace nestra
