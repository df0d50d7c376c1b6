// CUDA C++ for a host compiler. This file is included in front of every emulated kernel source.
//
// The headers in this folder define CUDA's keywords, built-in variables and intrinsics. They may
// use `interface.hpp`, but no system header, because NVRTC has none either.
#pragma once

#define NESTRA_EMULATOR 1
#define __CUDACC__ 1
#define __CUDA_ARCH__ 750

#include "../interface.hpp"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

// The threads of a block are fibers of one OS thread, so they share its thread-local variables.
#define __shared__ thread_local

#define threadIdx (static_cast<const uint3&>(nestra_context.thread))
#define blockIdx (static_cast<const uint3&>(nestra_context.block))
#define blockDim (static_cast<const dim3&>(nestra_context.block_size))
#define gridDim (static_cast<const dim3&>(nestra_context.grid_size))
constexpr int warpSize = 32;

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;

extern "C" [[gnu::visibility("default"), gnu::format(printf, 1, 2)]] int printf(const char*, ...);

inline void* memcpy(void* to, const void* from, size_t bytes) {
    nestra_check_access(from, bytes, false);
    nestra_check_access(to, bytes, true);
    return __builtin_memcpy(to, from, bytes);
}

inline void* memset(void* to, int byte, size_t bytes) {
    nestra_check_access(to, bytes, true);
    return __builtin_memset(to, byte, bytes);
}

inline void* operator new(size_t, void* place) noexcept { return place; }
inline void* operator new[](size_t, void* place) noexcept { return place; }

// `__COUNTER__` tells one barrier from another, even if the compiler merges or duplicates the
// calls.
#define __syncthreads() __syncthreads_at(__COUNTER__)
#define __syncthreads_count(...) nestra_barrier(__COUNTER__, int(__VA_ARGS__))
#define __syncthreads_or(...) __syncthreads_or_at(__COUNTER__, __VA_ARGS__)
#define __syncthreads_and(...) __syncthreads_and_at(__COUNTER__, __VA_ARGS__)
inline void __syncthreads_at(int site) { nestra_barrier(site, false); }
inline int __syncthreads_or_at(int site, int vote) { return nestra_barrier(site, vote) != 0; }
inline int __syncthreads_and_at(int site, int vote) { return nestra_barrier(site, !vote) == 0; }

inline void __threadfence() { nestra_fence(); }
inline void __threadfence_block() { nestra_fence(); }
inline void __threadfence_system() { nestra_fence(); }

inline long long clock64() { return nestra_clock(); }
inline long clock() { return nestra_clock(); }

/// Sleeps for at most a millisecond, as a GPU does, and lets the other threads run meanwhile.
inline void __nanosleep(unsigned nanoseconds) {
    long long end = nestra_clock() + (nanoseconds < 1000000 ? nanoseconds : 1000000);
    do {
        nestra_yield(false);
    } while (nestra_clock() < end);
}

[[noreturn]] inline void __trap() { nestra_abort("called __trap()"); }
#ifndef __clang__
#define __builtin_assume(condition) void()
#endif

// Loads and stores with cache hints. Kernels poll with the loads that bypass a cache, so those let
// the other threads run.
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldlu(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return nestra_yield(false), *address; }
template <class T> T __ldcv(const T* address) { return __ldcg(address); }
template <class T, class V> void __stwb(T* address, V value) { *address = value; }
template <class T, class V> void __stcg(T* address, V value) { *address = value; }
template <class T, class V> void __stcs(T* address, V value) { *address = value; }
template <class T, class V> void __stwt(T* address, V value) { *address = value; }

#define assert(...)                                                                                \
    ((__VA_ARGS__) ? void() : nestra_abort("failed the assertion `" #__VA_ARGS__ "`"))

#include "atomics.hpp"
#include "bits.hpp"
#include "conversions.hpp"
#include "inline_checks.hpp"
#include "math.hpp"
#include "vectors.hpp"
#include "warp.hpp"
