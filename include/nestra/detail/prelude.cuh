// Goes in front of every source that the Rust front compiles.
#pragma once

#include <nestra/containers.cuh>
#include <nestra/detail/signature.cuh>
#include <nestra/grid.cuh>

// The type comes last, since it may hold commas. NVRTC has no `offsetof`.
#ifdef __CUDACC_RTC__
#define NESTRA_ASSERT_OFFSET(offset, member, ...)                                                  \
    static_assert(size_t(__INTADDR__(&((__VA_ARGS__*)0)->member)) == offset)
#else
#define NESTRA_ASSERT_OFFSET(offset, member, ...)                                                  \
    static_assert(__builtin_offsetof(__VA_ARGS__, member) == offset)
#endif
