// The balanced loop over all elements of some rows.
#pragma once

#include <nestra/loops/share.cuh>

namespace nestra {
namespace detail::loops {

/// From this length on a row gets the whole warp, and shorter ones share it.
constexpr u32 long_row = 128;
/// How many turns of a warp are under way in memory at once.
constexpr u32 turns = 4;

/// Visits the first `count` elements of each lane's row, as if they were one array. Gives false if
/// the warp must stop.
template <class Strip, class Body>
__device__ bool visit_short(Strip own, u32 count, size_t first_row, Body& body) {
    const u32 end = running_sum(count), total = from_lane(end, 31);
    for (u32 base = 0; base < total; base += 32 * turns) {
        decltype(own.first) elements[turns];
        u32 places[turns];
#pragma unroll
        for (u32 turn = 0; turn < turns; turn++) {
            if (base + 32 * turn >= total)
                break;
            const u32 i = base + 32 * turn + lane(), row = lanes_up_to(end, i);
            const u32 column = i - from_lane(end - count, row);
            elements[turn] = from_lane(own.first, row) + column;
            places[turn] = column * 32 + row;
            if (turn > 0 && i < total)
                prefetch(elements[turn]);
        }
#pragma unroll
        for (u32 turn = 0; turn < turns; turn++)
            if (base + 32 * turn + lane() < total)
                call(body, *elements[turn], first_row + places[turn] % 32, places[turn] / 32, 0);
        if (lost_a_lane())
            return false;
    }
    return true;
}

/// Visits the columns `first`, `first + step` and so on.
template <class Strip, class Body>
__device__ void visit_row(Strip row, size_t number, size_t first, u32 step, Body& body) {
    for (u32 turn = 1; turn < turns; turn++)
        if (first + turn * step < row.size)
            prefetch(&row[first + turn * step]);
    for (size_t column = first; column < row.size; column += step) {
        if (column + turns * step < row.size)
            prefetch(&row[column + turns * step]);
        call(body, row[column], number, column, 0);
    }
}

/// Puts the whole warp on the row of each of the `lanes`. Gives false if it must stop.
template <class Strip, class Body>
__device__ bool visit_long(u32 lanes, Strip own, size_t first, size_t first_row, Body& body) {
    for (; !lost_a_lane(); lanes &= lanes - 1) {
        if (lanes == 0)
            return true;
        const u32 i = __ffs(lanes) - 1;
        visit_row(from_lane(own, i), first_row + i, from_lane(first, i) + lane(), 32, body);
    }
    return false;
}

template <class Rows, class Body> __device__ void visit(Rows& rows, Cut from, Cut to, Body& body) {
    const size_t end = to.row + (to.column > 0);
    for (size_t base = from.row; base < end; base += 32) {
        const size_t number = base + lane();
        auto own = row_before(end, rows, number);
        const size_t first = number == from.row ? from.column : 0;
        if (number == to.row && to.column < own.size)
            own.size = to.column;
        const bool is_long = own.size >= long_row || first > 0;
        const u32 long_ones = __ballot_sync(all_lanes, is_long);
        if (!visit_short(own, is_long ? 0 : u32(own.size), base, body) ||
            !visit_long(long_ones, own, first, base, body))
            return;
    }
}

/// Interleaved rows lie in groups of 32, column by column. This moves `cut` to the place in that
/// order that has as many elements before it: a group's first row, and a column of all its rows.
template <class Rows> __device__ Cut by_columns(Rows& rows, Cut cut) {
    const size_t base = cut.row / 32 * 32, number = base + lane();
    const u64 size = row_before(rows.size(), rows, number).size;
    const u64 done = number < cut.row ? size : number == cut.row ? cut.column : 0;
    const u64 before = warp_sum(min(done, size));
    u64 column = 0;
    for (int bit = 63 - __clzll(before); bit >= 0; bit--)
        if (warp_sum(min(size, column | 1ull << bit)) <= before)
            column |= 1ull << bit;
    return {base, column};
}

/// Those of `lanes` whose rows alternate with that of the first. The warp reads them together.
template <class Strip> __device__ u32 rows_of_tile(Strip own, u32 lanes) {
    const u32 leader = __ffs(lanes) - 1;
    const u64 apart = u64(own.first) - u64(from_lane(own.first, leader));
    const u64 level = from_lane(own.stride, leader) * sizeof *own.first;
    return lanes &
           __ballot_sync(all_lanes, lane() == leader || (own.stride * sizeof *own.first == level &&
                                                         min(apart, -apart) < level));
}

template <class Rows, class Body>
__device__ void visit_interleaved(Rows& rows, Cut from, Cut to, Body& body) {
    from = by_columns(rows, from);
    to = by_columns(rows, to);
    for (size_t base = from.row; base < to.row + (to.column > 0); base += 32) {
        auto own = row_before(rows.size(), rows, base + lane());
        const size_t first = base == from.row ? from.column : 0;
        if (base == to.row && to.column < own.size)
            own.size = to.column;
        if (first < own.size)
            prefetch(&own[first]);
        for (u32 rest = __ballot_sync(all_lanes, first < own.size); rest;) {
            const u32 tile = rows_of_tile(own, rest), count = __popc(tile), step = 32 / count;
            const u32 i = nth_bit(tile, lane() % count);
            const auto row = from_lane(own, i);
            if (lane() < step * count)
                visit_row(row, base + i, first + lane() / count, step, body);
            if (lost_a_lane())
                return;
            rest &= ~tile;
        }
    }
}

} // namespace detail::loops

/// Calls `body(x)`, or `body(x, row, column)`, once for each element `x` of `rows`. Every warp gets
/// about as many as any other, however the lengths are spread. All loops over the same rows in one
/// launch give a thread the same elements.
///
///     nestra::for_each_element(table->rows, [=](float& x) { x *= k; });
///
/// @pre Every thread of the launch makes this call, in blocks of a multiple of 32 threads.
/// @pre No row changes its length until all have returned.
/// @pre `body` has no barrier and no warp operation, and so no other of these loops.
template <class Rows, class Body> __device__ void for_each_element(Rows&& rows, Body body) {
    namespace loops = detail::loops;
    if (!loops::Share::is_for_this_block())
        return;
    auto&& all = loops::pinned(rows);
    const loops::Share share(all);
    if constexpr (loops::StripOf<Rows>::strided)
        loops::visit_interleaved(all, share.from, share.to, body);
    else
        loops::visit(all, share.from, share.to, body);
}

} // namespace nestra
