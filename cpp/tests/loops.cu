// The device loops and the index checks, on each container of the C++ front end. These tests need a
// GPU. The Rust suite runs the same loops on the emulator.
#include <nestra/loops.cuh>
#include <nestra/nestra.hpp>

#include <cstdio>
#include <cstring>
#include <numeric>

using Vectors = std::vector<std::vector<unsigned>>;

int failures = 0;

void expect(bool passed, const char* what, const char* of) {
    if (!passed)
        std::printf("FAILED: %s, of %s\n", what, of), ++failures;
}

// Each of these is passed to a kernel by value, and gives it the rows.
template <class Layout> struct OfLayout {
    Layout* rows;
    __device__ Layout& operator()() const { return *rows; }
};

struct OfVectors {
    Vectors* rows;
    __device__ auto operator()() const { return nestra::view(*rows); }
};

template <class Lengths> struct OfPointers {
    unsigned** rows;
    size_t count;
    Lengths lengths;
    __device__ auto operator()() const { return nestra::view(rows, count, lengths); }
};

struct Record {
    int id;
    std::vector<unsigned> values;
};
void describe(nestra::Fields& f, Record& record) { f.member(record.values); }

struct OfRecords {
    std::vector<Record>* records;
    __device__ auto operator()() const {
        return nestra::view(nestra::view(*records), &Record::values);
    }
};

__host__ __device__ unsigned mark(size_t row, size_t column) { return 1 + 1000 * row + column; }

/// Marks each element. The addition is atomic, so an element that two threads get is marked twice.
template <class Of> __global__ void balanced(Of of) {
    nestra::for_each_element(of(), [](auto& x, size_t i, size_t j) { atomicAdd(&x, mark(i, j)); });
}

template <class Of> __global__ void staged(Of of) {
    __shared__ unsigned buffer[1000];
    auto&& rows = of();
    for (auto i : nestra::blocks(rows.size()))
        nestra::edit_staged(rows[i], buffer, [&](auto& piece, size_t first) {
            for (auto j : nestra::threads(piece.size()))
                piece[piece.size() - 1 - j] += mark(i, first + piece.size() - 1 - j);
        });
}

/// Counts the elements of each row that have been marked `times` times.
template <class Of> __global__ void count_marked(Of of, unsigned times, int* counts) {
    nestra::sum_rows(
        of(), [=](unsigned x, size_t i, size_t j) { return x == times * mark(i, j); },
        [=](size_t i, int count) { atomicAdd(&counts[i], count); });
}

template <class Of> __global__ void poke(Of of, long long i, long long j) { of()[i][j] = 0; }

template <class Call> bool fails(const std::string& text, Call call) {
    try {
        call();
        nestra::synchronize();
    } catch (const nestra::Error& error) {
        const bool matches = std::strstr(error.what(), text.c_str());
        if (!matches)
            std::puts(error.what());
        return matches && error.kind() == nestra::ErrorKind::kernel;
    }
    return false;
}

/// Runs every loop and check on the rows that `of` gives. The rows must hold zeros, and have
/// `lengths`.
template <class Of> void test(const char* name, Of of, const std::vector<int>& lengths) {
    const size_t n = lengths.size();
    const auto all_marked = [&](unsigned times) {
        const auto counts = nestra::allocate<int*>(n);
        count_marked<<<5 * times, 64>>>(of, times, counts.get());
        std::vector<int> found(n);
        counts.download_into(found.data());
        return found == lengths;
    };
    balanced<<<1, 32>>>(of);
    balanced<<<dim3(7, 3), dim3(16, 6)>>>(of);
    balanced<<<20000, 256>>>(of);
    expect(all_marked(3), "the balanced loop", name);
    staged<<<500, 100>>>(of);
    expect(all_marked(4), "staging", name);

    // Launches that overlap, and replays of a graph, share indexes.
    cudaStream_t streams[4];
    for (auto& stream : streams)
        cudaStreamCreate(&stream);
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
    balanced<<<3000, 128, 0, streams[0]>>>(of);
    cudaStreamEndCapture(streams[0], &graph);
    cudaGraphInstantiate(&replay, graph, 0);
    for (int i = 0; i < 12; ++i) {
        balanced<<<40 + 500 * i, 64, 0, streams[i % 4]>>>(of);
        cudaGraphLaunch(replay, streams[0]);
    }
    expect(all_marked(28), "launches on several streams", name);
    cudaGraphExecDestroy(replay), cudaGraphDestroy(graph);
    for (auto stream : streams)
        cudaStreamDestroy(stream);

    const auto beyond = [](long long i) { return "index " + std::to_string(i) + " is out of"; };
    expect(fails(beyond(n), [&] { poke<<<1, 1>>>(of, n, 0); }), "the check of a row", name);
    expect(fails(beyond(lengths[0]), [&] { poke<<<1, 1>>>(of, 0, lengths[0]); }),
           "the check of a column", name);
    expect(fails("multiple of 32", [&] { balanced<<<2, 33>>>(of); }), "a bad block", name);
}

template <class Handle> void test_layout(const char* name, Handle d, const std::vector<int>& all) {
    test(name, OfLayout<std::remove_pointer_t<decltype(d.get())>>{d.get()}, all);
}

template <class Length> void test_all(int count, Length length) {
    std::vector<int> lengths;
    Vectors rows;
    std::vector<Record> records;
    std::vector<unsigned*> pointers;
    for (int i = 0; i < count; ++i) {
        lengths.push_back(length(i));
        pointers.push_back(rows.emplace_back(lengths[i]).data());
        records.push_back({i, rows[i]});
    }
    test_layout("flat rows", nestra::upload_flat(rows), lengths);
    test_layout("interleaved rows", nestra::upload_interleaved(rows), lengths);
    test("vectors", OfVectors{nestra::upload(rows).get()}, lengths);
    test("records", OfRecords{nestra::upload(records).get()}, lengths);
    const auto table = nestra::upload(pointers.data(), count, length);
    const auto counts = nestra::upload(lengths.data(), count);
    test("pointers", OfPointers<int*>{table.get(), rows.size(), counts.get()}, lengths);
    if (lengths == std::vector(count, lengths[0])) {
        test_layout("pitched rows", nestra::upload_pitched(rows), lengths);
        auto block = nestra::upload_pitched(rows);
        test("pitched pointers", OfPointers<int>{block.row_pointers(), rows.size(), lengths[0]},
             lengths);
    }
}

/// Only the threads below `in_grid` that are also below `in_block` in their block reach the loops.
__global__ void guarded(int loop, unsigned in_grid, unsigned in_block) {
    if (blockIdx.x * blockDim.x + threadIdx.x < in_grid && threadIdx.x < in_block) {
        if (loop == 0)
            for (auto i : nestra::grid(5000))
                NESTRA_ASSERT(i < 5000, "an index");
        if (loop == 1)
            for (auto i : nestra::warps(5000))
                for (auto j : nestra::lanes(40))
                    NESTRA_ASSERT(i < 5000 && j < 40, "an index");
        if (loop == 2)
            for (auto i : nestra::blocks(5000))
                for (auto j : nestra::threads(i % 300))
                    NESTRA_ASSERT(j < 300, "an index");
    }
}

/// This guard keeps out only threads that have no index.
__global__ void guarded_by_length() {
    for (auto i : nestra::blocks(5000))
        if (threadIdx.x < i % 300)
            for (auto j : nestra::threads(i % 300))
                NESTRA_ASSERT(j < 300, "an index");
}

void test_guards() {
    for (int loop = 0; loop < 3; ++loop) {
        const auto skips = [&](unsigned in_grid, unsigned in_block) {
            return fails("work was skipped", [&] { guarded<<<4, 256>>>(loop, in_grid, in_block); });
        };
        expect(skips(990, 256) && skips(256, 256) && skips(1024, 1) && skips(1024, 128), "a guard",
               "a grid-stride loop");
        expect(skips(1000, 256) && skips(1024, 250), "a guard inside a warp", "a grid-stride loop");
        expect(!skips(1024, 256), "no guard", "a grid-stride loop");
    }
    expect(!fails("work was skipped", [] { guarded_by_length<<<4, 256>>>(); }), "a harmless guard",
           "a grid-stride loop");
}

int main() {
    test_all(1, [](size_t) { return 0; });
    test_all(100, [](size_t) { return 9001; });
    test_all(5000, [](size_t) { return 7; });
    test_all(3000, [](size_t i) { return int(i * 7919 % 400); });
    test_all(70'000, [](size_t i) { return i % 20'000 == 9 ? 300'000 : int(i * 7919 % 17); });
    test_guards();
    std::printf("%d failed\n", failures);
    return failures > 0;
}
