// Times the balanced loop and the per-row sum in each layout, beside a kernel on one flat array and
// cub::DeviceSegmentedReduce, and verifies all results.
#include "support.hpp"

#include <nestra/loops.cuh>

#include <cub/device/device_segmented_reduce.cuh>

/// The factors of `x = x * a + b`. The product is exact, so a fused one gives the same.
constexpr float A = 0.5f, B = 1;
constexpr int THREADS = 256, BATCH = 10;

__global__ void on_array(float* values, size_t count, float a, float b) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] = values[i] * a + b;
}

template <class Rows> __device__ Rows& rows_at(Rows* rows) { return *rows; }
__device__ auto rows_at(Vectors* rows) { return nestra::view(*rows); }

template <class Rows> __global__ void balanced(Rows* rows, float a, float b) {
    nestra::for_each_element(rows_at(rows), [=](float& x) { x = x * a + b; });
}

template <class Rows> __global__ void sum(Rows* rows, float* sums) {
    nestra::sum_rows(rows_at(rows), [=](size_t i, float total) { sums[i] = total; });
}

unsigned blocks_for(size_t threads) { return unsigned((threads + THREADS - 1) / THREADS); }

template <class Launch> double time_of(Launch launch) {
    const auto batch = [&] {
        for (int i = 0; i < BATCH; ++i)
            launch();
        return nestra::synchronize(), true;
    };
    return median(batch, 7) / BATCH;
}

/// `length(i)` is that of row `i`. The numbers are so small that a sum is exact in any order.
template <class Length> void measure(const char* name, size_t count, Length length) {
    Vectors rows(count);
    std::vector<float> totals(count), found_totals(count);
    for (size_t i = 0; i < count; ++i) {
        rows[i].resize(length(i));
        for (size_t j = 0; j < rows[i].size(); ++j)
            totals[i] += rows[i][j] = float((i + j) % 7);
    }
    Vectors stepped = rows, found = rows;
    for (auto& row : stepped)
        for (float& x : row)
            x = x * A + B;

    const auto time_sum = [&](auto launch) {
        const auto sums = nestra::allocate<float*>(count);
        const double time = time_of([&, out = sums.get()] { launch(out); });
        sums.download_into(found_totals.data());
        require(found_totals == totals, "a sum is wrong");
        return time;
    };
    const auto time_step = [&](const auto& d, auto launch) {
        launch();
        d.download_into(found);
        require(found == stepped, "a loop gave other data");
        return time_of(launch);
    };

    auto flat = nestra::upload_flat(rows);
    const auto cub_sum = [&](void* room, size_t& bytes, float* out) {
        check(cub::DeviceSegmentedReduce::Sum(room, bytes, flat.values(), out, count,
                                              flat.offsets(), flat.offsets() + 1));
    };
    size_t bytes = 0;
    cub_sum(nullptr, bytes, nullptr);
    const auto room = nestra::allocate<char*>(bytes + 1);
    const double cub = time_sum([&, at = room.get()](float* out) { cub_sum(at, bytes, out); });
    const double array = time_step(flat, [&, n = flat.value_count()] {
        on_array<<<blocks_for(n), THREADS>>>(flat.values(), n, A, B);
    });

    const auto report = [&](const char* layout, const auto& d) {
        const unsigned blocks = std::max(blocks_for(count), 1024u);
        const double ours = time_sum([&](float* out) { sum<<<blocks, THREADS>>>(d.get(), out); });
        const double each = time_step(d, [&] { balanced<<<blocks, THREADS>>>(d.get(), A, B); });
        std::printf("| %-7s | %-11s | %5.3f | %5.3f | %4.2f | %5.3f | %5.3f | %5.2f |\n", name,
                    layout, array, each, each / array, cub, ours, cub / ours);
    };
    report("default", nestra::upload(rows));
    report("flat", nestra::upload_flat(rows));
    report("interleaved", nestra::upload_interleaved(rows));
    if (rows.front().size() * count == flat.value_count())
        report("pitched", nestra::upload_pitched(rows));
}

int main() {
    print_device();
    std::puts("| | layout | flat array | for_each_element | / flat | CUB | sum_rows | CUB / it |");
    std::mt19937 random(7);
    measure("uniform", 1 << 22, [&](size_t) { return random() % 65; });
    measure("skewed", 1 << 22, [&](size_t i) { return i % (1 << 18) ? random() % 17 : 2'000'000; });
    measure("falling", 1 << 20, [](size_t i) { return 4'000'000 / (i + 1); });
    measure("even", 1 << 16, [](size_t) { return 1000; });
}
