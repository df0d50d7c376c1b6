// Makes this translation unit known to `nestra::Heap`, which then fills in its link.
#pragma once

#include <nestra/heap/host.hpp>
#include <nestra/heap/tidy.cuh>

namespace nestra::detail::heap {

static __global__ void janitor(void* const* blocks, size_t count) { tidy(blocks, count); }

/// Makes `call` on `device`, and gives null or what went wrong.
template <class Call> const char* on_device(int device, Call call) noexcept {
    int before = device;
    cudaError_t status = cudaGetDevice(&before);
    if (status == cudaSuccess && (status = cudaSetDevice(device)) == cudaSuccess)
        status = call();
    if (before != device)
        cudaSetDevice(before);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

static const char* write_link(int device, const Units::Words& words) noexcept {
    static_assert(sizeof words == sizeof(Link));
    return on_device(device, [&] {
        cudaError_t status = cudaMemcpyToSymbol(module_link, words.data(), sizeof words);
        return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
    });
}

static const char* run_janitor(int device, void* const* blocks, size_t count) noexcept {
    return on_device(device, [&] {
        void* arguments[] = {&blocks, &count};
        unsigned grid = 40 + unsigned(count / 256);
        cudaError_t status =
            cudaLaunchKernel(janitor, grid, 256, arguments, 0, cudaStreamPerThread);
        return status == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : status;
    });
}

struct Registration : Units::Unit {
    explicit Registration(Units::Unit unit) : Units::Unit(unit) { Units::all().add(this); }
    ~Registration() { Units::all().remove(this); }
};

static const Registration registration({write_link, run_janitor});

} // namespace nestra::detail::heap
