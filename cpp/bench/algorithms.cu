// Times the algorithms for a whole launch beside CUB's, and verifies every result.
//
// The rows are `nestra::Vec`s whose elements lie end to end, as in an upload, so that CUB can take
// the same array.
#include "support.hpp"

#include <nestra/algorithm.cuh>
#include <nestra/random.cuh>

#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_sort.cuh>
#include <cub/device/device_select.cuh>
#include <thrust/device_vector.h>
#include <thrust/equal.h>

constexpr int THREADS = 256;
/// The elements are whole numbers from 0 to below this. For the scan they are smaller, so that a
/// sum is exact in any order.
constexpr int RANGE = 1 << 24, SMALL_RANGE = 4;

template <class T> using Array = thrust::device_vector<T>;
template <class T> T* raw(Array<T>& array) { return array.data().get(); }

/// The bytes of a `nestra::Vec<float>`.
struct Header {
    float* data;
    size_t size;
};

/// The bytes of a `nestra::Vec` of those.
struct Rows {
    Header* headers;
    size_t count;

    __device__ auto& operator()() {
        return reinterpret_cast<nestra::Vec<nestra::Vec<float>>&>(*this);
    }
};

struct IsInLowerHalf {
    __device__ bool operator()(float x) const { return x < RANGE / 2; }
};

__global__ void fill(Rows rows, float* values, size_t total, const int* offsets, int range) {
    for (auto i : nestra::grid(total))
        values[i] = nestra::Random(7, i).below(range);
    for (auto i : nestra::grid(rows.count))
        rows.headers[i] = {values + offsets[i], size_t(offsets[i + 1] - offsets[i])};
}

__global__ void sort(Rows rows) { nestra::sort_rows(rows()); }
__global__ void sort_by_function(Rows rows) {
    nestra::sort_rows(rows(), [](float a, float b) { return a < b; });
}
__global__ void retain(Rows rows) { nestra::retain_rows(rows(), IsInLowerHalf{}); }
__global__ void scan(Rows rows) { nestra::scan_rows(rows()); }

/// Compares each row with what one thread makes of its `original` elements.
template <bool Scans>
__global__ void verify(Rows rows, const float* original, const int* offsets, int* wrong) {
    for (auto i : nestra::grid(rows.count)) {
        const Header row = rows.headers[i];
        size_t length = 0;
        float sum = 0;
        bool differs = false;
        for (int j = offsets[i]; j < offsets[i + 1]; j++)
            if (Scans || IsInLowerHalf{}(original[j]))
                differs |= row.data[length++] != (Scans ? sum += original[j] : original[j]);
        if (differs || length != row.size)
            *wrong = 1;
    }
}

template <bool Aggregated> __global__ void add(float* total) {
    const float x = threadIdx.x % 2;
    if constexpr (Aggregated)
        nestra::atomic_sum(total, x);
    else
        atomicAdd(total, x);
}

/// The median time of `launch` on the device. `prepare` runs before each launch, and does not
/// count.
template <class Prepare, class Launch> double device_time(Prepare prepare, Launch launch) {
    cudaEvent_t start, end;
    check(cudaEventCreate(&start)), check(cudaEventCreate(&end));
    float times[7];
    for (float& time : times) {
        prepare();
        check(cudaEventRecord(start));
        launch();
        check(cudaEventRecord(end)), check(cudaEventSynchronize(end));
        check(cudaEventElapsedTime(&time, start, end));
    }
    check(cudaGetLastError()), check(cudaEventDestroy(start)), check(cudaEventDestroy(end));
    std::sort(times, times + 7);
    return times[3];
}

void report(const char* operation, const char* workload, double baseline, double ours) {
    std::printf("| %-22s | %-7s | %6.3f | %6.3f | %4.2f |\n", operation, workload, baseline, ours,
                ours / baseline);
}

/// `length(i)` is that of row `i`. The launches have `threads` threads, or for 0 one for each row.
template <class Length>
void measure(const char* name, size_t count, size_t threads, Length length) {
    std::vector<int> host_offsets(count + 1);
    for (size_t i = 0; i < count; i++)
        host_offsets[i + 1] = host_offsets[i] + int(length(i));
    const int total = host_offsets.back();
    Array<int> offsets(host_offsets), wrong(1), selected(1);
    Array<float> values(total), original(total), output(total);
    Array<Header> headers(count);
    const Rows rows{raw(headers), count};
    const unsigned blocks =
        unsigned((threads > 0 ? threads : std::max<size_t>(count, 1 << 18)) / THREADS);

    int range = RANGE;
    const auto prepare = [&] {
        fill<<<4096, THREADS>>>(rows, raw(values), total, raw(offsets), range);
    };
    const auto time_cub = [&](auto call) {
        size_t bytes = 0;
        check(call(nullptr, bytes));
        Array<char> room(bytes + 1);
        const double time = device_time(prepare, [&] { check(call(raw(room), bytes)); });
        original = values;
        return time;
    };
    const auto time_ours = [&](auto kernel) {
        return device_time(prepare, [&] { kernel<<<blocks, THREADS>>>(rows); });
    };

    double cub = time_cub([&](void* room, size_t& bytes) {
        return cub::DeviceSegmentedSort::SortKeys(room, bytes, raw(values), raw(output), total,
                                                  count, raw(offsets), raw(offsets) + 1);
    });
    report("sort_rows", name, cub, time_ours(sort));
    require(values == output, "a row is not sorted");
    report("sort_rows, with `less`", name, cub, time_ours(sort_by_function));
    require(values == output, "a row is not sorted by its function");

    cub = time_cub([&](void* room, size_t& bytes) {
        return cub::DeviceSelect::If(room, bytes, raw(values), raw(output), raw(selected), total,
                                     IsInLowerHalf{});
    });
    report("retain_rows", name, cub, time_ours(retain));
    verify<false><<<blocks, THREADS>>>(rows, raw(original), raw(offsets), raw(wrong));
    require(wrong[0] == 0, "a row has kept other elements");

    range = SMALL_RANGE;
    cub = time_cub([&](void* room, size_t& bytes) {
        return cub::DeviceScan::InclusiveSum(room, bytes, raw(values), raw(output), total);
    });
    report("scan_rows", name, cub, time_ours(scan));
    verify<true><<<blocks, THREADS>>>(rows, raw(original), raw(offsets), raw(wrong));
    require(wrong[0] == 0, "a row has other sums");
}

void measure_atomic_sum() {
    constexpr int count = 1 << 24;
    Array<float> total(1);
    const auto time = [&](auto kernel) {
        const double time = device_time([&] { total[0] = 0; },
                                        [&] { kernel<<<count / THREADS, THREADS>>>(raw(total)); });
        require(total[0] == count / 2, "the total is wrong");
        return time;
    };
    report("atomic_sum", "floats", time(add<false>), time(add<true>));
}

/// An optional argument is the number of threads in a launch.
int main(int argc, char** argv) {
    const size_t threads = argc > 1 ? std::stoul(argv[1]) : 0;
    print_device();
    std::puts("| operation | workload | baseline | nestra | ratio |");
    std::mt19937 random(7);
    measure("jagged", 1 << 20, threads, [&](size_t) { return random() % 65; });
    measure("uniform", 1 << 22, threads, [&](size_t) { return random() % 65; });
    measure("skewed", 1 << 22, threads,
            [&](size_t i) { return i % (1 << 18) ? random() % 17 : 2'000'000; });
    measure("falling", 1 << 20, threads, [](size_t i) { return 4'000'000 / (i + 1); });
    measure("even", 1 << 16, threads, [](size_t) { return 1000; });
    measure("few", 1 << 10, threads, [](size_t) { return 30'000; });
    measure_atomic_sum();
}
