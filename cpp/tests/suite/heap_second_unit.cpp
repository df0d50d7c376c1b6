// A second translation unit for heap.cpp, to show that units share one heap without -rdc.
#include <nestra/heap.cuh>

#ifdef __CUDACC__

static __global__ void free_blocks(void** blocks, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        nestra::free(blocks[i]);
}

void free_in_second_unit(void** blocks, int count, cudaStream_t stream) {
    free_blocks<<<1, 256, 0, stream>>>(blocks, count);
}

#endif
