// A kernel that allocates without a `nestra::Heap` fails with one message, however many threads it
// has. The failure ends the CUDA context, so this test needs a process of its own.
#include <nestra/heap.cuh>

#include <cstdio>
#include <cstring>
#include <unistd.h>

__global__ void allocate() { nestra::free(nestra::malloc(16)); }

int main() {
    // The driver prints a failed assertion on the standard error.
    std::FILE* messages = std::tmpfile();
    if (!messages || dup2(fileno(messages), STDERR_FILENO) < 0)
        return 2;
    allocate<<<1024, 256>>>();
    const cudaError_t status = cudaDeviceSynchronize();
    std::fflush(stderr);

    int count = 0;
    std::rewind(messages);
    for (char line[1024]; std::fgets(line, sizeof line, messages);)
        count += std::strstr(line, "nestra::Heap") != nullptr;
    std::printf("%s, with %d messages\n", cudaGetErrorName(status), count);
    return status == cudaErrorAssert && count == 1 ? 0 : 1;
}
