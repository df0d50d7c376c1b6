// Grid-stride loops, which distribute indices over the threads, warps or blocks of a launch.
#pragma once

#include <nestra/detail/libc.cuh>

// Threads that never reach one of these loops would leave their indices out, which is an error.
// Counting all that arrive takes time, so nestra defines `NESTRA_COUNT_ARRIVALS` only for a source
// in which some may not. It cannot read what nvcc compiles, so there a few threads are always
// counted.
#if defined(NESTRA_COUNT_ARRIVALS) ||                                                              \
    !(defined(__CUDACC_RTC__) || defined(NESTRA_EMULATOR) || defined(NESTRA_UNCHECKED))
#include <nestra/detail/check.cuh>
#ifdef __CUDA_ARCH__
#include <nestra/detail/arrivals.cuh>
#define NESTRA_DETAIL_ARRIVALS
#endif
#endif

namespace nestra {
namespace detail {

inline __device__ unsigned block_threads() { return blockDim.x * blockDim.y * blockDim.z; }
inline __device__ unsigned block_warps() { return (block_threads() + 31) / 32; }
inline __device__ size_t grid_blocks() { return size_t(gridDim.x) * (gridDim.y * gridDim.z); }

/// Returns this thread's linear index in its block.
inline __device__ unsigned thread_number() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

/// Returns this block's linear index in the grid.
inline __device__ size_t block_number() {
    return blockIdx.x + size_t(gridDim.x) * (blockIdx.y + gridDim.y * blockIdx.z);
}

/// The members among which a loop divides its indices.
enum class Team { threads_of_grid, warps_of_grid, blocks_of_grid, threads_of_block, lanes_of_warp };

/// The indices `first`, `first + stride` and so on, below `count`. The class is its own iterator.
class GridRange {
  public:
    template <class Count>
    __device__ GridRange(Team team, size_t first, size_t stride, Count count)
        : index_(first), stride_(stride), end_(count > 0 ? end_of(count) : 0) {
        count_arrival(team);
    }

    __device__ GridRange begin() const { return *this; }
    __device__ size_t end() const { return end_; }
    __device__ size_t operator*() const { return index_; }
    __device__ void operator++() { index_ += stride_; }
    __device__ bool operator!=(size_t end) const { return index_ < end; }

  private:
    /// Returns how many indices are below the positive `count`, as far as a `size_t` can say.
    template <class Count> __device__ static size_t end_of(Count count) {
        using Number = decltype(+count);
        if constexpr (Number(1) / 2 == 0 && sizeof(Number) <= sizeof(size_t))
            return size_t(count);
        else
            return count >= Number(SIZE_MAX) ? SIZE_MAX : size_t(count) + (size_t(count) < count);
    }

    /// Has the host report an error unless all members of `team` that have an index get here. A
    /// warp or a block is represented by its first thread, which may be the only one that takes
    /// part.
    __device__ void count_arrival([[maybe_unused]] Team team) const {
#ifdef NESTRA_DETAIL_ARRIVALS
        const size_t members = end_ < stride_ ? end_ : stride_;
#ifdef NESTRA_COUNT_ARRIVALS
        if (index_ >= end_ || !represents_member(team))
            return;
        const size_t warp = team == Team::lanes_of_warp ? thread_number() / 32 : 0;
        const size_t place = team >= Team::threads_of_block ? block_number() * 32 + warp : 0;
        const u64 loop = hash(hash(end_) + place * 8 + u64(team));
        if (team == Team::warps_of_grid || team == Team::blocks_of_grid)
            note_arrival(loop, index_, index_ + 1, members);
        else
            note_thread_arrival(loop, index_, members);
#else
        if (team >= Team::threads_of_block) {
            const unsigned own = thread_number(), left = unsigned(members - 1 - index_);
            const unsigned side = index_ == 0 || left == 0 ? block_number() != 0 : 2;
            if ((block_number() == 0 || block_number() + 1 == grid_blocks()) && members > 1)
                note_highest_arrival(own, own + left - unsigned(index_), side);
            return;
        }
        const unsigned per_block = team == Team::threads_of_grid ? block_threads()
                                   : team == Team::warps_of_grid ? block_warps()
                                                                 : 1;
        const size_t first = block_number() * per_block;
        if (first == 0 || members - 1 - first < per_block)
            note_sample_arrival(end_ * 8 + u64(team), represents_member(team) ? index_ : members,
                                members, per_block);
#endif
#endif
    }

    __device__ static bool represents_member(Team team) {
        return team == Team::warps_of_grid ? thread_number() % 32 == 0
                                           : team != Team::blocks_of_grid || thread_number() == 0;
    }

    size_t index_, stride_, end_;
};

} // namespace detail

/// Returns this thread's indices in `0..count`, for a range-for. Each index goes to exactly one
/// thread, whatever the size and the dimensions of the launch. In all the loops of this file, a
/// negative `count` is treated as 0, and a fractional one is rounded up, as in `i < count`.
template <class Count> __device__ detail::GridRange grid(Count count) {
    using namespace detail;
    return {Team::threads_of_grid, block_number() * block_threads() + thread_number(),
            grid_blocks() * block_threads(), count};
}

/// Returns this warp's indices in `0..count`. Each index goes to all the threads of one warp.
///
///     for (auto i : nestra::warps(rows.size()))
///         for (auto j : nestra::lanes(rows[i].size())) rows[i][j] *= 2;
template <class Count> __device__ detail::GridRange warps(Count count) {
    using namespace detail;
    return {Team::warps_of_grid, block_number() * block_warps() + thread_number() / 32,
            grid_blocks() * block_warps(), count};
}

/// Returns this thread's indices when its warp shares `0..count`. The warp may have fewer than 32
/// threads.
template <class Count> __device__ detail::GridRange lanes(Count count) {
    unsigned thread = detail::thread_number(), rest = detail::block_threads() - thread / 32 * 32;
    return {detail::Team::lanes_of_warp, thread % 32, rest < 32 ? rest : 32, count};
}

/// Returns this block's indices in `0..count`. Each index goes to all the threads of one block.
template <class Count> __device__ detail::GridRange blocks(Count count) {
    return {detail::Team::blocks_of_grid, detail::block_number(), detail::grid_blocks(), count};
}

/// Returns this thread's indices when its block shares `0..count`.
template <class Count> __device__ detail::GridRange threads(Count count) {
    return {detail::Team::threads_of_block, detail::thread_number(), detail::block_threads(),
            count};
}

} // namespace nestra
