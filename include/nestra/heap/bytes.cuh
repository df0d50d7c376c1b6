// Copies and clears blocks, using the widest words that their alignment allows. The device's own
// `memcpy` copies byte by byte.
#pragma once

#include <nestra/detail/sync.cuh>

namespace nestra::detail::heap {

/// Copies the whole words among `bytes`, and returns their size in bytes. Each thread keeps four
/// loads in flight.
template <class Word>
__device__ size_t copy_words(void* to, const void* from, size_t bytes, u32 rank, u32 threads) {
    auto* out = static_cast<Word*>(to);
    auto* in = static_cast<const Word*>(from);
    size_t words = bytes / sizeof(Word), at = rank;
    for (; at + 3 * threads < words; at += 4 * threads) {
        Word temporary[4];
        for (u32 i = 0; i < 4; i++)
            temporary[i] = in[at + i * threads];
        for (u32 i = 0; i < 4; i++)
            out[at + i * threads] = temporary[i];
    }
    for (; at < words; at += threads)
        out[at] = in[at];
    return words * sizeof(Word);
}

/// Copies `bytes` to the start of the heap block `block`. If several `threads` share the copy, each
/// passes its own `rank`.
inline __device__ __noinline__ void copy(void* block, const void* from, size_t bytes, u32 rank = 0,
                                         u32 threads = 1) {
    size_t done = u64(from) % 16 == 0  ? copy_words<uint4>(block, from, bytes, rank, threads)
                  : u64(from) % 4 == 0 ? copy_words<u32>(block, from, bytes, rank, threads)
                                       : 0;
    copy_words<char>(static_cast<char*>(block) + done, static_cast<const char*>(from) + done,
                     bytes - done, rank, threads);
}

/// Zeroes the first `bytes` of the heap block `block`, rounded up to a multiple of 16. Every block
/// is at least that large.
inline __device__ __noinline__ void clear(void* block, size_t bytes) {
    for (size_t at = 0; 16 * at < bytes; at++)
        static_cast<uint4*>(block)[at] = uint4{0, 0, 0, 0};
}

} // namespace nestra::detail::heap
