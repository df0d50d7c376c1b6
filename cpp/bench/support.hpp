// What the benchmarks share.
#pragma once

#include <nestra/nestra.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>

using Vectors = std::vector<std::vector<float>>;

inline void require(bool right, const char* what) {
    if (!right)
        throw std::runtime_error(what);
}

inline void check(cudaError_t status) {
    require(status == cudaSuccess, cudaGetErrorString(status));
}

/// The median in ms of `runs` warm calls, or the time of one. A result is destroyed after the clock
/// has stopped.
template <class Call> double median(Call call, int runs = 15) {
    std::vector<double> times;
    for (int run = runs > 1 ? -2 : 0; run < runs; ++run) {
        const auto start = std::chrono::steady_clock::now();
        [[maybe_unused]] const auto result = call();
        const std::chrono::duration<double, std::milli> time =
            std::chrono::steady_clock::now() - start;
        if (run >= 0)
            times.push_back(time.count());
    }
    std::sort(times.begin(), times.end());
    return times[runs / 2];
}

inline void print_device() {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    cudaDeviceProp device;
    check(cudaGetDeviceProperties(&device, 0));
    std::printf("%s; times in ms\n\n", device.name);
}

/// Rows of random lengths, in which neighbours differ.
inline Vectors random_rows(int count, int shortest, int longest) {
    std::mt19937 random(7);
    Vectors rows(count);
    for (auto& row : rows) {
        row.resize(std::uniform_int_distribution(shortest, longest)(random));
        std::iota(row.begin(), row.end(), float(random() >> 10));
    }
    return rows;
}

struct Row {
    float* data;
    int length;
    float sum;
};

inline void describe(nestra::Fields& f, Row& row) { f.array(row.data, row.length); }

struct Table {
    float** rows;
    int *lengths, count;
};

inline void describe(nestra::Fields& f, Table& t) {
    f.array(t.lengths, t.count);
    f.array(t.rows, t.count, [&](std::size_t i) { return t.lengths[i]; });
}

/// Raw pointers to the rows of some vectors, in the forms that C programs have.
struct RawRows {
    explicit RawRows(Vectors& vectors) {
        for (auto& row : vectors) {
            pointers.push_back(row.data());
            lengths.push_back(int(row.size()));
            structs.push_back({row.data(), int(row.size()), 0});
        }
    }

    Table table() { return {pointers.data(), lengths.data(), int(lengths.size())}; }

    std::vector<float*> pointers;
    std::vector<int> lengths;
    std::vector<Row> structs;
};
