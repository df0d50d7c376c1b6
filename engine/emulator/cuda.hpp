// CUDA C++ for a host compiler: included in front of every emulated kernel source.
#pragma once

#include "interface.hpp"

#define NESTRA_EMULATOR 1
#define __CUDACC__ 1
#define __CUDA_ARCH__ 750

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

// The threads of a block are fibers of one system thread.
#define __shared__ thread_local

#define threadIdx (static_cast<const uint3&>(nestra_place.thread))
#define blockIdx (static_cast<const uint3&>(nestra_place.block))
#define blockDim (static_cast<const dim3&>(nestra_place.block_size))
#define gridDim (static_cast<const dim3&>(nestra_place.grid_size))
constexpr int warpSize = 32;

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;

#pragma GCC visibility push(default)
extern "C" {
int printf(const char* format, ...) __attribute__((format(printf, 1, 2)));
void* memcpy(void* to, const void* from, size_t bytes) noexcept;
void* memset(void* to, int byte, size_t bytes) noexcept;
}
#pragma GCC visibility pop

inline void* operator new(size_t, void* place) noexcept { return place; }

inline void __syncthreads() { nestra_barrier(false); }
inline int __syncthreads_count(int vote) { return nestra_barrier(vote).yes; }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { nestra_yield(); }
[[noreturn]] inline void __trap() { nestra_abort("called __trap()"); }

template <class T> T __ldg(const T* address) { return *address; }

#define NESTRA_QUOTE_(text) #text
#define NESTRA_QUOTE(text) NESTRA_QUOTE_(text)
#define assert(condition)                                                                          \
    ((condition) ? void()                                                                          \
                 : nestra_abort("failed the assertion `" #condition "` at " __FILE__               \
                                ":" NESTRA_QUOTE(__LINE__)))

#include "atomics.hpp"
#include "math.hpp"
#include "vectors.hpp"
