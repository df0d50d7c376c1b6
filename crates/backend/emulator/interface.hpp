// The interface between the runner and the kernel modules that it loads.
//
// `device/` is compiled into every module, and implements CUDA C++ on top of this interface.
// `runner/` is the child process, which implements the interface. Both may include this file, and
// neither includes the other.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 from) : x(from.x), y(from.y), z(from.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

namespace nestra::emulator {

/// The running thread's position in its launch: the values of `threadIdx`, `blockIdx`, `blockDim`
/// and `gridDim`.
struct ThreadContext {
    uint3 thread, block;
    dim3 block_size, grid_size;
    /// The size of the launch's dynamic shared memory.
    unsigned shared_bytes;
    /// A number that no other launch has.
    unsigned long long launch;
};

/// One row of a module's table of kernels.
struct Kernel {
    const char* name;
    /// Runs the kernel for one thread. The arguments lie back to back, without padding.
    void (*run)(const char* arguments);
};

enum class WarpOperation {
    sync,
    shuffle,
    ballot,
    match_any,
    match_all,
    add,
    min,
    max,
    bit_and,
    bit_or,
    bit_xor
};

/// The most dynamic shared memory that a block may have.
constexpr unsigned max_shared_bytes = 227 << 10;

} // namespace nestra::emulator

// The runner defines everything below. When a module's undefined thread-locals are aliased to its
// dynamic shared memory, those whose names start with `nestra_` must be left alone.
#pragma GCC visibility push(default)
extern "C" {
#ifdef NESTRA_EMULATOR
// Modules see the context as a constant, because the compiler does not instrument reads of
// constants. The value never changes from the point of view of one thread.
[[gnu::tls_model(
    "initial-exec")]] extern const __thread nestra::emulator::ThreadContext nestra_context;
#else
extern __thread nestra::emulator::ThreadContext nestra_context;
#endif

/// Waits for every thread of the block that has not ended, and returns how many voted true. All of
/// them must pass the same `site`, which identifies the barrier in the source.
int nestra_barrier(int site, bool vote);
/// Waits for the lanes of `mask` that have not ended, and combines their values with `operation`. A
/// shuffle returns the value of lane `source`.
long long nestra_warp(nestra::emulator::WarpOperation operation, unsigned mask, long long value,
                      unsigned source);
/// Returns the mask of the lanes that reach this call together.
#ifdef __clang__
[[clang::nomerge]] __attribute__((convergent))
#endif
unsigned nestra_active_lanes();
/// Lets the block's other threads run. A thread that has `changed` nothing may be spinning until
/// another thread acts.
void nestra_yield(bool changed);
/// A memory fence between all the threads of the device, and the host.
void nestra_fence();
/// Returns a monotonic time in nanoseconds.
long long nestra_clock();
/// Checks a memory access that the compiler does not instrument.
void nestra_check_access(const void* address, __SIZE_TYPE__ bytes, bool writes);
/// Ends the calling thread at once, as PTX's `exit` does: no destructor runs, and barriers and
/// warp operations stop waiting for it.
[[noreturn]] void nestra_exit_thread();
/// Reports a crash with `cause` as the reason. The device is then lost.
[[noreturn]] void nestra_abort(const char* cause);
}
#pragma GCC visibility pop
