// The inclusive scan of each row.
#pragma once

#include <nestra/algorithm/prefix.cuh>
#include <nestra/algorithm/schedule.cuh>
#include <nestra/loops/reduce.cuh>

namespace nestra {
namespace detail::algorithm {

struct Plus {
    template <class T> __device__ auto operator()(const T& a, const T& b) const {
        return apply_plus(a, b, 0);
    }
};

/// Scans elements of the type `T`. The running totals have the type `Total`, which may be wider.
template <class T, class Total, class Combine> struct Scan {
    /// Other elements are scanned by one thread for each row, since lanes pass totals as bytes.
    static constexpr bool is_plain = __is_trivially_copyable(T) && sizeof(T) <= 64;
    static constexpr size_t max_short_row = is_plain ? 512 : SIZE_MAX;
    static constexpr u32 nanoseconds_per_element = 1;
    using Carry = Total;

    Combine& user_combine;

    __device__ Total operator()(const Total& a, const Total& b) const { return user_combine(a, b); }

    template <class Span> __device__ void run_short(Span row, size_t) {
        if constexpr (!is_plain) {
            for (size_t column = 1; column < row.size; column++)
                row[column] = (*this)(row[column - 1], row[column]);
        } else if constexpr (Span::strided) {
            by_thread(row);
        } else {
            by_warp(JoinedRows<T>(row));
        }
    }

    __device__ static u64 chunks(size_t size, u32 phase) {
        return phase == 0 ? ChunkShare<T>::chunks_in(size) : 0;
    }

    template <class Span> __device__ void run_chunk(Span row, const Chunk<Total>& chunk) {
        ChunkShare<T> share(row, chunk);
        Held<Total> totals[share.steps];
        Total carry = as_value<T>(share.values[0]);
#pragma unroll
        for (u32 step = 0; step < share.steps; step++) {
            if (32 * step >= share.count)
                break;
            Total total = as_value<T>(share.values[step]);
            total = scan_lanes(total, share.has(step) ? lane() : 0, *this);
            if (step > 0 && share.has(step))
                total = (*this)(carry, total);
            carry = shuffle_from_lane(total, min(share.count - 32 * step, 32u) - 1);
            totals[step] = as_held(total);
        }
        Prefix<Total> prefix;
        if (!prefix.find(chunk, share, carry, *this))
            return;
        row = from_column(row, share.column(0));
#pragma unroll
        for (u32 step = 0; step < share.steps; step++)
            if (share.has(step)) {
                const Total& total = as_value<Total>(totals[step]);
                row[32 * step] = convert<T>(
                    share.first > 0 ? (*this)(as_value<Total>(prefix.before), total) : total);
            }
    }

  private:
    /// Neighbouring interleaved rows are read together, so one thread for each is the best way.
    template <class Span> __device__ void by_thread(Span row) {
        if (row.size == 0)
            return;
        Total total = row[0];
        for (T& element : StridedRow<T>(&row[1], row.size - 1, row.stride, {}))
            element = convert<T>(total = (*this)(total, element));
    }

    __device__ void by_warp(const JoinedRows<T>& joined) {
        constexpr u32 depth = JoinedRows<T>::depth;
        Held<Total> carry{};
        for (u32 base = 0; base < joined.total && !any_lane_exited(); base += 32 * depth) {
            typename JoinedRows<T>::Place places[depth];
            Held<T> values[depth];
            joined.load(base, places, values);
#pragma unroll
            for (u32 step = 0; step < depth; step++) {
                if (base + 32 * step >= joined.total)
                    break;
                const bool exists = base + 32 * step + lane() < joined.total;
                const u32 column = exists ? places[step].column : 0;
                Total total = as_value<T>(values[step]);
                total = scan_lanes(total, min(column, lane()), *this);
                if (column > lane())
                    total = (*this)(as_value<Total>(carry), total);
                carry = shuffle_from_lane(as_held(total), 31);
                if (exists)
                    *places[step].element = convert<T>(total);
            }
        }
    }
};

} // namespace detail::algorithm

/// Replaces each element with `combine` of all elements of its row up to and including itself, or
/// by default with their sum.
///
/// The totals of numbers have the type that `combine` returns, and one that does not fit in its
/// element is an error.
/// @pre `combine(a, b)` is associative. It need not be commutative, since `a` always comes before
/// `b`.
/// @pre The preconditions of `sort_rows` hold.
template <class Rows, class Combine = detail::algorithm::Plus>
__device__ void scan_rows(Rows&& rows, Combine combine = {}) {
    using namespace detail::algorithm;
    using T = ElementOf<Rows>;
    using Total = typename decltype(total_type<T, T, Combine>())::type;
    auto&& all = stable_rows(rows);
    run_on_rows(all, Scan<T, Total, Combine>{combine});
}

} // namespace nestra
