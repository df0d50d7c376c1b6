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
};

/// One row of a module's table of kernels.
struct Kernel {
    const char* name;
    /// Runs one thread. The arguments lie back to back, without padding.
    void (*run)(const char* arguments);
};

/// How many threads met at a barrier, and how many of them voted yes.
struct Tally {
    int threads, yes;
};

} // namespace nestra::emulator

// The runner defines these. Modules must not alias a thread-local whose name starts with `nestra_`.
#pragma GCC visibility push(default)
extern "C" {
[[gnu::tls_model("initial-exec")]] extern __thread nestra::emulator::Place nestra_place;
/// Waits for every thread of the block that has not ended.
nestra::emulator::Tally nestra_barrier(bool vote);
/// Lets the block's other threads run.
void nestra_yield();
/// Loses the device, with `cause` as the reason.
[[noreturn]] void nestra_abort(const char* cause);
}
#pragma GCC visibility pop
