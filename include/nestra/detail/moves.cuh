// Lets the host see that a module can move memory from one upload to another.
#pragma once

namespace nestra::detail {

/// Every move or swap of something that owns memory calls this. It costs no instruction, and leaves
/// `marker` among the symbols of the compiled code, where `crates/kernel/src/loaded.rs` finds it.
/// It is a template because NVRTC 12.0 keeps the variables of ordinary functions that nothing
/// calls.
template <class Moved> __device__ void mark_move() {
    static char marker;
#ifdef NESTRA_EMULATOR
    asm volatile("" ::"r"(&marker));
#elif defined(__CUDA_ARCH__)
    asm volatile("" ::"l"(&marker));
#endif
}

} // namespace nestra::detail
