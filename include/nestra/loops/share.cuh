// Cuts the elements of some rows into equal shares, one for each warp of a launch.
#pragma once

#include <nestra/loops/index.cuh>

namespace nestra::detail::loops {

/// A warp's part of the elements. It depends on the rows' lengths and the launch's shape alone.
class Share {
  public:
    Cut from{}, to{};

    /// Whether this block gets shares. More warps would spend their time on finding them.
    __device__ static bool is_for_this_block() { return block_number() < working_blocks(); }

    /// A whole block calls it, and keeps the share for as long as it is in the loop.
    template <class Rows> __device__ explicit Share(Rows& rows) {
        NESTRA_ASSERT(block_threads() % 32 == 0,
                      "this loop needs blocks of a multiple of 32 threads, not of {}",
                      block_threads());
        expect_whole_block();
        if constexpr (knows_offsets<Rows>)
            divide(Summed<Rows>{rows}, rows.size());
        else if (rows.size() <= few_rows)
            divide(Scanned<Rows>{rows, 0, rows.size()}, rows.size());
        else
            divide_by_index(rows);
    }

    Share(const Share&) = delete;

    __device__ ~Share() {
        if (hold_.slot)
            hold_.slot->stop_holding(hold_.generation);
    }

  private:
    static constexpr u32 most_warps = 24576;
    /// So many rows need no index: each warp weighs them all by itself.
    static constexpr u32 few_rows = 256;

    __device__ static u32 working_blocks() {
        u32 most = most_warps / block_warps();
        return grid_blocks() < most ? grid_blocks() : most;
    }

    template <class Weights> __device__ void divide(const Weights& weights, size_t rows) {
        const u64 total = weights.total(), warps = working_blocks() * block_warps();
        const u64 each = (total / (32 * warps) + 1) * 32;
        const u64 start = each * (block_number() * block_warps() + thread_number() / 32);
        from = start < total ? weights.cut(start) : Cut{rows, 0};
        to = start + each < total ? weights.cut(start + each) : Cut{rows, 0};
    }

    template <class Rows> __device__ void divide_by_index(Rows& rows) {
        __shared__ Slot* slot;
        if (thread_number() == 0) {
            hold_ = Cache::enter(identity_of(rows, 0), rows.size());
            slot = hold_.slot;
        }
        __syncthreads();
        const Indexed<Rows> index(rows, slot->tree);
        index.build();
        divide(index, rows.size());
        __syncthreads();
        if (hold_.slot)
            hold_.slot->stop_reading();
    }

    Hold hold_{};
};

} // namespace nestra::detail::loops
