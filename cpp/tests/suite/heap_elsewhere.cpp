// A second translation unit, which is linked without -rdc.
#include <nestra/heap.cuh>

#ifdef __CUDACC__

static __global__ void give(void** blocks, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        nestra::free(blocks[i]);
}

void free_elsewhere(void** blocks, int count, cudaStream_t stream) {
    give<<<1, 256, 0, stream>>>(blocks, count);
}

#endif
