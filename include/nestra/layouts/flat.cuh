// The CSR layout: the elements of all rows in one array, and the offset of each row in another. Its
// public name is `Flat`. Only the C++ front end uploads it.
#pragma once

#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

/// Gives unchecked access to the rows.
template <class T> struct CsrRows {
    __device__ const Row<T> unchecked(size_t i) const {
        const size_t start = offsets[i];
        return {values + start, offsets[i + 1] - start, Origin{container, values, i}};
    }

    T* values;
    const size_t* offsets;
    const void* container;
};

} // namespace detail

/// The result of `upload_flat`: rows of any lengths, stored end to end as in a compressed sparse
/// row (CSR) matrix. The container cannot be copied or change its shape. The elements of a
/// `const Flat` are `const`.
template <class T> class Flat : public detail::FixedSize {
    using Rows = detail::CsrRows<T>;
    using ConstRows = detail::CsrRows<const T>;

  public:
    Flat(const Flat&) = delete;
    Flat& operator=(const Flat&) = delete;

    /// Returns the number of rows.
    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

    /// Returns the elements of all rows as one array, or null if there are none.
    __device__ T* values() { return values_; }
    __device__ const T* values() const { return values_; }
    /// Returns `size() + 1` offsets into `values()`. Entry `i` is the start of row `i`, and the
    /// last entry is the total number of elements.
    __device__ const size_t* offsets() const { return offsets_; }

    /// Returns a view of row `i`, which is valid until the host updates or frees the upload.
    /// @pre `i < size()`, which is checked as in `Row`.
    template <class I> __device__ decltype(auto) operator[](I i) {
        return NESTRA_DETAIL_VIEW(rows().unchecked(detail::checked_index(i, size_, this, values_)));
    }
    template <class I> __device__ decltype(auto) operator[](I i) const {
        return NESTRA_DETAIL_VIEW(rows().unchecked(detail::checked_index(i, size_, this, values_)));
    }
    /// Returns a view of the first row.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) front() { return (*this)[0]; }
    __device__ decltype(auto) front() const { return (*this)[0]; }
    /// Returns a view of the last row.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) back() { return (*this)[(long long)size_ - 1]; }
    __device__ decltype(auto) back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::IndexIterator<Rows> begin() { return {rows(), 0}; }
    __device__ detail::IndexIterator<ConstRows> begin() const { return {rows(), 0}; }
    __device__ detail::IndexIterator<Rows> end() { return {rows(), size_}; }
    __device__ detail::IndexIterator<ConstRows> end() const { return {rows(), size_}; }

  private:
    __device__ Rows rows() { return {values_, offsets_, this}; }
    __device__ ConstRows rows() const { return {values_, offsets_, this}; }

    T* values_;
    const size_t* offsets_;
    size_t size_;
};

} // namespace nestra
