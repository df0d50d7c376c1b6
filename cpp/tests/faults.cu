// Mistakes that need a GPU and a process of their own.
//
// usage: faults crash | moved | launch | stack | reset | overrun LENGTH | checks | unreported
#include <nestra/heap.cuh>
#include <nestra/nestra.hpp>

#include <cstdio>
#include <cstring>

__global__ void store(int** rows, int i, int j) { rows[i][j] = 1; }

/// The threads that a GPU can run at once would need more memory for their stacks than it has.
__global__ void store_from_large_stack(int** rows, int k) {
    volatile int large[120'000];
    for (int i = 0; i <= k; i++)
        large[i] = 1;
    rows[0][0] = large[k];
}

using Rows = std::vector<std::vector<int>>;

__global__ void store_viewed(Rows* rows, int i, int j) { nestra::view(*rows)[i][j] = 1; }
__global__ void store_by_value(nestra::View<std::vector<int>> rows, int i) { rows[i][0] = 2; }
__global__ void assert_positive(float x) { NESTRA_ASSERT(x > 0, "the mass is {}", x); }

template <class Call> bool throws(nestra::ErrorKind kind, const char* text, Call call) {
    try {
        call();
    } catch (const nestra::Error& error) {
        std::puts(error.what());
        return error.kind() == kind && std::strstr(error.what(), text);
    }
    return false;
}

/// Whether each failed check gives an error that says what happened, and leaves the device usable.
bool failed_checks_are_reported() {
    auto says = [](const char* text) {
        return throws(nestra::ErrorKind::kernel, text, [] { nestra::synchronize(); });
    };
    Rows host{{0}, {0, 0, 0}};
    auto rows = nestra::upload(host);
    store_viewed<<<1, 1>>>(rows.get(), 1, 3);
    bool passed = says("[1]` (length 3), in block (0,0,0), thread (0,0,0)");
    passed &= throws(nestra::ErrorKind::poisoned, "(length 3)", [&] { rows.download(); });
    rows.update(host);
    store_by_value<<<4, 64>>>(rows.value(), -1);
    passed &= says("index -1 is out of bounds for `std::vector<");
    assert_positive<<<1, 1>>>(-0.5f);
    passed &= says("the mass is -0.5");
    {
        nestra::Heap heap;
        store_viewed<<<1, 1>>>(rows.get(), 0, 7);
        passed &= says("index 7 is out of bounds");
    }
    store_viewed<<<1, 1>>>(rows.get(), 2, 0);
    passed &= says("index 2 is out of bounds");
    rows.update(host);
    store_viewed<<<1, 1>>>(rows.get(), 1, 2);
    rows.download_into(host);
    return passed && host == Rows{{0}, {0, 0, 1}};
}

int main(int argc, char** argv) {
    using nestra::ErrorKind;
    const std::string mistake = argc > 1 ? argv[1] : "";
    const int length = argc > 2 ? std::stoi(argv[2]) : 4;
    auto rows = nestra::allocate<int**>(3, length);
    bool passed = false;
    if (mistake == "crash") {
        store<<<1, 1>>>(nullptr, 0, 0);
        passed = throws(ErrorKind::device_lost, "700", [] { nestra::synchronize(); }) &&
                 throws(ErrorKind::device_lost, "Likely causes", [] { nestra::synchronize(); }) &&
                 throws(ErrorKind::device_lost, "700", [&] { rows.download(); });
    } else if (mistake == "moved") {
        int** const old = rows.get();
        std::vector<int> row(length);
        rows.update(std::vector<int*>(100, row.data()).data(), 100, length);
        store<<<1, 1>>>(old, 0, 0);
        passed = throws(ErrorKind::device_lost, "has also moved", [&] { rows.download(); });
    } else if (mistake == "launch") {
        store<<<1, 5000>>>(rows.get(), 0, 0);
        passed = throws(ErrorKind::launch, "did not run", [&] { rows.download(); }) &&
                 rows.download()[0][0] == 0;
    } else if (mistake == "stack") {
        size_t free = 0, total = 0;
        void* most = nullptr;
        cudaMemGetInfo(&free, &total);
        cudaMalloc(&most, free / 4 * 3);
        store_from_large_stack<<<1, 1>>>(rows.get(), 3);
        passed = throws(ErrorKind::launch, "did not run", [&] { rows.download(); });
        cudaFree(most);
    } else if (mistake == "reset") {
        auto forgotten = nestra::allocate<int*>(1);
        cudaDeviceReset();
        passed = throws(ErrorKind::device_lost, "reset", [&] { rows.download(); });
        rows = nestra::allocate<int**>(3, length);
        store<<<1, 1>>>(rows.get(), 2, 3);
        passed = passed && rows.download()[2][3] == 1 &&
                 throws(ErrorKind::device_lost, "reset", [&] { forgotten.download(); }) &&
                 failed_checks_are_reported();
        cudaDeviceReset();
    } else if (mistake == "checks") {
        passed = failed_checks_are_reported();
    } else if (mistake == "unreported") {
        // No nestra call follows that could throw this fault, so it is printed when the program
        // ends.
        auto lists = nestra::upload(Rows{{0}});
        store_viewed<<<1, 1>>>(lists.get(), 0, 5);
        passed = cudaDeviceSynchronize() == cudaSuccess;
    } else if (mistake == "overrun") {
        // In one allocation this lands in the next row, and only NESTRA_GUARD shows it.
        store<<<1, 1>>>(rows.get(), 1, length);
        passed = rows.download()[2][0] == 1;
    }
    return passed ? 0 : 1;
}
