// CUDA's vector types, with CUDA's alignments.
#pragma once

#define NESTRA_VECTORS_BUT_3(name, T)                                                              \
    struct name##1 { T x; };                                                                       \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                             \
    struct alignas(sizeof(T) < 8 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                  \
    inline name##1 make_##name##1(T x) { return {x}; }                                             \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                     \
    inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                             \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

#define NESTRA_VECTORS(name, T)                                                                    \
    struct name##3 { T x, y, z; };                                                                 \
    NESTRA_VECTORS_BUT_3(name, T)

NESTRA_VECTORS(char, signed char)
NESTRA_VECTORS(uchar, unsigned char)
NESTRA_VECTORS(short, short)
NESTRA_VECTORS(ushort, unsigned short)
NESTRA_VECTORS(int, int)
NESTRA_VECTORS_BUT_3(uint, unsigned)
NESTRA_VECTORS(long, long)
NESTRA_VECTORS(ulong, unsigned long)
NESTRA_VECTORS(longlong, long long)
NESTRA_VECTORS(ulonglong, unsigned long long)
NESTRA_VECTORS(float, float)
NESTRA_VECTORS(double, double)

#undef NESTRA_VECTORS
#undef NESTRA_VECTORS_BUT_3
