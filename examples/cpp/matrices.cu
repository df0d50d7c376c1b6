// Serial C code that builds `double**` matrices with `malloc`, run in 10,000 threads. On CUDA's own
// heap of 8 MB it crashes. The two lines marked "nestra" are all that was added.
//
// usage: matrices [HEAP_LIMIT_BYTES]
#include <nestra/replace_malloc.cuh> // nestra

#include <cstdio>
#include <cstdlib>

constexpr int THREADS = 10000, N = 16;

__host__ __device__ double** new_matrix() {
    double** rows = (double**)malloc(N * sizeof(double*));
    for (int i = 0; i < N; i++)
        rows[i] = (double*)malloc(N * sizeof(double));
    return rows;
}

__host__ __device__ void free_matrix(double** rows) {
    for (int i = 0; i < N; i++)
        free(rows[i]);
    free(rows);
}

// The trace of the square of a matrix that depends on `seed`.
__host__ __device__ double trace_of_square(int seed) {
    double **a = new_matrix(), **square = new_matrix(), trace = 0;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            a[i][j] = (seed + i * j) % 7;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) {
            square[i][j] = 0;
            for (int k = 0; k < N; k++)
                square[i][j] += a[i][k] * a[k][j];
        }
    for (int i = 0; i < N; i++)
        trace += square[i][i];
    free_matrix(a);
    free_matrix(square);
    return trace;
}

__device__ double traces[THREADS];

__global__ void run() {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < THREADS)
        traces[i] = trace_of_square(i);
}

int main(int argc, char** argv) {
    nestra::Heap heap(argc > 1 ? atoll(argv[1]) : SIZE_MAX); // nestra

    static double results[THREADS];
    run<<<(THREADS + 63) / 64, 64>>>();
    cudaError_t status = cudaMemcpyFromSymbol(results, traces, sizeof results);
    if (status != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(status));
        exit(1);
    }
    int wrong = 0;
    for (int i = 0; i < THREADS; i++)
        wrong += results[i] != trace_of_square(i);
    printf("%d matrices were squared on the GPU, and %d differ from the CPU's\n", THREADS, wrong);
    return wrong != 0;
}
