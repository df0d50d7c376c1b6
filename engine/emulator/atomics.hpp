// CUDA's atomics, for exactly the types that CUDA has them for.
#pragma once

namespace nestra::emulator {

/// Replaces `*address` with `change(old)` atomically, and returns the old value.
template <class T, class Change> T update(T* address, Change change) {
    T old, next;
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    do {
        next = change(old);
    } while (
        !__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
    return old;
}

/// A thread whose swap fails is usually waiting for another, so it lets the others run.
template <class T> T compare_and_swap(T* address, T expected, T value) {
    if (!__atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST))
        nestra_yield();
    return expected;
}

} // namespace nestra::emulator

#define NESTRA_ATOMIC(name, T, result)                                                             \
    inline T name(T* address, T value) {                                                           \
        return nestra::emulator::update(address, [=]([[maybe_unused]] T old) { return result; });  \
    }                                                                                              \
    inline T name##_block(T* address, T value) { return name(address, value); }                    \
    inline T name##_system(T* address, T value) { return name(address, value); }

#define NESTRA_ATOMIC_INTEGERS(name, result)                                                       \
    NESTRA_ATOMIC(name, int, result)                                                               \
    NESTRA_ATOMIC(name, unsigned, result)                                                          \
    NESTRA_ATOMIC(name, unsigned long long, result)

#define NESTRA_ATOMIC_CAS(T)                                                                       \
    inline T atomicCAS(T* address, T expected, T value) {                                          \
        return nestra::emulator::compare_and_swap(address, expected, value);                       \
    }

// Sums wrap, so they are formed without a sign.
NESTRA_ATOMIC_INTEGERS(atomicAdd, 0u + old + value)
NESTRA_ATOMIC(atomicAdd, float, old + value)
NESTRA_ATOMIC(atomicAdd, double, old + value)
NESTRA_ATOMIC(atomicSub, int, 0u + old - value)
NESTRA_ATOMIC(atomicSub, unsigned, old - value)
NESTRA_ATOMIC_INTEGERS(atomicExch, value)
NESTRA_ATOMIC(atomicExch, float, value)
NESTRA_ATOMIC_INTEGERS(atomicMin, value < old ? value : old)
NESTRA_ATOMIC(atomicMin, long long, value < old ? value : old)
NESTRA_ATOMIC_INTEGERS(atomicMax, value > old ? value : old)
NESTRA_ATOMIC(atomicMax, long long, value > old ? value : old)
NESTRA_ATOMIC_INTEGERS(atomicAnd, (old & value))
NESTRA_ATOMIC_INTEGERS(atomicOr, old | value)
NESTRA_ATOMIC_INTEGERS(atomicXor, old ^ value)
NESTRA_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
NESTRA_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
NESTRA_ATOMIC_CAS(int)
NESTRA_ATOMIC_CAS(unsigned)
NESTRA_ATOMIC_CAS(unsigned short)
NESTRA_ATOMIC_CAS(unsigned long long)

#undef NESTRA_ATOMIC
#undef NESTRA_ATOMIC_INTEGERS
#undef NESTRA_ATOMIC_CAS
