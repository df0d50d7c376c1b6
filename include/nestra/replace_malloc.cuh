// Makes `malloc`, `calloc`, `realloc`, `free`, `new` and `delete` use nestra's heap in all the
// device code of this translation unit. Host code keeps using the C library.
#pragma once

#include <nestra/heap.cuh>

#ifdef __CUDA_ARCH__

#ifndef NESTRA_EMULATOR
// These two warnings are about an inline `operator new`, and about a host function that is
// redeclared as a device function too.
#pragma nv_diagnostic push
#pragma nv_diag_suppress 2620, 20040
#endif

#if defined(__CUDACC_RTC__) || defined(NESTRA_EMULATOR)
#define NESTRA_C_FUNCTION extern "C" inline __device__
#define NESTRA_NO_THROW
#else
// The definitions must match the C library's declarations, which host code still uses.
#define NESTRA_C_FUNCTION extern "C" inline __host__ __device__
#define NESTRA_NO_THROW noexcept
#endif

NESTRA_C_FUNCTION void* malloc(size_t bytes) NESTRA_NO_THROW { return nestra::malloc(bytes); }
NESTRA_C_FUNCTION void free(void* block) NESTRA_NO_THROW { nestra::free(block); }
NESTRA_C_FUNCTION void* calloc(size_t count, size_t size) NESTRA_NO_THROW {
    return nestra::calloc(count, size);
}
NESTRA_C_FUNCTION void* realloc(void* block, size_t bytes) NESTRA_NO_THROW {
    return nestra::realloc(block, bytes);
}

#undef NESTRA_C_FUNCTION
#undef NESTRA_NO_THROW

inline __device__ void* operator new(size_t bytes) { return nestra::malloc(bytes); }
inline __device__ void operator delete(void* block) noexcept { nestra::free(block); }
inline __device__ void operator delete(void* block, size_t) noexcept { nestra::free(block); }

// For a type with a constructor and no destructor, nvcc stores the element count just before the
// array without allocating space for it. CUDA's own blocks have a header there, so these blocks get
// 16 extra bytes in front.
inline __device__ void* operator new[](size_t bytes) {
    char* block = static_cast<char*>(nestra::malloc(bytes + 16 < bytes ? bytes : bytes + 16));
    return block ? block + 16 : nullptr;
}
inline __device__ void operator delete[](void* array) noexcept {
    if (nestra::detail::heap::contains(array))
        array = static_cast<char*>(array) - 16;
    nestra::free(array);
}
inline __device__ void operator delete[](void* array, size_t) noexcept { operator delete[](array); }

#ifndef NESTRA_EMULATOR
#pragma nv_diagnostic pop
#endif

#endif
