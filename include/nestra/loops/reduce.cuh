// One value for each row, from all its elements.
#pragma once

#include <nestra/loops/share.cuh>

namespace nestra {
namespace detail::loops {

/// A row is reduced by a group of lanes, by a warp or by a block, as its length is up to these.
constexpr u32 group_row = 128, warp_row = 8192;
constexpr u32 group_lanes = 4;

template <class Rows, class Value, class Term, class Combine, class Finish> class Reduction {
  public:
    __device__ Reduction(Rows& rows, Value identity, Term& term, Combine& combine, Finish& finish)
        : rows_(rows), identity_(identity), term_(term), combine_(combine), finish_(finish) {}

    /// A warp takes the rows that start in its share, and leaves the longest to its block.
    __device__ void run() {
        __shared__ Left left;
        const Share share(rows_);
        if (thread_number() == 0)
            left = {~0ull, 0};
        __syncthreads();
        const size_t end = share.to.row + (share.to.column > 0);
        size_t base = share.from.row + (share.from.column > 0);
        while (base < end && by_warp(base, end, left))
            base += 32;
        if (lost_a_thread())
            return;
        for (base = left.first; base < left.end; base += 32) {
            const bool is_left = row_before(left.end, rows_, base + lane()).size > warp_row;
            for (u32 rest = __ballot_sync(all_lanes, is_left); rest; rest &= rest - 1)
                if (!by_block(base + __ffs(rest) - 1))
                    return;
        }
    }

  private:
    using Strip = StripOf<Rows>;

    /// A range that holds the rows which warps have left to the block.
    struct Left {
        u64 first, end;
    };

    /// Adds `count` terms to `total`, from `column` on and `step` apart. It takes all before it
    /// joins any, so that their loads overlap.
    template <u32 count, u32 step, bool all_exist, class Index>
    __device__ void add(Value& total, Strip row, size_t number, Index column) {
        Value terms[count];
#pragma unroll
        for (u32 k = 0; k < count; k++) {
            const Index at = column + k * step;
            const bool exists = all_exist || at < Index(row.size);
            terms[k] = exists ? call(term_, row[at], number, at, 0) : identity_;
        }
#pragma unroll
        for (u32 k = 0; k < count; k++)
            total = combine_(total, terms[k]);
    }

    /// The total of every `step`-th column from `first` on.
    template <u32 step> __device__ Value fold_short(Strip row, size_t number, u32 first) {
        Value total = identity_;
        for (u32 column = first; column < u32(row.size); column += 4 * step)
            add<4, step, false>(total, row, number, column);
        return total;
    }

    /// This lane's total, if its warp is number `warp` of `warps` that take turns at a row.
    template <class Index>
    __device__ Value fold_long(Strip row, size_t number, u32 warp, u32 warps) {
        constexpr u32 count = sizeof(Value) <= 8 ? 16 : 4, stretch = 32 * count;
        const Index size = row.size, jump = warps * stretch;
        Value total = identity_;
        Index first = warp * stretch;
        for (; first + stretch <= size; first += jump) {
            if (Index ahead = first + 2 * jump + lane() * count; ahead < size)
                prefetch(&row[ahead]);
            add<count, 32, true>(total, row, number, first + lane());
        }
        for (; first < size; first += 4 * 32)
            add<4, 32, false>(total, row, number, first + lane());
        return total;
    }

    /// The total of each `lanes` neighbouring lanes, in all of them.
    __device__ Value across(u32 lanes, Value value) {
        if (lost_a_lane())
            return value;
        for (u32 step = lanes / 2; step > 0; step /= 2)
            value = combine_(value, from_lane(value, lane() ^ step));
        return value;
    }

    /// Reduces the 32 rows from `base` on. Here and below, false means that the loop must stop.
    __device__ bool by_warp(size_t base, size_t end, Left& left) {
        const size_t number = base + lane();
        const Strip own = row_before(end, rows_, number);
        Strip small = own;
        Value total = identity_;
        if constexpr (Strip::strided) {
            if (own.size > (own.is_in_wide_tile() ? warp_row : group_row))
                small.size = 0;
            total = fold_short<1>(small, number, 0);
        } else {
            if (own.size > group_row)
                small.size = 0;
            for (u32 turn = 0; turn < group_lanes; turn++) {
                if (lost_a_lane())
                    return false;
                const u32 place = lane() % group_lanes, i = lane() - place + turn;
                const Value part = fold_short<group_lanes>(from_lane(small, i), base + i, place);
                if (const Value whole = across(group_lanes, part); i == lane())
                    total = whole;
            }
        }
        const bool is_medium = small.size < own.size && own.size <= warp_row;
        for (u32 rest = __ballot_sync(all_lanes, is_medium); rest; rest &= rest - 1) {
            if (lost_a_lane())
                return false;
            const u32 i = __ffs(rest) - 1;
            const Value part = fold_long<u32>(from_lane(own, i), base + i, 0, 1);
            if (const Value whole = across(32, part); i == lane())
                total = whole;
        }
        if (lost_a_lane())
            return false;
        if (own.size > warp_row) {
            atomicMin(&left.first, u64(number));
            atomicMax(&left.end, u64(number + 1));
        } else if (number < end) {
            finish_(number, total);
        }
        return true;
    }

    __device__ bool by_block(size_t number) {
        alignas(Value) __shared__ char parts[32][sizeof(Value)];
        const u32 warp = thread_number() / 32;
        Value total = fold_long<size_t>(strip_of(rows_[number], 0), number, warp, block_warps());
        total = across(32, total);
        if (lost_a_thread())
            return false;
        if (lane() == 0)
            memcpy(parts[warp], static_cast<const void*>(&total), sizeof total);
        __syncthreads();
        if (thread_number() == 0) {
            for (u32 other = 1; other < block_warps(); other++)
                total = combine_(total, *reinterpret_cast<const Value*>(parts[other]));
            finish_(number, total);
        }
        return true;
    }

    Rows& rows_;
    const Value identity_;
    Term& term_;
    Combine& combine_;
    Finish& finish_;
};

/// The term of an element that the user gave no function for.
struct Itself {
    template <class T> __device__ T operator()(const T& x) const { return x; }
};

template <class Rows, class Term>
using TermOf = decltype(copy_of(call(any<Term&>(), any<StripOf<Rows>>()[0], 0, 0, 0)));

} // namespace detail::loops

/// Calls `finish(row, total)` once for each row, in one thread. `total` is the row's terms, and any
/// number of `identity`, joined by `combine(a, b)` in some order. `term` takes an element, or an
/// element, its row and its column, and its type of result is that of the total.
///
/// The order is the same whenever the rows and the size of a block are. A row is never split
/// between blocks, so one that holds much of all the elements is reduced at one block's speed.
/// @pre As for `for_each_element`.
template <class Rows, class Term, class Combine, class Finish>
__device__ void reduce_rows(Rows&& rows, detail::loops::TermOf<Rows, Term> identity, Term term,
                            Combine combine, Finish finish) {
    namespace loops = detail::loops;
    static_assert(__is_trivially_copyable(decltype(identity)), "nestra: a total must be plain");
    if (!loops::Share::is_for_this_block())
        return;
    auto&& all = loops::pinned(rows);
    loops::Reduction(all, identity, term, combine, finish).run();
}

/// The same, with the elements as the terms.
template <class Rows, class Combine, class Finish>
__device__ void reduce_rows(Rows&& rows,
                            detail::loops::TermOf<Rows, detail::loops::Itself> identity,
                            Combine combine, Finish finish) {
    reduce_rows(rows, identity, detail::loops::Itself{}, combine, finish);
}

/// `reduce_rows` with `+`. Terms that are smaller than an `int` are summed as `int`s.
template <class Rows, class Term, class Finish>
__device__ void sum_rows(Rows&& rows, Term term, Finish finish) {
    using namespace detail::loops;
    using Sum = decltype(any<TermOf<Rows, Term>>() + any<TermOf<Rows, Term>>());
    auto widened = [&](auto& x, size_t i, size_t j) -> Sum { return call(term, x, i, j, 0); };
    reduce_rows(rows, Sum{}, widened, [](Sum a, Sum b) { return a + b; }, finish);
}

/// The same, with the elements as the terms.
template <class Rows, class Finish> __device__ void sum_rows(Rows&& rows, Finish finish) {
    sum_rows(rows, detail::loops::Itself{}, finish);
}

} // namespace nestra
