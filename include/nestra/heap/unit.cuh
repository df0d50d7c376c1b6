// Offers this translation unit's copy of the heap's own kernel to `nestra::Heap`.
#pragma once

#include <nestra/heap/host.hpp>
#include <nestra/heap/tidy.cuh>

namespace nestra::detail::heap {

static __global__ void janitor(void* const* blocks, size_t count) { tidy(blocks, count); }

static const char* run_janitor(int device, void* const* blocks, size_t count) noexcept {
    return on_device(device, [&] {
        void* arguments[] = {&blocks, &count};
        unsigned grid = 40 + unsigned(count / 256);
        cudaError_t status =
            cudaLaunchKernel(janitor, grid, 256, arguments, 0, cudaStreamPerThread);
        return status == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : status;
    });
}

struct Registration {
    abi::Tidy tidy;

    explicit Registration(abi::Tidy unit) : tidy(unit) { Janitors::all().add(tidy); }
    ~Registration() { Janitors::all().remove(tidy); }
};

static const Registration registration(run_janitor);

} // namespace nestra::detail::heap
