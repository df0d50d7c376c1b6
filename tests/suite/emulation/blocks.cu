// Barriers and shared memory.
using Ints = nestra::Vec<int>;

__device__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void tree_sum(const Ints* in, Ints* out) {
    extern __shared__ int part[];
    part[threadIdx.x] = thread() < in->size() ? (*in)[thread()] : 0;
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            part[threadIdx.x] += part[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        (*out)[blockIdx.x] = part[0];
}

/// Half of the threads leave before each barrier.
__global__ void shrinking_maximum(const Ints* in, Ints* out) {
    __shared__ int part[256];
    part[threadIdx.x] = (*in)[thread()];
    for (int half = 128; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x >= half)
            return;
        part[threadIdx.x] = max(part[threadIdx.x], part[threadIdx.x + half]);
    }
    (*out)[blockIdx.x] = part[0];
}

__global__ void scan_by_doubling(const Ints* in, Ints* out) {
    __shared__ int sums[2][1024];
    int side = 0;
    sums[0][threadIdx.x] = (*in)[thread()];
    for (int step = 1; step < blockDim.x; step *= 2, side ^= 1) {
        __syncthreads();
        int before = threadIdx.x >= step ? sums[side][threadIdx.x - step] : 0;
        sums[side ^ 1][threadIdx.x] = sums[side][threadIdx.x] + before;
    }
    (*out)[thread()] = sums[side][threadIdx.x];
}

/// Keeps the odd numbers of one block's worth, in order.
__global__ void compact(const Ints* in, Ints* out) {
    __shared__ int counts[32];
    int x = (*in)[threadIdx.x], lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    unsigned kept = __ballot_sync(~0u, x % 2);
    if (lane == 0)
        counts[warp] = __popc(kept);
    __syncthreads();
    int at = __popc(kept & ((1u << lane) - 1));
    for (int before = 0; before < warp; before++)
        at += counts[before];
    if (x % 2)
        (*out)[at] = x;
}

__global__ void transpose(const Ints* in, Ints* out) {
    constexpr int rows = 70, columns = 45;
    __shared__ int tile[32][33];
    int left = blockIdx.x * 32, top = blockIdx.y * 32, x = threadIdx.x;
    for (int y = threadIdx.y; y < 32; y += blockDim.y)
        if (top + y < rows && left + x < columns)
            tile[y][x] = (*in)[(top + y) * columns + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += blockDim.y)
        if (left + y < columns && top + x < rows)
            (*out)[(left + y) * rows + top + x] = tile[x][y];
}

__global__ void square_matrix(const Ints* in, Ints* out) {
    __shared__ float a[16][16], b[16][16];
    int n = gridDim.x * 16, x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        a[y][x] = (*in)[row * n + start + x];
        b[y][x] = (*in)[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++)
            sum += a[y][k] * b[k][x];
        __syncthreads();
    }
    (*out)[row * n + column] = sum;
}

__constant__ int weights[5] = {1, -2, 3, -4, 5};

__global__ void stencil(const Ints* in, Ints* out) {
    __shared__ int window[64 + 4];
    for (int i = threadIdx.x; i < 64 + 4; i += 64)
        window[i] = __ldg(&(*in)[blockIdx.x * 64 + i]);
    __syncthreads();
    for (int i = 0; i < 5; i++)
        (*out)[thread()] += weights[i] * window[threadIdx.x + i];
}

__global__ void counting_barriers(const Ints* in, Ints* out) {
    int x = (*in)[thread()];
    int odd = __syncthreads_count(x % 2), zero = __syncthreads_or(x == 0);
    int no_one = __syncthreads_and(x != 1);
    (*out)[thread()] = odd * 4 + !!zero * 2 + !!no_one;
}

/// Swaps neighbours until no thread has anything to swap.
__global__ void sort_until_quiet(const Ints* in, Ints* out) {
    __shared__ int row[128];
    for (int i = threadIdx.x; i < 128; i += 64)
        row[i] = (*in)[i];
    for (bool swapped = true; __syncthreads_or(swapped);) {
        swapped = false;
        for (int i = 2 * threadIdx.x, phase = 0; phase < 2; i++, phase++) {
            if (i < 127 && row[i] > row[i + 1]) {
                int larger = row[i];
                row[i] = row[i + 1], row[i + 1] = larger, swapped = true;
            }
            __syncthreads();
        }
    }
    for (int i = threadIdx.x; i < 128; i += 64)
        (*out)[i] = row[i];
}

__noinline__ __device__ void end_thread_if(bool ends) {
    if (ends)
#ifdef NESTRA_EMULATOR
        nestra_exit_thread();
#else
        asm volatile("exit;");
#endif
}

/// Threads end inside a function, both before a barrier and while others wait at one.
__global__ void exit_from_a_function(const Ints* in, Ints* out) {
    __shared__ int row[96];
    int x = row[threadIdx.x] = (*in)[thread()];
    end_thread_if(x % 4 == 0);
    __syncthreads();
    end_thread_if(x % 4 == 1);
    __syncthreads();
    (*out)[thread()] = row[95 - threadIdx.x] + 1;
}
