// What the loops need to know of a container of rows, and of the user's functions.
//
// Where a function has several forms, the one that takes an `int` wins over a `long`.
#pragma once

#include <nestra/detail/sync.cuh>
#include <nestra/layouts/rows.cuh>

namespace nestra::detail::loops {

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

/// For use in `decltype`: `copy_of` takes the reference and the `const` from a type.
template <class T> __device__ T any();
template <class T> __device__ T copy_of(T);

/// The elements of one row, without checks.
template <class T> struct Strip {
    static constexpr bool strided = false;

    T* first = nullptr;
    size_t size = 0;

    __device__ T& operator[](size_t column) const { return first[column]; }
};

template <class T> struct StridedStrip {
    static constexpr bool strided = true;

    T* first = nullptr;
    size_t size = 0;
    u32 stride = 0;

    __device__ T& operator[](size_t column) const { return first[column * stride]; }

    /// Whether so many rows alternate with it that a lane for each is the way to read them.
    __device__ bool is_in_wide_tile() const { return stride >= 8; }
};

template <class T> __device__ Strip<T> make_strip(T* first, size_t size) { return {first, size}; }
template <class T> __device__ StridedStrip<T> make_strip(T* first, size_t size, u32 stride) {
    return {first, size, stride};
}

template <class Row>
__device__ auto strip_of(Row&& row, int)
    -> decltype(make_strip(row.first(), row.size(), row.stride())) {
    return make_strip(row.first(), row.size(), row.stride());
}

template <class Row> __device__ auto strip_of(Row&& row, long) {
    static_assert(same<decltype(row[size_t()]), decltype(*row.data())>,
                  "nestra: these loops take rows of elements; index a 3-D array once, for a plane");
    return make_strip(row.data(), row.size());
}

/// Tells the lengths of some rows from all others that exist now: where they are, and how they are
/// found there.
struct Identity {
    u64 address, way = 0;
};

/// An array of rows as it was when a loop began.
template <class Row> struct Listed {
    Row* first;
    size_t count;

    __device__ size_t size() const { return count; }
    __device__ Identity identity() const { return {u64(first), sizeof(Row)}; }
    __device__ Row& operator[](size_t number) const { return first[number]; }
};

template <class Row> __device__ Listed<Row> make_listed(Row* first, size_t count) {
    return {first, count};
}

/// `rows` in a form whose number of rows stays, and in which finding a row cannot fail a check.
/// Blocks that wait for an index rely on both.
template <class Rows> __device__ decltype(auto) pinned(Rows& rows) {
    if constexpr (__is_base_of(FixedSize, Rows))
        return rows;
    else
        return make_listed(rows.data(), rows.size());
}

template <class Rows> using StripOf = decltype(strip_of(any<Rows&>()[size_t()], 0));

/// Row `number`, or an empty one from `end` on.
template <class Rows> __device__ StripOf<Rows> row_before(size_t end, Rows& rows, size_t number) {
    return number < end ? strip_of(rows[number], 0) : StripOf<Rows>{};
}

/// How many elements lie before a row, for the containers that know.
template <class Rows>
__device__ auto elements_before(Rows& rows, size_t row) -> decltype(rows.columns() * row) {
    return rows.columns() * row;
}
template <class Rows>
__device__ auto elements_before(Rows& rows, size_t row) -> decltype(+rows.offsets()[row]) {
    return rows.offsets()[row];
}

template <class Rows, class = size_t> constexpr bool knows_offsets = false;
template <class Rows>
constexpr bool knows_offsets<Rows, decltype(elements_before(any<Rows&>(), 0))> = true;

template <class Rows> __device__ auto identity_of(Rows& rows, int) -> decltype(rows.identity()) {
    return rows.identity();
}
template <class Rows> __device__ Identity identity_of(Rows& rows, long) {
    // All others start with the address of their main array.
    u64 address;
    memcpy(&address, static_cast<const void*>(&rows), sizeof address);
    return {address};
}

/// Calls a function of an element, with its row and column if it takes them.
template <class F, class T>
__device__ auto call(F& f, T& x, size_t row, size_t column, int) -> decltype(f(x, row, column)) {
    return f(x, row, column);
}
template <class F, class T> __device__ decltype(auto) call(F& f, T& x, size_t, size_t, long) {
    return f(x); // The function takes an element, or an element, a row and a column.
}

} // namespace nestra::detail::loops
