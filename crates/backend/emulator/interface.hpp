// What the runner and the modules that it loads know of each other.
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

/// Where the running thread is in its launch.
struct Place {
    uint3 thread, block;
    dim3 block_size, grid_size;
    /// The launch's dynamic shared memory, and a number that no other launch has.
    unsigned shared_bytes;
    unsigned long long launch;
};

/// One row of a module's table of kernels.
struct Kernel {
    const char* name;
    /// Runs one thread. The arguments lie back to back, without padding.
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

// The runner defines these. Modules must not alias a thread-local whose name starts with `nestra_`.
#pragma GCC visibility push(default)
extern "C" {
#ifdef NESTRA_EMULATOR
// It never changes under a thread, and reads of a constant go unchecked.
[[gnu::tls_model("initial-exec")]] extern const __thread nestra::emulator::Place nestra_place;
#else
extern __thread nestra::emulator::Place nestra_place;
#endif

/// Waits for every thread of the block that has not ended, and counts their votes. All must come
/// with the same `site`.
int nestra_barrier(int site, bool vote);
/// Waits for the lanes of `mask` that have not ended, and combines their values. A shuffle takes
/// that of lane `source`.
long long nestra_warp(nestra::emulator::WarpOperation operation, unsigned mask, long long value,
                      unsigned source);
/// The lanes that come to this call together.
#ifdef __clang__
[[clang::nomerge]] __attribute__((convergent))
#endif
unsigned nestra_active_lanes();
/// Lets the other threads run. A thread that has `changed` nothing may be waiting for them.
void nestra_yield(bool changed);
/// A fence between all the threads of the device, and the host.
void nestra_fence();
/// Nanoseconds since some moment.
long long nestra_clock();
/// Checks an access that the compiler does not see.
void nestra_touch(const void* address, __SIZE_TYPE__ bytes, bool writes);
/// Ends the calling thread at once, as PTX's `exit` does: no destructor runs, and barriers and
/// warp operations stop waiting for it.
[[noreturn]] void nestra_exit_thread();
/// Loses the device, with `cause` as the reason.
[[noreturn]] void nestra_abort(const char* cause);
}
#pragma GCC visibility pop
