// One sparse matrix in three layouts with one kernel text, and a dense one that an unchanged
// float** kernel and cudaMemcpy2D share.
#include <nestra/loops.cuh>
#include <nestra/nestra.hpp>

#include <cstdio>

struct Entry {
    int column;
    float value;
};
NESTRA_PLAIN(Entry);

using Sparse = std::vector<std::vector<Entry>>;

template <class Rows> __device__ Rows& rows_at(Rows* rows) { return *rows; }
__device__ auto rows_at(Sparse* rows) { return nestra::view(*rows); }

/// y = m x
template <class Rows> __global__ void multiply(Rows* m, const float* x, float* y) {
    nestra::sum_rows(
        rows_at(m), [=](const Entry& e) { return e.value * x[e.column]; },
        [=](size_t i, float sum) { y[i] = sum; });
}

/// Scales row i by `by[i]`.
template <class Rows> __global__ void scale(Rows* m, const float* by) {
    nestra::for_each_element(rows_at(m), [=](Entry& e, size_t i, size_t) { e.value *= by[i]; });
}

__global__ void add_identity(float** m) { m[threadIdx.x][threadIdx.x] += 1; }

constexpr int N = 20'000;

/// Row i has `length(i)` ones, so that scaling it by i % 4 and summing it gives this.
int length(int i) { return i % 5000 == 1 ? N : i % 9; }
float expected(int i) { return float(length(i) * (i % 4)); }

template <class Handle> bool run(const char* name, const Handle& m) {
    std::vector<float> ones(N, 1), factors(N), y(N);
    for (int i = 0; i < N; ++i)
        factors[i] = float(i % 4);
    const auto x = nestra::upload(ones.data(), N), by = nestra::upload(factors.data(), N);
    const auto product = nestra::allocate<float*>(N);
    scale<<<128, 256>>>(m.get(), by.get());
    multiply<<<128, 256>>>(m.get(), x.get(), product.get());
    product.download_into(y.data());
    std::printf("%-11s takes %7zu bytes, and y[1] is %g\n", name, m.bytes(), y[1]);
    bool right = true;
    for (int i = 0; i < N; ++i)
        right &= y[i] == expected(i);
    return right;
}

int main() {
    Sparse sparse(N);
    for (int i = 0; i < N; ++i)
        for (int j = 0; j < length(i); ++j)
            sparse[i].push_back({(i + j) % N, 1});
    bool right = run("default", nestra::upload(sparse));
    right &= run("flat", nestra::upload_flat(sparse));
    right &= run("interleaved", nestra::upload_interleaved(sparse));

    float dense[3][3] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}, copy[3][3] = {};
    float* rows[] = {dense[0], dense[1], dense[2]};
    auto block = nestra::upload_pitched(rows, 3, 3);
    add_identity<<<1, 3>>>(block.row_pointers());
    cudaMemcpy2D(copy, sizeof copy[0], block.data(), block.pitch(), sizeof copy[0], 3,
                 cudaMemcpyDeviceToHost);
    block.download_into(rows);
    std::printf("pitched rows are %zu bytes apart, and end in %g\n", block.pitch(), copy[2][2]);
    return right && copy[2][2] == 10 && dense[1][1] == 6 ? 0 : 1;
}
