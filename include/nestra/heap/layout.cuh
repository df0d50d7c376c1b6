// The heap's sizes and bookkeeping. `engine/src/heap/layout.rs` is the host's view of them.
//
// The heap is a row of slabs. A slab is empty, or is cut into blocks of one size class, or is part
// of one large block. All bookkeeping lies outside the slabs, and zeros are a heap of no slabs.
#pragma once

#include <nestra/detail/link.cuh>

namespace nestra::detail::heap {

constexpr u32 slab_bytes = 64 << 10;
constexpr u32 classes = 40;
/// The size of the largest class.
constexpr u32 small_bytes = 32 << 10;
constexpr u32 max_shards = 256;

/// Classes are 16 bytes apart up to 128, and then there are four to each doubling.
/// @pre `bytes <= small_bytes`
inline __device__ u32 class_of(u32 bytes) {
    u32 last = max(bytes, 1u) - 1, magnitude = 31 - __clz(last | 64);
    return 4 * (magnitude - 6) + (last >> (magnitude - 2));
}

inline __device__ u32 bytes_of(u32 size_class) {
    return (size_class % 4 + (size_class < 4 ? 1 : 5)) << (max(size_class / 4, 1u) + 3);
}

/// `a / b` in three instructions. The half keeps the result clear of a float's rounding.
/// @pre `a <= 1 << 16`
inline __device__ u32 quotient(u32 a, u32 b) { return u32(__fdividef(a + 0.5f, float(b))); }

/// The blocks in a slab of this class.
inline __device__ u32 slots_of(u32 size_class) {
    return quotient(slab_bytes, bytes_of(size_class));
}

/// What a slab is used for. It is zero for an empty slab, and for all but the first of a large
/// block.
struct Header {
    u32 bits;

    static __device__ Header small(u32 size_class) { return {(size_class + 1) << 24}; }
    static __device__ Header large(u32 slabs) { return {0xffu << 24 | slabs}; }

    __device__ u32 size_class() const { return (bits >> 24) - 1; }
    __device__ bool is_small() const { return size_class() < classes; }
    __device__ bool is_large() const { return bits >> 24 == 0xff; }
    /// A small slab's holes that nobody has been promised, or a large block's slabs.
    __device__ u32 count() const { return bits & 0xffffff; }
};

/// The bookkeeping of 64 slabs. Each `u64` has a bit for each of them.
struct alignas(128) Region {
    u64 empty;
    /// Set for every slab of the class that has holes, and perhaps for others.
    u64 with_holes[classes];
    /// A sector each: every free goes to one, and the cache serves a line's requests in turn.
    alignas(128) u32 headers[64][8];
};
static_assert(sizeof(Region) == 2432);

/// One bit for each block of a small slab, set from when it is freed until it is handed out again.
struct alignas(32) Bitmap {
    u64 words[64];
};

/// Words that change at different rates are in different cache lines.
struct Control {
    /// The host writes these two while no kernel runs, so they may be cached.
    alignas(128) u32 shard_mask;
    u32 limit;
    /// The slabs that exist, and a count that is odd while a thread is adding more.
    alignas(128) u32 total;
    u32 growth_round;
    /// The low half counts the slabs in use, and the high half the times that some came back.
    alignas(128) u64 usage;
    alignas(128) u32 peak;
    /// The cursors ever opened, and how many had been when all were last closed.
    alignas(128) u64 opened;
    alignas(128) u32 closed;
    u32 closing_lock;
    /// Where the last search ended, and the last one that failed.
    alignas(128) u32 rover;
    u64 hopeless;
    alignas(128) u64 cursors[max_shards][classes];
};
static_assert(sizeof(Control) == 82816);

/// In host memory. All counts are slabs.
struct Mailbox {
    /// The device writes these: the size that it waits for, and whether it gave up waiting.
    u64 wanted, stalled;
    /// The host writes these: the size that is mapped, and the most that it can be for now.
    u64 granted, ceiling;
};

/// In host memory: the address ranges of the uploads.
struct Uploads {
    u64 count;
    struct {
        u64 start, bytes;
    } ranges[4095];
};

inline __device__ Control& control() { return *global<Control>(module_link.control); }
inline __device__ Mailbox& mailbox() { return *global<Mailbox>(module_link.mailbox); }
inline __device__ Region& region(u32 index) { return global<Region>(module_link.regions)[index]; }
inline __device__ u32& header_of(u32 slab) { return region(slab / 64).headers[slab % 64][0]; }
inline __device__ Bitmap& bitmap_of(u32 slab) { return global<Bitmap>(module_link.bitmaps)[slab]; }

inline __device__ void* address_of(u32 slab, u32 offset) {
    return global<char>(module_link.blocks) + (u64(slab) * slab_bytes + offset);
}

inline __device__ u64 offset_of(const void* pointer) { return u64(pointer) - module_link.blocks; }

/// Whether `pointer` leads into the heap, and not to an upload or to nothing.
inline __device__ bool holds(const void* pointer) {
    return offset_of(pointer) < module_link.block_bytes;
}

} // namespace nestra::detail::heap
