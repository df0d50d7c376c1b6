// Indexes a std::vector in a kernel with no view. Build it with -std=c++20
// --expt-relaxed-constexpr.
#include <nestra/nestra.hpp>

#include <cstdio>

using Rows = std::vector<std::vector<float>>;

__host__ __device__ void double_row(Rows& rows, int i) {
    for (std::size_t j = 0; j < rows[i].size(); ++j)
        rows[i][j] *= 2;
}

__global__ void double_rows(Rows* rows) { double_row(*rows, threadIdx.x); }

int main() {
    Rows rows{{1, 2}, {}, {3}};
    auto d = nestra::upload(rows);
    double_rows<<<1, 3>>>(d.get());
    d.download_into(rows);
    std::printf("the last element is %g\n", rows[2][0]);
    return rows != Rows{{2, 4}, {}, {6}};
}
