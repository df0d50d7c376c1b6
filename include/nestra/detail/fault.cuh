// Records a fault for the host to report at its next synchronization. The record is in mapped host
// memory, so it survives a crash of the kernel.
#pragma once

#include <nestra/detail/link.cuh>
#include <nestra/detail/thread.cuh>

namespace nestra::detail {

/// The kind of a fault, and what `FaultDetails::values` holds for it. The host has the same list in
/// `crates/engine/src/fault/kind.rs`.
enum class Fault : u32 {
    none,
    /// The value is the requested size.
    out_of_memory,
    /// For this kind and the next two, the value is the pointer.
    double_free,
    foreign_free,
    foreign_realloc,
    /// The value is the requested alignment.
    bad_alignment,
    /// The values are the check's code, the container's ID, its first word, the index, the length,
    /// and two outer indices.
    check,
    /// The values are the line, the types of the message's numbers, and those numbers. `text` holds
    /// the file, the condition and the message, each terminated by a NUL.
    assertion,
    /// Some blocks of a launch did not reach a loop. Only the host records this kind.
    skipped_blocks,
};

/// The first fault of one kernel.
struct FaultDetails {
    static constexpr u32 text_bytes = 1024;

    /// A thread sets `claimed` before it fills in the details, and `kind` once they are complete.
    /// By then `claimed` is the number of the fault, counted from 1.
    u32 claimed, kind, kernel, launch;
    /// For each axis, `blockIdx` is in the low half and `threadIdx` in the high half.
    u64 coordinates[3];
    u64 values[7];
    char text[text_bytes];
};

/// Each device has one record. It has the details of each kernel's first fault, and flags for the
/// kernels that failed in other launches besides.
struct FaultRecord {
    static constexpr u32 detail_count = 128, flag_count = 1024;

    u32 fault_count;
    FaultDetails details[detail_count];
    u32 flags[flag_count];

    /// A launch is *open* while some of its blocks have reached a loop and others have not. The low
    /// half counts the open launches, and the high half how often one has opened.
    u64 open_launches;
    /// The open launches of each kernel, in the order of `flags`.
    u32 open_by_kernel[flag_count];
};

#ifdef NESTRA_EMULATOR

inline u32 this_kernel() { return module_link.module + 1 + nestra_context.shared_bytes; }
inline u32 this_launch() { return nestra_context.launch; }

#else

/// Returns a number that tells the running kernel from the others in its module. CUDA has no
/// register for that, and the kernels of a module share all its variables. So the host launches the
/// module's kernel number k with k bytes of dynamic shared memory, unless the program asks for
/// dynamic shared memory itself. The read is volatile so that the compiler repeats it. Otherwise it
/// keeps addresses that follow from the number in registers, which every checked kernel would lose.
inline __device__ u32 this_kernel() {
    u32 shared_bytes;
    asm volatile("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    return u32(module_link.module) + 1 + shared_bytes;
}

/// Returns a number that differs between launches. The host has no way to learn a launch's number.
inline __device__ u32 this_launch() {
    u64 number;
    asm("mov.u64 %0, %%gridid;" : "=l"(number));
    return u32(number);
}

#endif

#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR)
/// Fails as CUDA's `assert` does, for a mistake that cannot go to the fault record. CUDA prints a
/// line for each thread that fails, so only the first thread does, and the others exit. The flag is
/// never cleared, because the context cannot be used after the failure.
[[noreturn]] inline __device__ __noinline__ void assert_once(const char* text, const char* file,
                                                             u32 line, const char* function) {
    static u32 has_failed;
    if (atomicExch(&has_failed, 1u) == 0)
        __assert_fail(text, file, line, function);
    exit_thread();
}
#endif

inline __device__ FaultRecord& fault_record() { return *global<FaultRecord>(module_link.faults); }

/// Returns the place for the running kernel's first fault. Another kernel may have the same.
inline __device__ FaultDetails& own_details() {
    return fault_record().details[this_kernel() % FaultRecord::detail_count];
}

/// Returns the flag of a kernel or a module. A kernel's flag means that the kernel failed in a
/// launch that the record does not describe. A module's flag means that it ran out of memory.
inline __device__ u32& flag_of(u32 number) {
    return fault_record().flags[number % FaultRecord::flag_count];
}

inline __device__ void raise_flag(u32 number) {
    if (load(flag_of(number)) == 0) {
        store(flag_of(number), 1);
        __threadfence_system();
    }
}

/// Counts the running launch as open, or as open no more. The two calls may come in either order.
inline __device__ void count_open_launch(bool opens) {
    atomicAdd(&fault_record().open_by_kernel[this_kernel() % FaultRecord::flag_count],
              opens ? 1u : ~0u);
    atomicAdd(&fault_record().open_launches, opens ? 1ull << 32 | 1 : ~0ull);
}

/// Returns true in the lowest of `lanes`, which reports a fault on behalf of them all.
__device__ __forceinline__ bool is_leader(u32 lanes) { return lane() == __ffs(lanes) - 1u; }

// A kernel with checks needs the registers of the code below in addition to its own. That code is
// therefore split into small functions that are not inlined, in which the compiler cannot load
// values long before it stores them.

template <int Axis> __device__ __noinline__ void record_coordinates() {
    const u32 block[] = {blockIdx.x, blockIdx.y, blockIdx.z};
    const u32 thread[] = {threadIdx.x, threadIdx.y, threadIdx.z};
    store(own_details().coordinates[Axis], block[Axis] | u64(thread[Axis]) << 32);
}

inline __device__ __noinline__ void record_launch() {
    store(own_details().kernel, this_kernel());
    store(own_details().launch, this_launch());
}

inline __device__ __noinline__ void record_number() {
    store(own_details().claimed, atomicAdd(&fault_record().fault_count, 1u) + 1);
}

inline __device__ __noinline__ void complete_details(Fault kind) {
    __threadfence_system();
    store(own_details().kind, kind);
    __threadfence_system();
}

/// Waits until the details are complete.
/// @note Below `sm_70` the branches of a warp do not take turns, but this wait ends there too. Only
///       one lane of a branch reports, and the lane that claims the details completes them before
///       another branch of its warp can run.
inline __device__ __noinline__ void await_details() {
    while (load(own_details().kind) == 0)
        sleep_for(2000);
}

/// Raises this kernel's flag if its details describe another launch.
inline __device__ __noinline__ void flag_other_launch() {
    if (load(own_details().launch) != this_launch())
        raise_flag(this_kernel());
}

/// Calls `fill` to describe the fault if it is the kernel's first. The kernel may crash next, so
/// this function returns only once the details are complete, whichever thread wrote them.
template <class Fill> __device__ __forceinline__ void record_fault(Fault kind, Fill fill) {
    if (load(own_details().claimed) == 0 && atomicCAS(&own_details().claimed, 0u, 1u) == 0) {
        fill(own_details());
        record_coordinates<0>();
        record_coordinates<1>();
        record_coordinates<2>();
        record_launch();
        record_number();
        complete_details(kind);
    }
    await_details();
    flag_other_launch();
}

/// Returns true if any kernel has failed since the host last read the record.
inline __device__ bool has_any_kernel_failed() {
    return module_link.faults != 0 && load(fault_record().fault_count) != 0;
}

/// Returns true if the running kernel has failed since the host last read the record.
inline __device__ bool has_kernel_failed() {
    return load(flag_of(this_kernel())) != 0 ||
           (load(own_details().kind) != 0 && load(own_details().kernel) == this_kernel());
}

/// Records a heap fault. The thread continues.
inline __device__ __noinline__ void report_heap_fault(Fault kind, u64 value) {
    u32 lanes = active_lanes();
    if (is_leader(lanes)) {
        record_fault(kind, [=](FaultDetails& details) { store(details.values[0], value); });
        if (kind == Fault::out_of_memory)
            raise_flag(module_link.module);
    }
    __syncwarp(lanes);
}

/// Returns true if this module has run out of memory since the host last read the record. The
/// running launch is then marked as failed too, so the caller may give up.
inline __device__ bool is_out_of_memory() {
    if (load(flag_of(module_link.module)) == 0)
        return false;
    report_heap_fault(Fault::out_of_memory, 0);
    return true;
}

} // namespace nestra::detail
