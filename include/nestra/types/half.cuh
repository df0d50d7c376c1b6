// Floating-point numbers of 16 bits. They only store: arithmetic on them is that of `float`.
#pragma once

namespace nestra {
namespace detail {

/// A number with a sign, `15 - Fraction` bits of exponent and `Fraction` bits of fraction.
template <int Fraction> struct Float16 {
    /// The encoding, which is that of CUDA's `__half` or `__nv_bfloat16`.
    unsigned short bits;

    Float16() = default;
    /// Rounds `number` to the nearest value, and to the even one in a tie.
    __device__ Float16(float number) : bits(encode(number)) {}

    __device__ operator float() const {
        if constexpr (Fraction == 7)
            return __uint_as_float(unsigned(bits) << 16);
        float number;
#ifdef NESTRA_EMULATOR
        const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
        number = rest >= 0x7c00u << 13 ? __uint_as_float(sign | rest | 0x7f800000u)
                                       : __uint_as_float(sign | rest) * 0x1p112f;
#else
        asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
#endif
        return number;
    }

    __device__ Float16& operator+=(float other) { return *this = *this + other; }
    __device__ Float16& operator-=(float other) { return *this = *this - other; }
    __device__ Float16& operator*=(float other) { return *this = *this * other; }
    __device__ Float16& operator/=(float other) { return *this = *this / other; }

  private:
    /// Drops the last `count` bits of `word`, and rounds to even.
    __device__ static unsigned round_off(unsigned word, int count) {
        return (word + (1u << (count - 1)) - 1 + (word >> count & 1)) >> count;
    }

    __device__ static unsigned short encode(float number) {
        if (number != number)
            return 0x7fff;
        const unsigned word = __float_as_uint(number);
        if constexpr (Fraction == 7)
            return round_off(word, 16);
#ifdef NESTRA_EMULATOR
        const unsigned sign = word >> 16 & 0x8000, rest = word & 0x7fffffff;
        if (rest >= 143u << 23)
            return sign | 0x7c00;
        if (rest >= 113u << 23)
            return sign | round_off(rest - (112u << 23), 13);
        // Adding a half rounds a subnormal number to its last place, which is 2 to the -24.
        return sign | (__float_as_uint(__uint_as_float(rest) + 0.5f) - __float_as_uint(0.5f));
#else
        unsigned short rounded;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(number));
        return rounded;
#endif
    }
};

} // namespace detail

/// An IEEE 754 number of half precision. It converts to and from `float`.
using Half = detail::Float16<10>;
/// A number in the bfloat16 format. It converts to and from `float`.
using BFloat16 = detail::Float16<7>;

} // namespace nestra
