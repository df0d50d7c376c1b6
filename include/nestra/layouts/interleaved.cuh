// Ragged rows whose elements alternate. `engine/src/layouts/interleaved.rs` has the host's half.
#pragma once

#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

/// Where one interleaved row is. A thread reads it with one load.
template <class T> struct alignas(16) RowHead {
    T* first;
    /// The length, above a low byte with the stride.
    size_t shape;
};

template <class T, class Stored> struct InterleavedRows {
    __device__ const StridedRow<T> unchecked(size_t i) const {
        const RowHead<Stored>& head = in_global_memory(heads)[i];
        return {in_global_memory(head.first), head.shape >> 8, unsigned(head.shape & 255),
                Origin{header, heads, i}};
    }

    const RowHead<Stored>* heads;
    const void* header;
};

} // namespace detail

/// A `#[nestra(interleaved)]` field: rows of any lengths, laid out so that a warp with one row for
/// each thread reads neighbouring addresses. `m[i]` is a `StridedRow`. It cannot be copied or
/// change its shape. The elements of a `const` one are `const`.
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

    /// The number of rows.
    __device__ size_t size() const { return size_; }
    __device__ bool empty() const { return size_ == 0; }

    /// Row `i`.
    /// @pre `i < size()`
    template <class I> __device__ const StridedRow<T> operator[](I i) {
        return Rows{heads_, this}.unchecked(detail::checked_index(i, size_, this, heads_));
    }
    template <class I> __device__ const StridedRow<const T> operator[](I i) const {
        return ConstRows{heads_, this}.unchecked(detail::checked_index(i, size_, this, heads_));
    }
    /// @pre `!empty()`
    __device__ const StridedRow<T> back() { return (*this)[(long long)size_ - 1]; }
    __device__ const StridedRow<const T> back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::Counting<Rows> begin() { return {{heads_, this}, 0}; }
    __device__ detail::Counting<ConstRows> begin() const { return {{heads_, this}, 0}; }
    __device__ detail::Counting<Rows> end() { return {{heads_, this}, size_}; }
    __device__ detail::Counting<ConstRows> end() const { return {{heads_, this}, size_}; }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        if constexpr (detail::Owning<T>::value)
            for (auto& row : *this)
                for (T& element : row)
                    visit.owned(&element, 1);
    }

  private:
    __device__ void exchange(Interleaved& other) {
        detail::exchange(heads_, other.heads_);
        detail::exchange(size_, other.size_);
    }

    const detail::RowHead<T>* heads_ = nullptr;
    size_t size_ = 0;
};

} // namespace nestra
