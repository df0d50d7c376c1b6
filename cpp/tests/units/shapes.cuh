// Classes that two translation units list. main.cu has the test.
#pragma once

#include <nestra/nestra.hpp>

struct Shape {
    __host__ __device__ virtual int corners() const = 0;
};
struct Square : Shape {
    __host__ __device__ int corners() const override { return 4; }
};
struct Triangle final : Shape {
    __host__ __device__ int corners() const override { return 3; }
};
NESTRA_PLAIN(Square);
NESTRA_PLAIN(Triangle);
NESTRA_DERIVED(Shape, Square, Triangle);

/// Adds the corners of `shape` to `total`, in a kernel of other.cu.
void count_elsewhere(const Shape* shape, int* total);
