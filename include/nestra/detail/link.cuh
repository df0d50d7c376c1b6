// The one variable of each module, through which its kernels find the fault record and the heap.
#pragma once

#include <nestra/detail/sync.cuh>

namespace nestra::detail {

/// Device addresses, or zeros until the host writes it. `engine/src/fault/link.rs` is the writer.
struct Link {
    u64 faults;
    /// Tells this module's faults from those of others.
    u64 module;
    u64 mailbox, control, regions, bitmaps;
    /// The addresses that blocks can ever have.
    u64 blocks, block_bytes;
    /// The list of uploads, if frees are checked against it.
    u64 uploads;
};

#if defined(__CUDACC_RTC__) || defined(NESTRA_EMULATOR) || defined(NESTRA_MODULE)
__constant__ Link module_link;
#else
// Each translation unit has its own, so that no device linking is needed.
static __constant__ Link module_link;
#endif

} // namespace nestra::detail
