// An upload is ordinary device memory: other processes and other GPUs can be given access to it,
// `cudaFree` can free it, and `cudaDeviceReset` leaves nothing of nestra's behind.
//
// usage: memory    (the program starts itself again with an IPC handle, in hexadecimal)
#include <nestra/heap.cuh>
#include <nestra/nestra.hpp>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

constexpr size_t mebibyte = 1 << 20;

struct Counter {
    int number;
    std::vector<int> rest;
};
void describe(nestra::Fields& f, Counter& counter) { f.member(counter.rest); }

__global__ void increment(int* number) { ++*number; }
__global__ void take_from_heap(size_t bytes) {
    NESTRA_ASSERT(nestra::malloc(bytes) != nullptr, "the heap is full");
}

int increment_through(const char* text) {
    cudaIpcMemHandle_t handle;
    for (size_t i = 0; i < sizeof handle; i++)
        handle.reserved[i] = char(std::stoi(std::string(text + 2 * i, 2), nullptr, 16));
    void* number = nullptr;
    if (cudaIpcOpenMemHandle(&number, handle, cudaIpcMemLazyEnablePeerAccess) != cudaSuccess)
        return 1;
    increment<<<1, 1>>>(static_cast<int*>(number));
    return cudaDeviceSynchronize() != cudaSuccess;
}

bool another_process_can_write(std::string command, size_t count) {
    const Counter counter{0, std::vector<int>(count)};
    auto neighbour = nestra::upload(counter), numbers = nestra::upload(counter);
    cudaIpcMemHandle_t handle;
    if (cudaIpcGetMemHandle(&handle, numbers.get()) != cudaSuccess)
        return false;
    command += ' ';
    for (unsigned char byte : handle.reserved)
        command += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    return std::system(command.c_str()) == 0 && numbers.download()->number == 1 &&
           neighbour.download()->number == 0;
}

/// It needs a second GPU that can reach the first, and otherwise says that there is none.
bool a_peer_can_write() {
    int count = 0, can_reach = 0;
    cudaGetDeviceCount(&count);
    if (count < 2 || cudaDeviceCanAccessPeer(&can_reach, 1, 0) != cudaSuccess || !can_reach)
        return std::puts("no peer: skipped") >= 0;
    auto number = nestra::allocate<int*>(1);
    cudaSetDevice(1);
    cudaDeviceEnablePeerAccess(0, 0);
    increment<<<1, 1>>>(number.get());
    const bool ran = cudaDeviceSynchronize() == cudaSuccess;
    cudaSetDevice(0);
    return ran && number.download()[0] == 1;
}

template <class Call> bool blames_cuda_free(Call call) {
    try {
        call();
    } catch (const nestra::Error& error) {
        return std::strstr(error.what(), "cudaFree");
    }
    return false;
}

/// The driver usually hands the freed address out again, and nestra must leave that memory alone.
bool a_cuda_free_of_an_upload_harms_nothing(size_t count) {
    Counter counter{1, std::vector<int>(count)};
    auto freed = nestra::upload(counter), updated = nestra::upload(counter);
    const size_t bytes = freed.bytes();
    int* own[2] = {};
    if (cudaFree(freed.get()) || cudaFree(updated.get()) || cudaMalloc(&own[0], bytes) ||
        cudaMalloc(&own[1], bytes) || cudaMemset(own[0], 0, 4) || cudaMemset(own[1], 0, 4))
        return false;
    const bool is_refused = blames_cuda_free([&] { freed.download_into(counter); });
    freed.reset();
    updated.update(counter);
    const auto later = nestra::upload(counter);
    int numbers[2] = {-1, -1};
    for (int i : {0, 1})
        if (cudaMemcpy(&numbers[i], own[i], 4, cudaMemcpyDeviceToHost) || cudaFree(own[i]))
            return false;
    return is_refused && numbers[0] == 0 && numbers[1] == 0 && updated.download()->number == 1 &&
           later.download()->number == 1;
}

/// What kernels have written through the pointer is gone with it.
bool a_cuda_free_after_an_update_is_noticed() {
    Counter counter{1, {}};
    auto d = nestra::upload(counter);
    Counter* const first = d.get();
    counter = {2, std::vector<int>(5000)};
    d.update(counter);
    if (d.get() != first || cudaFree(first) || !blames_cuda_free([&] { d.download(); }))
        return false;
    d.update(counter);
    return d.download()->number == 2;
}

bool a_cuda_free_of_a_layout_harms_nothing() {
    std::vector<std::vector<int>> rows(3, {1, 2});
    auto flat = nestra::upload_flat(rows);
    auto pitched = nestra::upload_pitched(rows);
    if (cudaFree(flat.get()) || cudaFree(pitched.row_pointers()) ||
        !blames_cuda_free([&] { flat.download(); }) ||
        !blames_cuda_free([&] { pitched.download_into(rows); }))
        return false;
    flat.update(rows);
    pitched.update(rows);
    return flat.download() == rows && pitched.download() == rows;
}

/// A program that has only bare pointers frees them as it always has.
bool released_pointers_may_go_to_cuda_free() {
    for (int round = 0; round < 4; ++round) {
        Counter* released = nestra::upload(Counter{round, {}}).release();
        const auto other = nestra::upload(Counter{-1, {}});
        int number = -1;
        if (cudaMemcpy(&number, released, 4, cudaMemcpyDeviceToHost) || cudaFree(released) ||
            number != round)
            return false;
    }
    return true;
}

struct Stepper {
    __host__ __device__ virtual void step() { ++count; }
    int count = 0;
};
NESTRA_PLAIN(Stepper);
NESTRA_DERIVED(Stepper);

__global__ void step(Stepper* counter) { counter->step(); }

/// A reset loads the program's code anew, perhaps at other addresses.
bool virtual_calls_work_after_resets() {
    Stepper counter;
    for (int round = 0; round < 3; ++round) {
        auto d = nestra::upload(counter);
        step<<<1, 1>>>(d.get());
        d.download_into(counter);
        d.reset();
        cudaDeviceReset();
    }
    return counter.count == 3;
}

/// Returns the free memory after a reset that has hit an upload, a freed one and a grown heap.
size_t free_after_reset() {
    {
        nestra::Heap heap;
        auto kept = nestra::allocate<char*>(1024 * mebibyte);
        (void)nestra::allocate<char*>(1024 * mebibyte);
        take_from_heap<<<1, 1>>>(1024 * mebibyte);
        nestra::synchronize();
        cudaDeviceReset();
    }
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    return free;
}

int main(int argc, char** argv) {
    if (argc > 1)
        return increment_through(argv[1]);
    size_t before = 0, total = 0;
    cudaMemGetInfo(&before, &total);
    const bool shares = another_process_can_write(argv[0], 3) &&
                        another_process_can_write(argv[0], 3 * mebibyte) && a_peer_can_write();
    const bool frees = a_cuda_free_of_an_upload_harms_nothing(3) &&
                       a_cuda_free_of_an_upload_harms_nothing(3 * mebibyte) &&
                       a_cuda_free_after_an_update_is_noticed() &&
                       a_cuda_free_of_a_layout_harms_nothing() &&
                       released_pointers_may_go_to_cuda_free();
    free_after_reset();
    const size_t after = free_after_reset();
    std::printf("shared: %d; freed: %d; %zu MiB were free before two resets, and %zu after\n",
                shares, frees, before / mebibyte, after / mebibyte);
    return shares && frees && after + 256 * mebibyte > before && virtual_calls_work_after_resets()
               ? 0
               : 1;
}
