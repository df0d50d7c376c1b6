// CUDA's atomics, for exactly the types that CUDA has them for.
#pragma once

namespace nestra::emulator {

/// Replaces `*address` with `change(old)` atomically, and returns the old value. The other threads
/// then get to run, because this thread may be spinning on them, and on a GPU they would make
/// progress meanwhile.
template <class T, class Change> T update(T* address, Change change) {
    T old, next;
    __atomic_load(address, &old, __ATOMIC_SEQ_CST);
    do {
        next = change(old);
    } while (!__atomic_compare_exchange(address, &old, &next, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST));
    nestra_yield(old != next);
    return old;
}

template <class T> T compare_and_swap(T* address, T expected, T value) {
    return update(address, [=](T old) { return old == expected ? value : old; });
}

} // namespace nestra::emulator

// The atomics are templates, so that only those in use take time to compile.
#define NESTRA_ATOMIC(name, T, result)                                                             \
    template <int = 0> T name(T* address, T value) {                                               \
        return nestra::emulator::update(address,                                                   \
                                        [=]([[maybe_unused]] T old) -> T { return result; });      \
    }                                                                                              \
    template <int N = 0> T name##_block(T* address, T value) { return name<N>(address, value); }   \
    template <int N = 0> T name##_system(T* address, T value) { return name<N>(address, value); }

#define NESTRA_ATOMIC_INTEGERS(name, result)                                                       \
    NESTRA_ATOMIC(name, int, result)                                                               \
    NESTRA_ATOMIC(name, unsigned, result)                                                          \
    NESTRA_ATOMIC(name, unsigned long long, result)

#define NESTRA_ATOMIC_CAS(name, T)                                                                 \
    template <int = 0> T name(T* address, T expected, T value) {                                   \
        return nestra::emulator::compare_and_swap(address, expected, value);                       \
    }

#define NESTRA_ATOMIC_CAS_SCOPES(T)                                                                \
    NESTRA_ATOMIC_CAS(atomicCAS, T)                                                                \
    NESTRA_ATOMIC_CAS(atomicCAS_block, T)                                                          \
    NESTRA_ATOMIC_CAS(atomicCAS_system, T)

// Sums must wrap on overflow, so they are computed as unsigned numbers.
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
NESTRA_ATOMIC(atomicAnd, long long, (old & value))
NESTRA_ATOMIC_INTEGERS(atomicOr, old | value)
NESTRA_ATOMIC(atomicOr, long long, old | value)
NESTRA_ATOMIC_INTEGERS(atomicXor, old ^ value)
NESTRA_ATOMIC(atomicXor, long long, old ^ value)
NESTRA_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
NESTRA_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
NESTRA_ATOMIC_CAS_SCOPES(int)
NESTRA_ATOMIC_CAS_SCOPES(unsigned)
NESTRA_ATOMIC_CAS_SCOPES(unsigned long long)
NESTRA_ATOMIC_CAS(atomicCAS, unsigned short)

#undef NESTRA_ATOMIC
#undef NESTRA_ATOMIC_INTEGERS
#undef NESTRA_ATOMIC_CAS
#undef NESTRA_ATOMIC_CAS_SCOPES
