// Goes in front of every source that the Rust front compiles.
#pragma once

#include <nestra/containers.cuh>
#include <nestra/detail/signature.cuh>
#include <nestra/heap.cuh>
#include <nestra/loops.cuh>

// Marks a variable that Rust fills with containers. CUDA lets a variable have a destructor only if
// it is `extern`, and defines it all the same. The elements belong to the upload, so the destructor
// must not run on the emulator either.
#ifdef NESTRA_EMULATOR
#define NESTRA_SYMBOL
extern "C" int __cxa_atexit(void (*)(void*), void*, void*) noexcept { return 0; }
#else
#pragma nv_diag_suppress 20044
#define NESTRA_SYMBOL extern
#endif

// The type comes last, since it may hold commas. NVRTC has no `offsetof`.
#ifdef __CUDACC_RTC__
#define NESTRA_ASSERT_OFFSET(offset, member, ...)                                                  \
    static_assert(size_t(__INTADDR__(&((__VA_ARGS__*)0)->member)) == offset)
#else
#define NESTRA_ASSERT_OFFSET(offset, member, ...)                                                  \
    static_assert(__builtin_offsetof(__VA_ARGS__, member) == offset)
#endif
