// In a program built with nvcc, registers this translation unit's `module_link` so that the host
// fills it in. Only `link.cuh` includes this header.
#pragma once

#include <nestra/detail/links.hpp>

namespace nestra::detail {

/// Runs `call` with `device` as the current device. Returns null, or CUDA's error message.
template <class Call> const char* on_device(int device, Call call) noexcept {
    int before = device;
    cudaError_t status = cudaGetDevice(&before);
    if (status == cudaSuccess && (status = cudaSetDevice(device)) == cudaSuccess)
        status = call();
    if (before != device)
        cudaSetDevice(before);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

static const char* write_link(int device, const Links::Words& words) noexcept {
    static_assert(sizeof words == sizeof(Link));
    return on_device(device, [&] {
        cudaError_t status = cudaMemcpyToSymbol(module_link, words.data(), sizeof words);
        return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
    });
}

/// Keeps the translation unit registered from its static initialisation until it is unloaded.
struct LinkedUnit {
    Links::Writer writer;

    explicit LinkedUnit(Links::Writer unit) : writer(unit) { Links::all().add(writer); }
    ~LinkedUnit() { Links::all().remove(writer); }
};

static const LinkedUnit linked_unit(write_link);

} // namespace nestra::detail
