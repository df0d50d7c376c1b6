// The pitched layout, in which rows of equal length lie a fixed number of bytes apart. The host's
// side of the format is in `crates/engine/src/format/pitched.rs`.
#pragma once

#include <nestra/detail/moves.cuh>
#include <nestra/layouts/rows.cuh>

namespace nestra {
namespace detail {

template <class T> __device__ T* bytes_after(T* at, size_t bytes) {
    return (T*)((const char*)at + bytes);
}

template <class T> struct Planes;

} // namespace detail

/// A view of one plane of a 3-D `Pitched`. It does not own its rows, and is valid as long as they
/// are.
template <class T> class Plane : public detail::FixedSize {
  public:
    using value_type = Row<T>;

    /// Returns the number of rows.
    __device__ size_t size() const { return rows_; }
    __device__ bool empty() const { return rows_ == 0; }
    /// These four members mean the same as in `Pitched`.
    __device__ size_t columns() const { return columns_; }
    __device__ T* data() const { return data_; }
    __device__ size_t pitch() const { return pitch_; }
    __device__ size_t stride() const { return pitch_ / sizeof(T); }

    /// Returns a view of row `i`.
    /// @pre `i < size()`, which is checked as in `Row`.
    template <class I> __device__ decltype(auto) operator[](I i) const {
        return NESTRA_DETAIL_VIEW(unchecked(origin_.checked(i, rows_)));
    }
    /// Returns a view of the first row.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) front() const { return (*this)[0]; }
    /// Returns a view of the last row.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) back() const { return (*this)[(long long)rows_ - 1]; }

    __device__ detail::IndexIterator<Plane> begin() const { return {*this, 0}; }
    __device__ detail::IndexIterator<Plane> end() const { return {*this, rows_}; }

  private:
    template <class, int> friend class Pitched;
    friend class detail::IndexIterator<Plane>;
    friend struct detail::Planes<T>;

    __device__ Plane(T* data, size_t pitch, const size_t* extents, detail::Origin origin = {})
        : data_(data), pitch_(pitch), rows_(extents[0]), columns_(extents[1]), origin_(origin) {}

    __device__ const Row<T> unchecked(size_t i) const {
        return {detail::bytes_after(data_, i * pitch_), columns_, origin_.at(i)};
    }

    T* data_;
    size_t pitch_, rows_, columns_;
    detail::Origin origin_;
};

namespace detail {

/// Gives unchecked access to the planes of a 3-D `Pitched`.
template <class T> struct Planes {
    __device__ Planes(T* data, size_t pitch, const size_t* extents, Origin origin)
        : data(data), pitch(pitch), extents{extents[1], extents[2]}, origin(origin) {}

    __device__ const Plane<T> unchecked(size_t i) const {
        return {bytes_after(data, i * extents[0] * pitch), pitch, extents, origin.at(i)};
    }

    T* data;
    size_t pitch, extents[2];
    Origin origin;
};

/// Selects the view that indexes the outermost axis of a `Pitched`.
template <class T, int Rank> struct Slices {
    using type = Plane<T>;
};
template <class T> struct Slices<T, 3> {
    using type = Planes<T>;
};

} // namespace detail

/// A `#[nestra(pitched)]` field, or the result of `upload_pitched`: a matrix, or with `Rank` 3 a
/// stack of matrices. The rows are aligned, and lie `pitch()` bytes apart. The container cannot be
/// copied or change its shape. The elements of a `const Pitched` are `const`.
template <class T, int Rank = 2> class Pitched : public detail::FixedSize {
    static_assert(Rank == 2 || Rank == 3, "a pitched array has 2 or 3 dimensions");
    using Slices = typename detail::Slices<T, Rank>::type;
    using ConstSlices = typename detail::Slices<const T, Rank>::type;

  public:
    Pitched() = default;
    Pitched(const Pitched&) = delete;
    Pitched& operator=(const Pitched&) = delete;

    __device__ Pitched(Pitched&& other) { exchange(other); }
    __device__ Pitched& operator=(Pitched&& other) {
        Pitched taken(static_cast<Pitched&&>(other));
        return exchange(taken), *this;
    }
    __device__ ~Pitched() { detail::destroy_elements(*this); }

    /// Returns the number of rows, or with `Rank` 3 the number of planes.
    __device__ size_t size() const { return extents_[0]; }
    __device__ bool empty() const { return size() == 0; }
    /// Returns the number of elements in each row.
    __device__ size_t columns() const { return extents_[Rank - 1]; }
    /// Returns the length along `axis`, where axis 0 is the outermost.
    /// @pre `0 <= axis < Rank`, which is asserted.
    template <class I> __device__ size_t extent(I axis) const {
        NESTRA_DETAIL_REQUIRE(size_t(detail::to_integer(axis)) < Rank, "there is no axis {}", axis);
        return extents_[axis];
    }

    /// Returns the address of the first row, or null if there are no rows.
    __device__ T* data() { return detail::in_global_memory(data_); }
    __device__ const T* data() const { return detail::in_global_memory(data_); }
    /// Returns the distance between rows in bytes, as `cudaMemcpy2D` takes it.
    __device__ size_t pitch() const { return pitch_; }
    /// Returns the distance between rows in elements, which is cuBLAS's leading dimension.
    __device__ size_t stride() const { return pitch_ / sizeof(T); }

    /// Returns a view of row `i` as a `Row`, or with `Rank` 3 of plane `i` as a `Plane`. The view
    /// is valid until the host updates or frees the upload.
    /// @pre `i < size()`, which is checked as in `Row`.
    template <class I> __device__ decltype(auto) operator[](I i) {
        return NESTRA_DETAIL_VIEW(
            slices().unchecked(detail::checked_index(i, size(), this, data_)));
    }
    template <class I> __device__ decltype(auto) operator[](I i) const {
        return NESTRA_DETAIL_VIEW(
            slices().unchecked(detail::checked_index(i, size(), this, data_)));
    }
    /// Returns a view of the first row or plane.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) front() { return (*this)[0]; }
    __device__ decltype(auto) front() const { return (*this)[0]; }
    /// Returns a view of the last row or plane.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ decltype(auto) back() { return (*this)[(long long)size() - 1]; }
    __device__ decltype(auto) back() const { return (*this)[(long long)size() - 1]; }

    __device__ detail::IndexIterator<Slices> begin() { return {slices(), 0}; }
    __device__ detail::IndexIterator<ConstSlices> begin() const { return {slices(), 0}; }
    __device__ detail::IndexIterator<Slices> end() { return {slices(), size()}; }
    __device__ detail::IndexIterator<ConstSlices> end() const { return {slices(), size()}; }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        [[maybe_unused]] size_t rows = Rank == 3 ? extents_[0] * extents_[1] : extents_[0];
        if constexpr (detail::Owning<T>::value)
            for (size_t i = 0; i < rows; i++)
                visit.owned(detail::bytes_after(data_, i * pitch_), columns());
    }

  private:
    __device__ Slices slices() { return {data(), pitch_, extents_, {this, data_}}; }
    __device__ ConstSlices slices() const { return {data(), pitch_, extents_, {this, data_}}; }

    __device__ void exchange(Pitched& other) {
        detail::mark_move<Pitched>();
        detail::exchange(data_, other.data_);
        detail::exchange(pitch_, other.pitch_);
        for (int axis = 0; axis < Rank; axis++)
            detail::exchange(extents_[axis], other.extents_[axis]);
    }

    T* data_ = nullptr;
    size_t pitch_ = 0;
    size_t extents_[Rank] = {};
};

} // namespace nestra
