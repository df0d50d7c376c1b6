// The second translation unit of the test in main.cu.
#include "shapes.cuh"

static __global__ void count(const Shape* shape, int* total) { *total += shape->corners(); }

void count_elsewhere(const Shape* shape, int* total) { count<<<1, 1>>>(shape, total); }
