// Views that present other data as a container of rows: a `T**` with its counts, or one member of
// each struct in an array.
#pragma once

#include <nestra/loops/rows.cuh>

#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR) && !defined(NESTRA_MODULE)
#include <nestra/host/view.hpp>
#endif

namespace nestra {
namespace detail {

/// The base class of the views of a `T**`.
template <class T> class RowTable : public FixedSize {
  public:
    __device__ RowTable(T* const* rows, size_t size) : rows_(rows), size_(size) {}

    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

  protected:
    template <class I> __device__ size_t checked(I i) const {
        return checked_index(i, size_, nullptr, rows_);
    }

    template <class Count> __device__ const Row<T> row(size_t i, Count count) const {
        return {rows_[i], count > 0 ? size_t(to_integer(count)) : 0, Origin{nullptr, rows_, i}};
    }

  private:
    T* const* rows_;
    size_t size_;
};

/// A `T**` whose rows all have the same length.
template <class T> class UniformTable : public RowTable<T> {
  public:
    __device__ UniformTable(T* const* rows, size_t size, size_t columns)
        : RowTable<T>(rows, size), columns_(columns) {}

    __device__ size_t columns() const { return columns_; }
    template <class I> __device__ const Row<T> operator[](I i) const {
        return this->row(this->checked(i), columns_);
    }

  private:
    size_t columns_;
};

/// A `T**` with an array that holds the length of each row.
template <class T, class Count> class RaggedTable : public RowTable<T> {
  public:
    __device__ RaggedTable(T* const* rows, size_t size, Count* lengths)
        : RowTable<T>(rows, size), lengths_(lengths) {}

    __device__ loops::RowsId rows_id() const { return {u64(lengths_)}; }
    template <class I> __device__ const Row<T> operator[](I i) const {
        const size_t number = this->checked(i);
        return this->row(number, lengths_[number]);
    }

    template <class Length = Count, class = If<!is_const<Length>>>
    __device__ void nestra_shorten(size_t row, size_t size) const {
        lengths_[row] = Length(size);
    }

  private:
    Count* lengths_;
};

#if defined(__CUDACC_RTC__) || defined(NESTRA_EMULATOR) || defined(NESTRA_MODULE)
template <class Member> using AsRow = Member;
#else
template <class Member> using AsRow = typename DeviceType<Member>::Type;
#endif

/// One member of each struct in an array. The members lie `step` bytes apart.
template <class Member> class MemberRows : public FixedSize {
  public:
    __device__ MemberRows(Member* first, size_t size, size_t step)
        : first_(first), size_(size), step_(step) {}

    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }
    __device__ loops::RowsId rows_id() const { return {u64(first_), step_}; }

    template <class I> __device__ AsRow<Member>& operator[](I i) const {
        const size_t offset = checked_index(i, size_, nullptr, first_) * step_;
        return *(AsRow<Member>*)((const char*)first_ + offset);
    }

  private:
    Member* first_;
    size_t size_, step_;
};

} // namespace detail

/// Returns a view of the `count` elements at `first`, with `size()` and a checked `[]`. If the
/// elements are containers, the loops accept the view as rows.
///
/// No view in this file owns its data, so each is valid only as long as that data is. A negative
/// count is treated as 0, and a fractional one is an error.
template <class T, class Count,
          class = decltype(detail::accept<long long>(detail::declval<Count>()))>
__device__ const Row<T> view(T* first, Count count) {
    return {first, count};
}

/// Returns a view of `count` rows that have `columns` elements each.
template <class T, class Count, class Columns,
          class = decltype(detail::accept<long long>(detail::declval<Columns>()))>
__device__ detail::UniformTable<T> view(T* const* rows, Count count, Columns columns) {
    return {rows, detail::to_length(count), detail::to_length(columns)};
}

/// Returns a view of `count` rows, in which row `i` has `lengths[i]` elements.
/// @pre `lengths` is in device memory.
template <class T, class Count, class Length>
__device__ detail::RaggedTable<T, Length> view(T* const* rows, Count count, Length* lengths) {
    return {rows, detail::to_length(count), lengths};
}

/// Returns a view whose rows are the container `member` of each of `structs`:
///
///     nestra::view(polygons, &Polygon::points)
template <class Structs, class Struct, class Member>
__device__ auto view(Structs&& structs, Member Struct::* member) {
    auto* all = structs.data();
    auto* first = structs.size() > 0 ? &(all->*member) : nullptr;
    return detail::MemberRows(first, structs.size(), sizeof *all);
}

} // namespace nestra
