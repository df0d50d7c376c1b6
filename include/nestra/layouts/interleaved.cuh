// The interleaved layout, in which the elements of neighbouring ragged rows alternate in memory.
// The host's side of the format is in `crates/engine/src/format/interleaved.rs`.
#pragma once

#include <nestra/detail/moves.cuh>
#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

/// Says where the elements of one row are. The alignment lets a thread read it with one load.
template <class T> struct alignas(16) RowHeader {
    T* first;
    /// The stride in elements is in the low byte, and the length is in the bytes above it.
    size_t length_and_stride;
};

/// Gives unchecked access to the rows. `T` is `Stored` or `const Stored`.
template <class T, class Stored> struct InterleavedRows {
    __device__ const StridedRow<T> unchecked(size_t i) const {
        const RowHeader<Stored>& row_header = in_global_memory(row_headers)[i];
        return {in_global_memory(row_header.first), row_header.length_and_stride >> 8,
                unsigned(row_header.length_and_stride & 255), Origin{container, row_headers, i}};
    }

    const RowHeader<Stored>* row_headers;
    const void* container;
};

} // namespace detail

/// A `#[nestra(interleaved)]` field, or the result of `upload_interleaved`. The rows may have any
/// lengths, and are laid out so that a warp with one row for each thread makes coalesced accesses.
/// The container cannot be copied or change its shape. The elements of a `const Interleaved` are
/// `const`.
template <class T> class Interleaved : public detail::FixedSize {
    using Rows = detail::InterleavedRows<T, T>;
    using ConstRows = detail::InterleavedRows<const T, T>;

  public:
    Interleaved() = default;
    Interleaved(const Interleaved&) = delete;
    Interleaved& operator=(const Interleaved&) = delete;

    __device__ Interleaved(Interleaved&& other) { exchange(other); }
    __device__ Interleaved& operator=(Interleaved&& other) {
        Interleaved taken(static_cast<Interleaved&&>(other));
        return exchange(taken), *this;
    }
    __device__ ~Interleaved() { detail::destroy_elements(*this); }

    /// Returns the number of rows.
    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

    /// Returns a view of row `i`, which is valid until the host updates or frees the upload.
    /// @pre `i < size()`, which is checked as in `Row`.
    template <class I> __device__ decltype(auto) operator[](I i) {
        return NESTRA_DETAIL_VIEW(Rows{row_headers_, this}.unchecked(
            detail::checked_index(i, size_, this, row_headers_)));
    }
    template <class I> __device__ decltype(auto) operator[](I i) const {
        return NESTRA_DETAIL_VIEW(ConstRows{row_headers_, this}.unchecked(
            detail::checked_index(i, size_, this, row_headers_)));
    }
    /// Returns a view of the first row.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) front() { return (*this)[0]; }
    __device__ decltype(auto) front() const { return (*this)[0]; }
    /// Returns a view of the last row.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) back() { return (*this)[(long long)size_ - 1]; }
    __device__ decltype(auto) back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::IndexIterator<Rows> begin() { return {{row_headers_, this}, 0}; }
    __device__ detail::IndexIterator<ConstRows> begin() const { return {{row_headers_, this}, 0}; }
    __device__ detail::IndexIterator<Rows> end() { return {{row_headers_, this}, size_}; }
    __device__ detail::IndexIterator<ConstRows> end() const {
        return {{row_headers_, this}, size_};
    }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        if constexpr (detail::Owning<T>::value)
            for (auto& row : *this)
                for (T& element : row)
                    visit.owned(&element, 1);
    }

  private:
    __device__ void exchange(Interleaved& other) {
        detail::mark_move<Interleaved>();
        detail::exchange(row_headers_, other.row_headers_);
        detail::exchange(size_, other.size_);
    }

    const detail::RowHeader<T>* row_headers_ = nullptr;
    size_t size_ = 0;
};

} // namespace nestra
