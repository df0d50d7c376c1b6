// CUDA's math functions and bit intrinsics, by way of the host's C library.
#pragma once

// Declares the C library's `name` and `namef`, and the overload of `name` for floats.
#define NESTRA_MATH(Result, FloatResult, name, doubles, floats, arguments)                         \
    extern "C" [[gnu::visibility("default")]] Result name doubles noexcept;                        \
    extern "C" [[gnu::visibility("default")]] FloatResult name##f floats noexcept;                 \
    inline FloatResult name floats { return name##f arguments; }

// As under NVRTC, integers and mixed arguments are ambiguous.
#define NESTRA_MATH_1_TO(Result, FloatResult, name)                                                \
    NESTRA_MATH(Result, FloatResult, name, (double), (float x), (x))
#define NESTRA_MATH_1(name) NESTRA_MATH_1_TO(double, float, name)
#define NESTRA_MATH_2(name)                                                                        \
    NESTRA_MATH(double, float, name, (double, double), (float x, float y), (x, y))

// clang-format off
NESTRA_MATH_1(sqrt) NESTRA_MATH_1(cbrt) NESTRA_MATH_1(fabs)
NESTRA_MATH_1(sin) NESTRA_MATH_1(cos) NESTRA_MATH_1(tan)
NESTRA_MATH_1(asin) NESTRA_MATH_1(acos) NESTRA_MATH_1(atan)
NESTRA_MATH_1(sinh) NESTRA_MATH_1(cosh) NESTRA_MATH_1(tanh)
NESTRA_MATH_1(asinh) NESTRA_MATH_1(acosh) NESTRA_MATH_1(atanh)
NESTRA_MATH_1(exp) NESTRA_MATH_1(exp2) NESTRA_MATH_1(exp10) NESTRA_MATH_1(expm1)
NESTRA_MATH_1(log) NESTRA_MATH_1(log2) NESTRA_MATH_1(log10) NESTRA_MATH_1(log1p) NESTRA_MATH_1(logb)
NESTRA_MATH_1(erf) NESTRA_MATH_1(erfc) NESTRA_MATH_1(lgamma) NESTRA_MATH_1(tgamma)
NESTRA_MATH_1(floor) NESTRA_MATH_1(ceil) NESTRA_MATH_1(trunc)
NESTRA_MATH_1(round) NESTRA_MATH_1(rint) NESTRA_MATH_1(nearbyint)
NESTRA_MATH_1_TO(long, long, lround) NESTRA_MATH_1_TO(long long, long long, llround)
NESTRA_MATH_1_TO(long, long, lrint) NESTRA_MATH_1_TO(long long, long long, llrint)
NESTRA_MATH_1_TO(int, int, ilogb)
NESTRA_MATH_2(pow) NESTRA_MATH_2(atan2) NESTRA_MATH_2(hypot) NESTRA_MATH_2(fmod)
NESTRA_MATH_2(remainder) NESTRA_MATH_2(fmin) NESTRA_MATH_2(fmax) NESTRA_MATH_2(fdim)
NESTRA_MATH_2(copysign) NESTRA_MATH_2(nextafter)
NESTRA_MATH(double, float, fma, (double, double, double), (float x, float y, float z), (x, y, z))
NESTRA_MATH(double, float, ldexp, (double, int), (float x, int n), (x, n))
NESTRA_MATH(double, float, scalbn, (double, int), (float x, int n), (x, n))
NESTRA_MATH(double, float, frexp, (double, int*), (float x, int* n), (x, n))
NESTRA_MATH(double, float, modf, (double, double*), (float x, float* y), (x, y))
NESTRA_MATH(void, void, sincos, (double, double*, double*), (float x, float* s, float* c), (x, s, c))
// clang-format on

#undef NESTRA_MATH
#undef NESTRA_MATH_1_TO
#undef NESTRA_MATH_1
#undef NESTRA_MATH_2

                                                        inline double pow(double x, int n) {
    return pow(x, double(n));
}
inline float pow(float x, int n) { return powf(x, float(n)); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double sinpi(double x) { return sin(3.14159265358979323846 * remainder(x, 2.0)); }
inline double cospi(double x) { return cos(3.14159265358979323846 * remainder(x, 2.0)); }
inline float sinpif(float x) { return float(sinpi(x)); }
inline float cospif(float x) { return float(cospi(x)); }

template <class T> bool isnan(T x) { return __builtin_isnan(double(x)); }
template <class T> bool isinf(T x) { return __builtin_isinf(double(x)); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(double(x)); }
template <class T> bool signbit(T x) { return __builtin_signbit(double(x)); }

inline int abs(int x) { return x < 0 ? -x : x; }
inline long abs(long x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

#define NESTRA_MIN_MAX(A, B)                                                                       \
    inline auto min(A a, B b) { return a < b ? a : b; }                                            \
    inline auto max(A a, B b) { return a > b ? a : b; }
#define NESTRA_MIN_MAX_SIGNS(T)                                                                    \
    NESTRA_MIN_MAX(T, T)                                                                           \
    NESTRA_MIN_MAX(unsigned T, unsigned T)                                                         \
    NESTRA_MIN_MAX(T, unsigned T)                                                                  \
    NESTRA_MIN_MAX(unsigned T, T)
NESTRA_MIN_MAX_SIGNS(int)
NESTRA_MIN_MAX_SIGNS(long)
NESTRA_MIN_MAX_SIGNS(long long)
#undef NESTRA_MIN_MAX
#undef NESTRA_MIN_MAX_SIGNS

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(double(a), b); }
inline double max(float a, double b) { return fmax(double(a), b); }
inline double min(double a, float b) { return fmin(a, double(b)); }
inline double max(double a, float b) { return fmax(a, double(b)); }

inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
