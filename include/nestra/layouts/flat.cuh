// Ragged rows end to end, with their offsets. `cpp/src/layouts/flat.rs` has the host's half.
#pragma once

#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

template <class T> struct FlatRows {
    __device__ const Row<T> unchecked(size_t i) const {
        const size_t start = offsets[i];
        return {values + start, offsets[i + 1] - start, Origin{header, values, i}};
    }

    T* values;
    const size_t* offsets;
    const void* header;
};

} // namespace detail

/// What `upload_flat` makes: rows of any lengths, one behind the other. `m[i]` is a `Row`. It
/// cannot be copied or change its shape. The elements of a `const` one are `const`.
template <class T> class Flat : public detail::FixedSize {
    using Rows = detail::FlatRows<T>;
    using ConstRows = detail::FlatRows<const T>;

  public:
    Flat(const Flat&) = delete;
    Flat& operator=(const Flat&) = delete;

    /// The number of rows.
    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

    /// The elements of all rows. It is null if there are none.
    __device__ T* values() { return values_; }
    __device__ const T* values() const { return values_; }
    /// Where each row starts in `values()`, and at `size()` the number of all elements.
    __device__ const size_t* offsets() const { return offsets_; }

    /// Row `i`.
    /// @pre `i < size()`
    template <class I> __device__ const Row<T> operator[](I i) {
        return rows().unchecked(detail::checked_index(i, size_, this, values_));
    }
    template <class I> __device__ const Row<const T> operator[](I i) const {
        return rows().unchecked(detail::checked_index(i, size_, this, values_));
    }
    /// @pre `!empty()`
    __device__ const Row<T> back() { return (*this)[(long long)size_ - 1]; }
    __device__ const Row<const T> back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::Counting<Rows> begin() { return {rows(), 0}; }
    __device__ detail::Counting<ConstRows> begin() const { return {rows(), 0}; }
    __device__ detail::Counting<Rows> end() { return {rows(), size_}; }
    __device__ detail::Counting<ConstRows> end() const { return {rows(), size_}; }

  private:
    __device__ Rows rows() { return {values_, offsets_, this}; }
    __device__ ConstRows rows() const { return {values_, offsets_, this}; }

    T* values_;
    const size_t* offsets_;
    size_t size_;
};

} // namespace nestra
