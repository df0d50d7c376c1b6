// Finds the position in some rows that has a given amount of work before it.
//
// The three classes here have the same interface. `total()` returns the weight of all rows, and
// `locate(target)` returns the position that has the weight `target` before it. A whole warp must
// make each call.
#pragma once

#include <nestra/loops/cache.cuh>
#include <nestra/loops/rows.cuh>
#include <nestra/loops/warp.cuh>

namespace nestra::detail::loops {

/// The fixed cost of a row, counted in elements. A row's *weight* is its length plus this cost.
constexpr u64 row_cost = 4;

/// A position between two elements or two rows. `column` may lie past the end of its row.
struct Position {
    size_t row, column;
};

/// Returns the index in `first..end` at which the running sum of `weight(index)` exceeds `target`,
/// and subtracts the earlier weights from `target`. Returns `end` if there is no such index. A
/// whole warp must make the call.
template <class Weight>
__device__ size_t find_by_weight(size_t first, size_t end, u64& target, const Weight& weight) {
    for (; first < end; first += 32) {
        u64 own = first + lane() < end ? weight(first + lane()) : 0, sum = warp_inclusive_sum(own);
        u32 passed = __popc(__ballot_sync(all_lanes, sum <= target));
        target -= shuffle_from_lane(passed < 32 ? sum - own : sum, min(passed, 31u));
        if (passed < 32)
            return first + passed;
    }
    target = 0;
    return end;
}

/// A range of rows that a warp weighs by reading all their lengths.
template <class Rows> struct ScannedRows {
    Rows& rows;
    size_t first, end;

    __device__ u64 total() const {
        u64 sum = 0;
#pragma unroll 4
        for (size_t row = first + lane(); row < end; row += 32)
            sum += rows[row].size() + row_cost;
        return warp_sum(sum);
    }

    __device__ Position locate(u64 target) const {
        auto weight = [&](size_t row) { return rows[row].size() + row_cost; };
        size_t row = find_by_weight(first, end, target, weight);
        return {row, target};
    }
};

/// Rows whose container knows the offset of each row, so that a search finds a position.
template <class Rows> struct OffsetRows {
    Rows& rows;

    __device__ u64 before(size_t row) const { return elements_before(rows, row) + row * row_cost; }
    __device__ u64 total() const { return before(rows.size()); }

    /// @pre `target < total()`
    __device__ Position locate(u64 target) const {
        size_t first = 0, end = rows.size();
        while (end - first > 1) {
            const size_t step = (end - first + 31) / 32, probe = first + lane() * step;
            const bool passed = lane() > 0 && probe < end && before(probe) <= target;
            first += step * __popc(__ballot_sync(all_lanes, passed));
            end = first + step < end ? first + step : end;
        }
        return {first, target - before(first)};
    }
};

/// Many rows, whose weights are summed once in `tree` for all the blocks that use it.
template <class Rows> class IndexedRows {
  public:
    __device__ IndexedRows(Rows& rows, WeightTree& tree)
        : rows_(rows), tree_(tree),
          leaf_rows_((rows.size() - 1) / (32 * WeightTree::max_leaves) * 32 + 32),
          nodes_((rows.size() - 1) / (32 * leaf_rows_) + 1) {}

    /// Helps to fill the tree, and returns when it is complete. A whole block must make the call.
    /// The block waits only for nodes that running blocks have taken, so the launch cannot
    /// deadlock.
    __device__ void build() const {
        __shared__ u32 node;
        __shared__ u64 leaves[32];
        const u32 warp = thread_number() / 32;
        for (;;) {
            if (thread_number() == 0)
                node = take_or_wait();
            __syncthreads();
            const u32 taken = node;
            if (taken == nodes_)
                return;
            for (u32 i = warp; i < 32; i += block_warps())
                if (u64 sum = leaf(taken * 32 + i).total(); lane() == 0)
                    leaves[i] = sum;
            __syncthreads();
            if (warp == 0)
                publish(taken, leaves[lane()]);
        }
    }

    __device__ u64 total() const { return warp_sum(load(tree_.top[lane()])); }

    /// @pre `target < total()`
    __device__ Position locate(u64 target) const {
        auto descend = [&](const u64* level, size_t first, size_t end) {
            return find_by_weight(first, end, target, [&](size_t i) { return load(level[i]); });
        };
        size_t at = 32 * descend(tree_.top, 0, 32);
        at = 32 * descend(tree_.middle, at, at + 32 < nodes_ ? at + 32 : nodes_);
        at = descend(tree_.leaves, at, at + 32);
        return leaf(at).locate(target);
    }

  private:
    __device__ ScannedRows<Rows> leaf(size_t number) const {
        size_t first = number * leaf_rows_, end = first + leaf_rows_;
        return {rows_, first, end < rows_.size() ? end : rows_.size()};
    }

    /// Returns a node for this block to fill. If all are taken, it waits until they are filled and
    /// returns `nodes_`.
    __device__ u32 take_or_wait() const {
        if (load(tree_.taken) < nodes_)
            if (u32 node = atomicAdd(&tree_.taken, 1u); node < nodes_)
                return node;
        for (Backoff backoff{1000}; load(tree_.built) < nodes_;)
            backoff.pause();
        fence();
        return nodes_;
    }

    /// Stores the 32 leaves of `node`, one from each lane, and adds their sum to the levels above.
    __device__ void publish(u32 node, u64 leaf_weight) const {
        store(tree_.leaves[node * 32 + lane()], leaf_weight);
        u64 sum = warp_sum(leaf_weight);
        __syncwarp();
        if (lane() == 0) {
            store(tree_.middle[node], sum);
            atomicAdd(&tree_.top[node / 32], sum);
            fence();
            atomicAdd(&tree_.built, 1u);
        }
    }

    Rows& rows_;
    WeightTree& tree_;
    size_t leaf_rows_;
    u32 nodes_;
};

} // namespace nestra::detail::loops
