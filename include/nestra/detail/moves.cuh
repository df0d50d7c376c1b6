// Lets the host see what a module's kernels can do to the values that they are given.
//
// Each function here costs no instruction, and leaves a variable among the symbols of the compiled
// code, where `crates/kernel/src/loaded.rs` finds it. They are templates because NVRTC 12.0 keeps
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

/// The generated code specialises this for the types that hold structs with fields that stay on the
/// host.
template <class T> struct Watched {
    static constexpr bool value = false;
};

/// Every move, swap or assignment that can put a `Moved` in another place calls this. If it is
/// watched, the host must then find out where its fields belong.
template <class Moved> __device__ void mark_reorder() {
    if constexpr (Watched<Moved>::value) {
        static char marker;
        keep(marker);
    }
}

/// Every move or swap of something that owns memory calls this, since it may take that memory from
/// one upload to another.
template <class Moved> __device__ void mark_move() {
    static char marker;
    keep(marker);
    mark_reorder<Moved>();
}

} // namespace nestra::detail
