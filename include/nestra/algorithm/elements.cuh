// How the algorithms find elements, hold them in registers, and combine values across a warp.
#pragma once

#include <nestra/containers.cuh>
#include <nestra/loops/rows.cuh>
#include <nestra/loops/warp.cuh>

namespace nestra::detail::algorithm {

using namespace loops;

/// The type of the elements of `Rows`.
template <class Rows> using ElementOf = Bare<decltype(declval<RowSpanOf<Rows>>()[0])>;

/// The bytes of a `T`. Any element can be moved by copying its bytes, even one that owns memory.
template <class T> struct alignas(T) Bytes {
    using Word = WordOf<T>;

    Word words[sizeof(T) / sizeof(Word)];
};

/// The type in which a `T` is held, which needs no constructor and no destructor.
template <class T> using Held = Conditional<is_arithmetic<T>, T, Bytes<T>>;

template <class T> __device__ Held<T>& as_held(T& value) {
    return reinterpret_cast<Held<T>&>(value);
}
template <class T> __device__ const T& as_value(const Held<T>& held) {
    return reinterpret_cast<const T&>(held);
}

/// Returns `row` with its start moved to `column`, which may lie beyond its end. Constant indices
/// into the result need no registers for their addresses.
template <class Span> __device__ Span from_column(Span row, size_t column) {
    row.first = &row[column];
    return row;
}

/// Returns `value`, but hides that from the compiler. What is derived from the result is then
/// computed again where it is needed, and not kept in registers.
inline __device__ size_t opaque(size_t value) {
#ifndef NESTRA_EMULATOR
    asm volatile("" : "+l"(value));
#endif
    return value;
}

/// Returns `value` combined with the values of the `reach` lanes below this one, in their order. A
/// whole warp must make the call.
template <class T, class Combine> __device__ T scan_lanes(T value, u32 reach, Combine& combine) {
#pragma unroll
    for (u32 step = 1; step < 32; step *= 2) {
        const T below = shuffle_from_lane(value, lane() - step);
        if (step <= reach)
            value = combine(below, value);
    }
    return value;
}

/// The contiguous rows of a warp's 32 lanes, as one array. A whole warp must make each call.
template <class T> struct JoinedRows {
    /// The number of steps of 32 elements whose loads a warp has in flight at once.
    static constexpr u32 depth = sizeof(T) <= 32 ? 3 : 1;

    /// Returns the longest row that is joined with others. That is more if there are `rows` enough
    /// to keep all warps busy.
    __device__ static size_t max_length(size_t rows) { return rows >= 32768 ? 2048 : 512; }

    struct Place {
        T* element;
        /// The lane that has the row, and the element's index in the row.
        u32 row, column;
    };

    T* first;
    /// Where this lane's row starts and ends in the array, and the array's length.
    u32 start, end, total;

    __device__ explicit JoinedRows(RowSpan<T> own) : first(own.first) {
        end = warp_inclusive_sum(u32(own.size));
        start = end - u32(own.size);
        total = shuffle_from_lane(end, 31);
    }

    /// Finds and loads element `base + 32 * step + lane()` for each step. Lanes beyond the end get
    /// the last element. Skipping their steps would be slower, since the compiler could not
    /// interleave the steps.
    __device__ void load(u32 base, Place (&places)[depth], Held<T> (&values)[depth]) const {
#pragma unroll
        for (u32 step = 0; step < depth; step++) {
            const u32 index = min(base + 32 * step + lane(), total - 1);
            const u32 row = warp_upper_bound(end, index);
            const u32 column = index - shuffle_from_lane(start, row);
            places[step] = {shuffle_from_lane(first, row) + column, row, column};
            values[step] = as_held(*places[step].element);
            if (column >= 64)
                prefetch(places[step].element + 64 * depth);
        }
        __syncwarp();
    }
};

} // namespace nestra::detail::algorithm
