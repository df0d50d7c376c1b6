// Records a failure for the host's next wait. The record is in host memory, so it outlives a crash.
#pragma once

#include <nestra/detail/link.cuh>
#include <nestra/detail/sync.cuh>

namespace nestra::detail {

/// What went wrong, and what `values` then are. `engine/src/fault/deed.rs` has the same list.
enum class Fault : u32 {
    none,
    /// The size asked for.
    out_of_memory,
    /// The pointer, here and in the next two.
    double_free,
    foreign_free,
    foreign_realloc,
    /// The alignment asked for.
    bad_alignment,
    /// What was tried, the container, its first word, the index, the length, and two outer indices.
    check,
    /// The line, the kinds of the numbers, and the numbers. `text` has the file, the condition and
    /// the message, each with a NUL.
    assertion,
};

/// One for each device. It describes the first fault, and flags the kernels that have had others.
struct FaultRecord {
    static constexpr u32 flag_count = 1024, text_bytes = 1024;

    u32 claimed, kind, kernel, launch;
    /// For each axis, the block's coordinate and then the thread's.
    u64 place[3];
    u64 values[7];
    char text[text_bytes];
    u32 flags[flag_count];
};

#ifdef NESTRA_EMULATOR

inline u32 this_kernel() { return module_link.module + 1 + nestra_place.shared_bytes; }
inline u32 this_launch() { return nestra_place.launch; }

#else

/// Tells the running kernel from the others of its module. CUDA has no register for that, and the
/// kernels of a module share all its variables. So the host launches the module's kernel number k
/// with k bytes of dynamic shared memory, unless the program asks for some itself.
inline __device__ u32 this_kernel() {
    u32 shared_bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    return u32(module_link.module) + 1 + shared_bytes;
}

/// Differs between launches. The host cannot learn it.
inline __device__ u32 this_launch() {
    u64 number;
    asm("mov.u64 %0, %%gridid;" : "=l"(number));
    return u32(number);
}

#endif

inline __device__ FaultRecord& fault_record() { return *global<FaultRecord>(module_link.faults); }

/// A kernel's flag says that it has failed in a launch that the record does not describe. A
/// module's says that it has run out of memory.
inline __device__ u32& flag_of(u32 number) {
    return fault_record().flags[number % FaultRecord::flag_count];
}

inline __device__ void raise_flag(u32 number) {
    if (load(flag_of(number)) == 0) {
        store(flag_of(number), 1);
        __threadfence_system();
    }
}

/// Whether this is the first of the lanes that have come here together. It speaks for them all.
__device__ __forceinline__ bool leads(u32 lanes) { return lane() == __ffs(lanes) - 1u; }

// A kernel with checks needs the registers of what follows on top of its own. So it is cut into
// small functions, within which the compiler cannot fetch values long before it stores them.

template <int Axis> __device__ __noinline__ void record_place() {
    const u32 block[] = {blockIdx.x, blockIdx.y, blockIdx.z};
    const u32 thread[] = {threadIdx.x, threadIdx.y, threadIdx.z};
    store(fault_record().place[Axis], block[Axis] | u64(thread[Axis]) << 32);
}

inline __device__ __noinline__ void await_record() {
    while (load(fault_record().kind) == 0)
        __nanosleep(2000);
    if (load(fault_record().launch) != this_launch())
        raise_flag(this_kernel());
}

/// Has `fill` describe the fault, if it is the first. Returns once the record is complete, whoever
/// wrote it, since the kernel may crash next.
template <class Fill> __device__ __forceinline__ void record_fault(Fault kind, Fill fill) {
    if (load(fault_record().claimed) == 0 && atomicExch(&fault_record().claimed, 1u) == 0) {
        fill(fault_record());
        record_place<0>();
        record_place<1>();
        record_place<2>();
        u32 kernel = this_kernel();
        store(fault_record().kernel, kernel);
        store(fault_record().launch, this_launch());
        __threadfence_system();
        store(fault_record().kind, kind);
        __threadfence_system();
    }
    await_record();
}

/// Records a fault of the heap.
inline __device__ __noinline__ void report(Fault kind, u64 value) {
    u32 lanes = active_lanes();
    if (leads(lanes)) {
        record_fault(kind, [=](FaultRecord& record) { store(record.values[0], value); });
        if (kind == Fault::out_of_memory)
            raise_flag(module_link.module);
    }
    __syncwarp(lanes);
}

/// Whether this module has run out of memory since the host last looked. If it has, the running
/// launch counts as failed too, so the caller may give up.
inline __device__ bool has_failed() {
    if (load(flag_of(module_link.module)) == 0)
        return false;
    report(Fault::out_of_memory, 0);
    return true;
}

} // namespace nestra::detail
