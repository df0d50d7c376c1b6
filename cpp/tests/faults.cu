// Mistakes that need a GPU and a process of their own.
//
// usage: faults crash | launch | reset | overrun LENGTH
#include <nestra/nestra.hpp>

#include <cstdio>
#include <cstring>

__global__ void store(int** rows, int i, int j) { rows[i][j] = 1; }

template <class Call> bool throws(nestra::ErrorKind kind, const char* text, Call call) {
    try {
        call();
    } catch (const nestra::Error& error) {
        std::puts(error.what());
        return error.kind() == kind && std::strstr(error.what(), text);
    }
    return false;
}

int main(int argc, char** argv) {
    using nestra::ErrorKind;
    const std::string mistake = argc > 1 ? argv[1] : "";
    const int length = argc > 2 ? std::stoi(argv[2]) : 4;
    auto rows = nestra::allocate<int**>(3, length);
    bool right = false;
    if (mistake == "crash") {
        store<<<1, 1>>>(nullptr, 0, 0);
        right = throws(ErrorKind::device_lost, "700", [] { nestra::synchronize(); }) &&
                throws(ErrorKind::device_lost, "700", [&] { rows.download(); });
    } else if (mistake == "launch") {
        store<<<1, 5000>>>(rows.get(), 0, 0);
        right = throws(ErrorKind::launch, "did not run", [&] { rows.download(); }) &&
                rows.download()[0][0] == 0;
    } else if (mistake == "reset") {
        auto forgotten = nestra::allocate<int*>(1);
        cudaDeviceReset();
        right = throws(ErrorKind::device_lost, "reset", [&] { rows.download(); });
        rows = nestra::allocate<int**>(3, length);
        store<<<1, 1>>>(rows.get(), 2, 3);
        right = right && rows.download()[2][3] == 1 &&
                throws(ErrorKind::device_lost, "reset", [&] { forgotten.download(); });
        cudaDeviceReset();
    } else if (mistake == "overrun") {
        // In one allocation this lands in the next row, and only NESTRA_GUARD shows it.
        store<<<1, 1>>>(rows.get(), 1, length);
        right = rows.download()[2][0] == 1;
    }
    return right ? 0 : 1;
}
