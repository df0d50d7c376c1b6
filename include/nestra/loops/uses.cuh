// Remembers, in each block, which rows the block has passed to which kind of loop.
// `for_each_element`, the reductions and the algorithms give a row to different blocks, and blocks
// do not wait for each other. So using two kinds on the same rows in one launch is a data race
// unless both only read, and is refused.
//
// Shared memory starts with whatever an earlier block has left there. So each entry here has a
// stamp of the launch and the block, and an entry with another stamp counts as empty.
#pragma once

#include <nestra/detail/arrivals.cuh>
#include <nestra/grid.cuh>
#include <nestra/loops/rows.cuh>

namespace nestra::detail::loops {

/// What a loop or an algorithm does with its rows. The values are bits.
enum Use : u32 { reads_elements = 1, writes_elements = 2, reduces = 4, rearranges = 8 };

/// Returns the stamp of this block for the subject `about`. Its low 24 bits are zero.
inline __device__ u64 block_stamp(u64 about) {
    return hash(about + block_number() + (u64(this_launch()) << 32)) << 24;
}

/// Notes a `use` of `rows`, and fails if the block has made another that would race with it. As a
/// call that is not inlined, this would cost `for_each_element` so many registers that a fifth
/// fewer blocks run at once.
/// @pre One thread of the block makes this call.
inline __device__ void note_use(RowsId rows, Use use) {
    __shared__ u64 uses[16];
    const u64 name = hash(rows.address), stamp = block_stamp(name);
    u64& entry = uses[name % 16];
    entry = ((entry ^ stamp) < 16 ? entry : stamp) | use;
    const bool races = (entry & rearranges && entry % 16 != rearranges) ||
                       (entry & writes_elements && entry & reduces);
    NESTRA_DETAIL_REQUIRE(!races || grid_blocks() == 1 || rows.address == 0,
                          "rows that for_each_element changes cannot be reduced in the same "
                          "launch, and neither loop can share its rows with sort_rows, retain_rows "
                          "or scan_rows, since blocks do not wait for each other; use two "
                          "kernels, or loop over nestra::grid(rows.size())");
}

} // namespace nestra::detail::loops
