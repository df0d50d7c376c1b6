// Several arrays of different lengths behind one int**, on the device only, in place of a long
// list of parameters.
#include <nestra/nestra.hpp>

#include <cstdio>

enum { VALUES, HISTOGRAM, TOTAL, ARRAYS };
constexpr int N = 1000, BINS = 8;

__global__ void count(int** arrays) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= N)
        return;
    arrays[VALUES][i] = i * i;
    atomicAdd(&arrays[HISTOGRAM][i * i % BINS], 1);
    atomicAdd(&arrays[TOTAL][0], i);
}

int main() {
    const int lengths[ARRAYS] = {N, BINS, 1};
    auto arrays = nestra::allocate<int**>(ARRAYS, [&](int i) { return lengths[i]; });
    count<<<(N + 255) / 256, 256>>>(arrays.get());

    // Only what is asked for comes back.
    int histogram[BINS];
    arrays.part()[HISTOGRAM].read(histogram, BINS);
    const int total = arrays.part()[TOTAL][0].read();
    std::printf("%d of %d squares are 1 modulo %d; the total is %d\n", histogram[1], N, BINS,
                total);
    return histogram[1] == N / 2 && total == N * (N - 1) / 2 ? 0 : 1;
}
