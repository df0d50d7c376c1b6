// The heap grows, and values are uploaded, while the program captures a graph in CUDA's strictest
// mode. Neither may fail, and the capture must survive. This program needs a GPU.
#include <nestra/heap.cuh>
#include <nestra/nestra.hpp>

#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

/// Waits until the capture has begun, and then allocates far more than the heap starts with.
__global__ void allocate(const volatile int* is_capturing) {
    while (!*is_capturing)
        __nanosleep(1000);
    nestra::malloc(256 << 20);
}

__global__ void nothing() {}

int main() {
    nestra::Heap heap;
    cudaStream_t working, captured;
    cudaStreamCreateWithFlags(&working, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking);
    int* is_capturing;
    cudaMallocHost(&is_capturing, sizeof(int));
    *is_capturing = 0;
    // Loading a kernel may wait for running ones, so `nothing` is loaded first.
    nothing<<<1, 1, 0, captured>>>();
    allocate<<<1, 1, 0, working>>>(is_capturing);

    cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal);
    *static_cast<volatile int*>(is_capturing) = 1;
    nothing<<<1, 1, 0, captured>>>();
    // The heap's thread polls at least ten times in this time.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::vector<std::vector<int>> rows(1000, std::vector<int>(1000, 3)), back = rows;
    back[5][5] = 0;
    auto uploaded = nestra::upload(rows);
    cudaGraph_t graph;
    cudaError_t ended = cudaStreamEndCapture(captured, &graph);

    uploaded.download_into(back);
    std::printf("capture: %s; %zu bytes live\n", cudaGetErrorName(ended), heap.live_bytes());
    return ended == cudaSuccess && heap.live_bytes() == 256 << 20 && back == rows ? 0 : 1;
}
