// `malloc` and `free` for kernels, from a heap that grows as they need it.
//
// A program built with nvcc holds a `nestra::Heap` on the host. Rust needs no set-up.
#pragma once

#if !defined(__CUDACC__)
#include <nestra/heap/host.hpp>
#else

#include <nestra/heap/allocate.cuh>
#include <nestra/heap/bytes.cuh>
#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR) && !defined(NESTRA_MODULE)
#include <nestra/heap/unit.cuh>
#endif

namespace nestra {
namespace detail::heap {

/// Whether `pointer`, which is not in the heap, leads into an upload.
inline __device__ bool is_uploaded(const void* pointer) {
    const Uploads& uploads = *global<Uploads>(module_link.uploads);
    for (u64 i = 0, count = load(uploads.count); i < count; i++)
        if (u64(pointer) - load(uploads.ranges[i].start) < load(uploads.ranges[i].bytes))
            return true;
    return false;
}

/// The checks of `NESTRA_HEAP_CHECK`: reports a pointer that is neither in a slab nor in an upload.
inline __device__ __noinline__ bool passes_check(const void* pointer) {
    bool known = holds(pointer) ? offset_of(pointer) / slab_bytes < load(control().total)
                                : !pointer || is_uploaded(pointer);
    if (!known)
        report(Fault::foreign_free, u64(pointer));
    return known;
}

} // namespace detail::heap

/// A block of at least `bytes`, aligned to 16. Any thread may free it, in this kernel or a later
/// one.
/// @return Null if the heap is at its limit. The host's next wait is then an error.
inline __device__ void* malloc(size_t bytes) { return detail::heap::allocate_raw(bytes, false); }

/// Like `malloc`, but null is no error.
inline __device__ void* try_malloc(size_t bytes) { return detail::heap::allocate_raw(bytes, true); }

/// Like `malloc`, at a multiple of `alignment`.
/// @pre `alignment` is a power of two up to 65,536; otherwise the result is null, and an error.
inline __device__ void* aligned_alloc(size_t alignment, size_t bytes) {
    if (alignment - 1 >= detail::heap::slab_bytes || (alignment & (alignment - 1)) != 0) {
        detail::heap::require_heap();
        detail::report(detail::Fault::bad_alignment, alignment);
        return nullptr;
    }
    // The class of a multiple of the alignment is such a multiple too.
    size_t whole = bytes == 0 ? alignment : ((bytes - 1) | (alignment - 1)) + 1;
    return malloc(whole < bytes ? bytes : whole);
}

/// Like `malloc`, for `count` zeroed elements of `size` bytes.
inline __device__ void* calloc(size_t count, size_t size) {
    void* block = malloc(detail::heap::product(count, size));
    if (block)
        detail::heap::clear(block, count * size);
    return block;
}

/// Frees a block. It ignores null, and pointers into an upload.
/// @note Freeing a block twice, or a pointer into the middle of one, makes the host's next wait an
///       error, unless the memory has been handed out again in between.
inline __device__ void free(void* block) {
    if (detail::module_link.uploads != 0 && !detail::heap::passes_check(block))
        return;
    if (detail::heap::holds(block))
        detail::heap::release(block);
}

/// A block of `bytes` that begins with the contents of `block`, which it replaces.
/// @pre `block` is null or from this heap. How long an array in an upload is, is not known here.
/// @return Null if it fails, which leaves `block` as it was.
inline __device__ void* realloc(void* block, size_t bytes) {
    if (!block)
        return malloc(bytes);
    size_t had = detail::heap::holds(block) ? detail::heap::size_of(block) : 0;
    if (had == 0) {
        detail::heap::require_heap();
        detail::report(detail::Fault::foreign_realloc, detail::u64(block));
        return nullptr;
    }
    bool shrinks = bytes <= had;
    if (shrinks && 2 * detail::heap::rounded(bytes) > had)
        return block;
    void* moved = detail::heap::allocate_raw(bytes, shrinks);
    if (!moved)
        return shrinks ? block : nullptr;
    detail::heap::copy(moved, block, shrinks ? bytes : had);
    detail::heap::release(block);
    return moved;
}

} // namespace nestra

#endif
