// How the threads of nestra's own device code talk to each other. All that differs between a GPU
// and the emulator is here.
#pragma once

#include <nestra/detail/libc.cuh>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "nestra's device code needs compute capability 7.0 or later: compile with -arch=sm_70 or up"
#endif

namespace nestra::detail {

using u32 = unsigned;
using u64 = unsigned long long;

/// Changes whenever `exit_thread` ends a thread, so that others can tell what it may have left.
inline __device__ u32& early_exits() {
    static u32 count;
    return count;
}

#ifdef NESTRA_EMULATOR

inline u32 lane() { return emulator::lane(); }
inline u32 processor() { return blockIdx.x % 4; }
inline u64 nanoseconds() { return clock64(); }
inline void fence() { __threadfence(); }
inline u64 or_after_all(u64& word, u64 bits) { return atomicOr(&word, bits); }
inline void add_after_all(u64& word, u64 amount) { atomicAdd(&word, amount); }
template <class T> T* global(u64 address) { return reinterpret_cast<T*>(address); }
[[noreturn]] inline void exit_thread() {
    atomicAdd(&early_exits(), 1u);
    nestra_exit_thread();
}

#else

/// This thread's number in its warp.
inline __device__ u32 lane() {
    u32 number;
    asm("mov.u32 %0, %%laneid;" : "=r"(number));
    return number;
}

/// The multiprocessor that this thread is on, or was on a moment ago.
inline __device__ u32 processor() {
    u32 number;
    // Preemption changes it, so the compiler must not read it twice for one use.
    asm volatile("mov.u32 %0, %%smid;" : "=r"(number));
    return number;
}

inline __device__ u64 nanoseconds() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

/// Orders this thread's earlier accesses before its later ones, for the whole device.
inline __device__ void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

/// An atomic that follows all earlier accesses. Unlike a fence, it keeps the L1 cache.
inline __device__ u64 or_after_all(u64& word, u64 bits) {
    u64 old;
    asm volatile("atom.release.gpu.or.b64 %0, [%1], %2;"
                 : "=l"(old)
                 : "l"(&word), "l"(bits)
                 : "memory");
    return old;
}

inline __device__ void add_after_all(u64& word, u64 amount) {
    asm volatile("red.release.gpu.add.u64 [%0], %1;" ::"l"(&word), "l"(amount) : "memory");
}

/// A pointer that the compiler knows to be to global memory.
template <class T> __device__ T* global(u64 address) {
    return static_cast<T*>(__cvta_global_to_generic(address));
}

/// Ends this thread without running destructors. Barriers stop waiting for it.
/// @pre It holds no lock.
[[noreturn]] inline __device__ void exit_thread() {
    atomicAdd(&early_exits(), 1u);
    asm volatile("exit;" ::: "memory");
    __builtin_unreachable();
}

#endif

/// Reads past the L1 cache, which other multiprocessors do not keep up to date.
template <class T> __device__ T load(const T& word) {
    return *const_cast<const volatile T*>(&word);
}
template <class T, class V> __device__ void store(T& word, V value) {
    *const_cast<volatile T*>(&word) = T(value);
}

inline __device__ bool try_lock(u32& lock) {
    if (load(lock) != 0 || atomicExch(&lock, 1u) != 0)
        return false;
    fence();
    return true;
}

inline __device__ void unlock(u32& lock) {
    fence();
    store(lock, 0);
}

/// The pauses of a wait, which get longer so that many waiters leave the memory system free.
struct Backoff {
    u32 longest;
    u32 next = 128;

    __device__ void pause() {
        __nanosleep(next);
        next = min(next + next / 4, longest);
    }
};

/// The lanes that run together with this one now. Use it in place of `__activemask()`.
///
/// ptxas takes `__activemask()` to be the same in all lanes that later run together, and checks
/// only the first lane's mask before a `_sync` operation. But lanes that asked at different times
/// can come to run together, and those of the second group then shuffle with lanes that have not
/// arrived. Adding this lane's own bit changes no value, and makes ptxas check each lane's mask.
inline __device__ u32 active_lanes() { return __activemask() | 1u << lane(); }

/// The lanes of a warp that have the same key, and this lane's place among them.
struct Peers {
    u32 mask;

    /// @pre All of `lanes` make this call.
    template <class Key> __device__ Peers(u32 lanes, Key key) {
        mask = __match_any_sync(lanes, key);
    }

    __device__ u32 count() const { return __popc(mask); }
    __device__ u32 rank() const { return __popc(mask & ((1u << lane()) - 1)); }
    __device__ int leader() const { return __ffs(mask) - 1; }
};

/// Numbers that differ between threads and calls, to send them to different places.
struct Dice {
    u32 state;

    __device__ Dice() { state = u32(clock64()) + (processor() << 20) + (lane() << 27); }

    __device__ u32 below(u32 bound) {
        state = (state ^ state >> 15) * 0x2c1b3c6du + 0x9e3779b9u;
        state = (state ^ state >> 13) * 0x297a2d39u;
        return __umulhi(state, bound);
    }
};

/// The `count` lowest bits, from 0 to 64.
inline __device__ u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

/// The first set bit at or after `from`, going round.
/// @pre There is one.
inline __device__ u32 bit_from(u64 bits, u32 from) {
    u64 ahead = bits & ~0ull << from;
    return __ffsll(ahead ? ahead : bits) - 1;
}

/// The set bit that has `before` others below it.
/// @pre There is one.
inline __device__ u32 nth_bit(u64 bits, u32 before) {
    u32 bit = 0;
    for (u32 step = 32; step > 0; step /= 2)
        if (u32(__popcll(bits & low_bits(bit + step))) <= before)
            bit += step;
    return bit;
}

} // namespace nestra::detail
