// Lets the host see what a module's kernels can do to the values that they are given.
//
// The function here costs no instruction, and leaves a variable among the symbols of the compiled
// code, where `crates/kernel/src/loaded.rs` finds it. It is a template because NVRTC 12.0 keeps
// the variables of ordinary functions that nothing calls.
#pragma once

namespace nestra::detail {

/// Keeps the compiler from removing `marker`.
inline __device__ void keep([[maybe_unused]] char& marker) {
#ifdef NESTRA_EMULATOR
    asm volatile("" ::"r"(&marker));
#elif defined(__CUDA_ARCH__)
    asm volatile("" ::"l"(&marker));
#endif
}

/// Every move or swap of something that owns memory calls this, since it may take that memory from
/// one upload to another.
template <class Moved> __device__ void mark_move() {
    static char marker;
    keep(marker);
}

} // namespace nestra::detail
