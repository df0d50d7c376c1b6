// CUDA's math functions, by way of the host's C library.
#pragma once

// Declares the C library's `name` and `namef`, and the overload of `name` for floats.
#define NESTRA_MATH(Result, FloatResult, name, doubles, floats, arguments)                         \
    extern "C" [[gnu::visibility("default")]] Result name doubles noexcept;                        \
    extern "C" [[gnu::visibility("default")]] FloatResult name##f floats noexcept;                 \
    inline FloatResult name floats { return name##f arguments; }

// As under NVRTC, a call with integers or with mixed argument types is ambiguous.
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
NESTRA_MATH(double, float, remquo, (double, double, int*), (float x, float y, int* n), (x, y, n))
NESTRA_MATH(void, void, sincos, (double, double*, double*), (float x, float* s, float* c), (x, s, c))

#undef NESTRA_MATH
#undef NESTRA_MATH_1_TO
#undef NESTRA_MATH_1
#undef NESTRA_MATH_2

inline double pow(double x, int n) { return pow(x, double(n)); }
// clang-format on
inline float pow(float x, int n) { return powf(x, float(n)); }

// Defines `name` for doubles and floats, and `namef`.
#define NESTRA_DERIVED(name, result)                                                               \
    inline double name(double x) { return result; }                                                \
    inline float name##f(float x) { return float(name(double(x))); }                               \
    inline float name(float x) { return name##f(x); }

namespace nestra::emulator {

/// Returns sin(pi * (x + quarters / 2)). The result is exact where it is 0 or 1.
inline double shifted_sinpi(double x, int quarters) {
    int nearest = 0;
    double angle = 3.14159265358979323846 * remquo(x, 0.5, &nearest);
    quarters += nearest;
    double magnitude = quarters & 1 ? cos(angle) : sin(angle);
    return quarters & 2 ? 0 - magnitude : magnitude;
}

} // namespace nestra::emulator

NESTRA_DERIVED(rsqrt, 1 / sqrt(x))
NESTRA_DERIVED(rcbrt, 1 / cbrt(x))
NESTRA_DERIVED(sinpi, nestra::emulator::shifted_sinpi(x, 0))
NESTRA_DERIVED(cospi, nestra::emulator::shifted_sinpi(x, 1))
NESTRA_DERIVED(normcdf, 0.5 * erfc(x * -0.70710678118654752440))
#undef NESTRA_DERIVED

inline void sincospi(double x, double* s, double* c) { *s = sinpi(x), *c = cospi(x); }
inline void sincospif(float x, float* s, float* c) { *s = sinpif(x), *c = cospif(x); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return 1 / hypotf(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return float(norm3d(x, y, z)); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return float(rnorm3d(x, y, z)); }
inline double norm4d(double x, double y, double z, double w) { return hypot(norm3d(x, y, z), w); }
inline float norm4df(float x, float y, float z, float w) { return float(norm4d(x, y, z, w)); }
inline float fdividef(float x, float y) { return x / y; }
inline double nan(const char*) { return __builtin_nan(""); }
inline float nanf(const char*) { return __builtin_nanf(""); }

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

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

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
inline float __exp10f(float x) { return exp10f(x); }
inline void __sincosf(float x, float* s, float* c) { *s = sinf(x), *c = cosf(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

// Arithmetic that rounds to nearest, which is what the host does anyway.
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dsub_rn(double x, double y) { return x - y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline double __ddiv_rn(double x, double y) { return x / y; }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
