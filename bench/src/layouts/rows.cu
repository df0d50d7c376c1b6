// Each template is compiled for the default layout and for another. Its twin is by hand.

template <class Rows> __global__ void thread_per_row(Rows* rows, float a, float b) {
    for (auto i : nestra::grid(rows->size()))
        for (float& x : (*rows)[i])
            x = x * a + b;
}

template <class Rows> __global__ void block_per_row(Rows* rows, float a, float b) {
    auto& row = (*rows)[blockIdx.x];
    for (size_t j = threadIdx.x; j < row.size(); j += blockDim.x)
        row[j] = row[j] * a + b;
}

__global__ void pitched_thread_per_row(float* data, size_t stride, size_t rows, size_t columns,
                                       float a, float b) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < rows)
        for (size_t j = 0; j < columns; j++)
            data[i * stride + j] = data[i * stride + j] * a + b;
}

__global__ void pitched_block_per_row(float* data, size_t stride, size_t, size_t columns, float a,
                                      float b) {
    float* row = data + blockIdx.x * stride;
    for (size_t j = threadIdx.x; j < columns; j += blockDim.x)
        row[j] = row[j] * a + b;
}

/// Asks the cache for elements `from` to 31 of the `left` that start at `x`.
__device__ void ask([[maybe_unused]] unsigned from, [[maybe_unused]] const float* x,
                    [[maybe_unused]] size_t left, [[maybe_unused]] size_t stride) {
#ifndef NESTRA_EMULATOR
#pragma unroll
    for (unsigned i = from; i < 32; i++)
        if (i < left)
            asm volatile("prefetch.L2 [%0];" ::"l"(x + i * stride));
#endif
}

struct alignas(16) Head {
    size_t first, shape;
};

/// `base` is the start of the upload, and `heads` the address that it holds.
__global__ void interleaved_thread_per_row(char* base, size_t heads, size_t rows, float a,
                                           float b) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= rows)
        return;
    Head head = reinterpret_cast<Head*>(base + (heads - size_t(base)))[i];
    float* x = reinterpret_cast<float*>(base + (head.first - size_t(base)));
    size_t left = head.shape >> 8, stride = head.shape & 255;
    ask(1, x, left, stride);
    for (unsigned steps = 1; left > 0; steps++) {
        *x = *x * a + b;
        x += stride, left--;
        if (steps % 16 == 0)
            ask(16, x, left, stride);
    }
}

__device__ size_t word_at(size_t, const size_t* address) { return *address; }

/// The textbook layout: each 32 rows are padded to their longest.
__global__ void padded_thread_per_row(float* data, const size_t* starts, const unsigned* lengths,
                                      size_t rows, float a, float b) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= rows)
        return;
    float* x = data + starts[i / 32] + i % 32;
    for (unsigned left = lengths[i]; left > 0; left--, x += 32)
        *x = *x * a + b;
}
