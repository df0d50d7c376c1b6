// Remembers, in each block, which rows the block has passed to which kind of loop.
//
// The balanced loops and the algorithms give a row to different blocks, and blocks do not wait for
// each other. So using both on the same rows in one launch would be a data race, and is refused.
//
// Shared memory starts with whatever an earlier block has left there. So each entry here has a
// stamp of the launch and the block, and an entry with another stamp counts as empty.
#pragma once

#include <nestra/detail/arrivals.cuh>
#include <nestra/grid.cuh>
#include <nestra/loops/rows.cuh>

namespace nestra::detail::loops {

enum class Use { balanced_loop, algorithm };

/// Returns the stamp of this block for the subject `about`. Its low 24 bits are zero.
inline __device__ u64 block_stamp(u64 about) {
    return hash(about + block_number() + (u64(this_launch()) << 32)) << 24;
}

/// Notes a `use` of `rows`, and fails if the block has made the other kind of use of them.
/// @pre One thread of the block makes this call.
inline __device__ __noinline__ void note_use(RowsId rows, Use use) {
    __shared__ u64 uses[16];
    const u64 name = hash(rows.address), entry = block_stamp(name) | u64(use);
    NESTRA_DETAIL_REQUIRE(
        uses[name % 16] != (entry ^ 1) || grid_blocks() == 1 || rows.address == 0,
        "sort_rows, retain_rows and scan_rows cannot share their rows with for_each_element, "
        "sum_rows or reduce_rows in one launch, since blocks do not wait for each other; use two "
        "kernels, or loop over nestra::grid(rows.size())");
    uses[name % 16] = entry;
}

} // namespace nestra::detail::loops
