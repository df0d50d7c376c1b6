// `crates/kernel` includes this header at the start of every source that it compiles, for Rust or
// for Python.
#pragma once

#include <nestra/containers.cuh>
#include <nestra/detail/signature.cuh>
#include <nestra/heap.cuh>
#include <nestra/loops.cuh>

// `NESTRA_SYMBOL` marks a variable that the host fills with containers. CUDA allows a variable to
// have a destructor only if it is `extern`, and defines the variable all the same. The elements
// belong to an upload, so the destructor must not run on the emulator either. There, an empty
// `__cxa_atexit` keeps it from being registered. The emulator accepts a variable without the mark
// too, and the priority lets the host tell the two apart.
#ifdef NESTRA_EMULATOR
#define NESTRA_SYMBOL __attribute__((init_priority(101)))
extern "C" int __cxa_atexit(void (*)(void*), void*, void*) noexcept { return 0; }
#else
#pragma nv_diag_suppress 20044
#define NESTRA_SYMBOL extern
#endif

// Asserts the offset of a member. The type is the last argument, because it may contain commas.
// NVRTC has no `offsetof`.
#ifdef __CUDACC_RTC__
#define NESTRA_DETAIL_ASSERT_OFFSET(offset, member, ...)                                           \
    static_assert(size_t(__INTADDR__(&((__VA_ARGS__*)0)->member)) == offset)
#else
#define NESTRA_DETAIL_ASSERT_OFFSET(offset, member, ...)                                           \
    static_assert(__builtin_offsetof(__VA_ARGS__, member) == offset)
#endif
