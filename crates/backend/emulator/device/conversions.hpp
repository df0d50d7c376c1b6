// CUDA's intrinsics that turn one type of number into another.
#pragma once

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
    return __longlong_as_double((unsigned long long)high << 32 | unsigned(low));
}
inline float __double2float_rn(double x) { return float(x); }

namespace nestra::emulator {

/// Returns the `T` nearest to the whole number `x`. As on a GPU, NaN gives 0 if both types have 32
/// bits, and otherwise a value with only the top bit set.
template <class T, class From> T saturate(double x) {
    constexpr T top = T(1ull << (8 * sizeof(T) - 1)), least = top < 0 ? top : 0, most = ~least;
    if (x != x)
        return sizeof(T) == 4 && sizeof(From) == 4 ? 0 : top;
    return x <= double(least) ? least : x >= double(most) ? most : T(x);
}

} // namespace nestra::emulator

#define NESTRA_ROUND(From, name, To, mode, round)                                                  \
    inline To __##From##2##name##_##mode(From x) {                                                 \
        return nestra::emulator::saturate<To, From>(__builtin_##round(x));                         \
    }

#define NESTRA_CONVERT(Real, name, Whole)                                                          \
    NESTRA_ROUND(Real, name, Whole, rn, rint)                                                      \
    NESTRA_ROUND(Real, name, Whole, rz, trunc)                                                     \
    NESTRA_ROUND(Real, name, Whole, ru, ceil)                                                      \
    NESTRA_ROUND(Real, name, Whole, rd, floor)                                                     \
    inline Real __##name##2##Real##_rn(Whole x) { return Real(x); }

NESTRA_CONVERT(float, int, int)
NESTRA_CONVERT(float, uint, unsigned)
NESTRA_CONVERT(float, ll, long long)
NESTRA_CONVERT(float, ull, unsigned long long)
NESTRA_CONVERT(double, int, int)
NESTRA_CONVERT(double, uint, unsigned)
NESTRA_CONVERT(double, ll, long long)
NESTRA_CONVERT(double, ull, unsigned long long)

#undef NESTRA_ROUND
#undef NESTRA_CONVERT
