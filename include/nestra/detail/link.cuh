// The one variable of each module, through which its kernels find the fault record and the heap.
#pragma once

// A program for an older GPU can still upload, and index what it has uploaded.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#include <nestra/detail/sync.cuh>
#endif

namespace nestra::detail {

/// Device addresses, or zeros until the host writes it. `engine/src/fault/link.rs` is the writer.
struct Link {
    using Word = unsigned long long;

    Word faults;
    /// Tells this module's faults from those of others.
    Word module;
    Word mailbox, control, regions, bitmaps;
    /// The addresses that blocks can ever have.
    Word blocks, block_bytes;
    /// The list of uploads, if frees are checked against it.
    Word uploads;
};

#if defined(__CUDACC_RTC__) || defined(NESTRA_EMULATOR) || defined(NESTRA_MODULE)
__constant__ Link module_link;
#else
// Each translation unit has its own, so that no device linking is needed.
static __constant__ Link module_link;
#endif

} // namespace nestra::detail

#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR) && !defined(NESTRA_MODULE)
#include <nestra/detail/unit.cuh>
#endif
