// CUDA's warp operations, for exactly the types that CUDA has them for.
#pragma once

namespace nestra::emulator {

inline unsigned lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T> T exchange(WarpOperation operation, unsigned mask, T value, unsigned source) {
    long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = nestra_warp(operation, mask, bits, source);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> unsigned match(WarpOperation operation, unsigned mask, T value) {
    long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return nestra_warp(operation, mask, bits, 0);
}

/// Returns the first lane of the calling lane's segment, when the warp is divided into segments of
/// `width` lanes.
inline unsigned first_lane(int width) {
    if (width < 1 || width > warpSize || (width & (width - 1)))
        nestra_abort("shuffled with a width that is not 1, 2, 4, 8, 16 or 32");
    return lane() & -width;
}

// These return the lane that each kind of shuffle reads. Only the low five bits of an operand
// count.
inline unsigned lane_at(int source, int width) {
    return first_lane(width) + (source & (width - 1));
}
inline unsigned lane_below(unsigned delta, int width) {
    return lane() >= first_lane(width) + delta % 32 ? lane() - delta % 32 : lane();
}
inline unsigned lane_above(unsigned delta, int width) {
    return lane() + delta % 32 < first_lane(width) + width ? lane() + delta % 32 : lane();
}
inline unsigned lane_across(int bits, int width) {
    return (lane() ^ (bits & 31)) < first_lane(width) + width ? lane() ^ (bits & 31) : lane();
}

} // namespace nestra::emulator

#define NESTRA_WARP(operation) nestra::emulator::WarpOperation::operation

inline unsigned __activemask() { return nestra_active_lanes(); }
inline void __syncwarp(unsigned mask = ~0u) { nestra_warp(NESTRA_WARP(sync), mask, 0, 0); }

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return nestra_warp(NESTRA_WARP(ballot), mask, vote, 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
inline int __uni_sync(unsigned mask, int vote) {
    return nestra_warp(NESTRA_WARP(match_all), mask, vote != 0, 0) != 0;
}

#define NESTRA_SHUFFLE(name, T, Operand, source)                                                   \
    inline T name(unsigned mask, T value, Operand operand, int width = warpSize) {                 \
        return nestra::emulator::exchange(NESTRA_WARP(shuffle), mask, value,                       \
                                          nestra::emulator::source(operand, width));               \
    }

#define NESTRA_EXCHANGES(T)                                                                        \
    NESTRA_SHUFFLE(__shfl_sync, T, int, lane_at)                                                   \
    NESTRA_SHUFFLE(__shfl_up_sync, T, unsigned, lane_below)                                        \
    NESTRA_SHUFFLE(__shfl_down_sync, T, unsigned, lane_above)                                      \
    NESTRA_SHUFFLE(__shfl_xor_sync, T, int, lane_across)                                           \
    inline unsigned __match_any_sync(unsigned mask, T value) {                                     \
        return nestra::emulator::match(NESTRA_WARP(match_any), mask, value);                       \
    }                                                                                              \
    inline unsigned __match_all_sync(unsigned mask, T value, int* all) {                           \
        unsigned lanes = nestra::emulator::match(NESTRA_WARP(match_all), mask, value);             \
        *all = lanes != 0;                                                                         \
        return lanes;                                                                              \
    }

#define NESTRA_REDUCE(name, T, operation)                                                          \
    inline T __reduce_##name##_sync(unsigned mask, T value) {                                      \
        return T(nestra_warp(NESTRA_WARP(operation), mask, value, 0));                             \
    }

NESTRA_EXCHANGES(int)
NESTRA_EXCHANGES(unsigned)
NESTRA_EXCHANGES(long)
NESTRA_EXCHANGES(unsigned long)
NESTRA_EXCHANGES(long long)
NESTRA_EXCHANGES(unsigned long long)
NESTRA_EXCHANGES(float)
NESTRA_EXCHANGES(double)
NESTRA_REDUCE(add, int, add)
NESTRA_REDUCE(min, int, min)
NESTRA_REDUCE(max, int, max)
NESTRA_REDUCE(add, unsigned, add)
NESTRA_REDUCE(min, unsigned, min)
NESTRA_REDUCE(max, unsigned, max)
NESTRA_REDUCE(and, unsigned, bit_and)
NESTRA_REDUCE(or, unsigned, bit_or)
NESTRA_REDUCE(xor, unsigned, bit_xor)

#undef NESTRA_WARP
#undef NESTRA_SHUFFLE
#undef NESTRA_EXCHANGES
#undef NESTRA_REDUCE
