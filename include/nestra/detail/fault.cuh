// Records a failure for the host's next wait. The record is in host memory, so it outlives a crash.
#pragma once

#include <nestra/detail/link.cuh>

namespace nestra::detail {

/// What went wrong, and what `value` then is. `engine/src/fault/record.rs` has the same list.
enum class Fault : u64 {
    none,
    /// The size asked for.
    out_of_memory,
    /// The pointer, here and in the next two.
    double_free,
    foreign_free,
    foreign_realloc,
    /// The alignment asked for.
    bad_alignment,
};

/// One for each device. It describes the first fault, and lists the modules that have had any.
struct FaultRecord {
    static constexpr u32 modules = 1024;

    u64 claimed, kind, value, module;
    u64 block[3], thread[3];
    u64 failed[modules];
};

inline __device__ u64& failure_flag() {
    return global<FaultRecord>(module_link.faults)
        ->failed[module_link.module % FaultRecord::modules];
}

/// Whether this module has had a fault that the host has not collected yet.
inline __device__ bool has_failed() { return load(failure_flag()) != 0; }

/// Returns once the record is complete, whoever wrote it, since the caller may crash next.
inline __device__ __noinline__ void report(Fault kind, u64 value) {
    u32 lanes = __activemask();
    FaultRecord& record = *global<FaultRecord>(module_link.faults);
    if (lane() == __ffs(lanes) - 1u && !has_failed()) {
        for (Backoff backoff{20000}; load(record.kind) == 0; backoff.pause())
            if (load(record.claimed) == 0 && atomicExch(&record.claimed, 1ull) == 0) {
                const u32 place[] = {blockIdx.x,  blockIdx.y,  blockIdx.z,
                                     threadIdx.x, threadIdx.y, threadIdx.z};
                for (int axis = 0; axis < 3; axis++) {
                    store(record.block[axis], place[axis]);
                    store(record.thread[axis], place[3 + axis]);
                }
                store(record.value, value);
                store(record.module, module_link.module);
                __threadfence_system();
                store(record.kind, kind);
            }
        __threadfence_system();
        store(failure_flag(), 1);
        __threadfence_system();
    }
    __syncwarp(lanes);
}

} // namespace nestra::detail
