// The tables through which the runner finds a module's kernels and symbols.
#pragma once

#include "../interface.hpp"

#define NESTRA_EXPORT extern "C" [[gnu::visibility("default")]]
#define NESTRA_KERNELS NESTRA_EXPORT const ::nestra::emulator::Kernel nestra_kernels[]
#define NESTRA_SYMBOLS NESTRA_EXPORT void* const nestra_symbols[]

extern "C" {
/// The buffer that every `extern __shared__` array is made an alias of.
[[gnu::visibility("default"),
  gnu::aligned(128)]] __thread char nestra_dynamic_shared[nestra::emulator::max_shared_bytes];
/// The alias for the thread-local initialisers of those arrays, which g++ calls but never defines.
void nestra_no_op() {}
}

namespace nestra::emulator {

template <class T> T next_argument(const char*& bytes) {
    T value;
    __builtin_memcpy(&value, bytes, sizeof value);
    bytes += sizeof value;
    return value;
}

/// Calls `Function` from a constructor, because the arguments of a braced initialiser are evaluated
/// from left to right.
template <auto Function> struct Call {
    template <class... Arguments> Call(Arguments... arguments) { Function(arguments...); }
};

template <auto Function, class... Parameters>
void call([[maybe_unused]] const char* bytes, void (*)(Parameters...)) {
    Call<Function>{next_argument<Parameters>(bytes)...};
}

template <auto Function> constexpr Kernel kernel(const char* name) {
    return {name, [](const char* bytes) { call<Function>(bytes, Function); }};
}

} // namespace nestra::emulator
