// Uploads of rows in the pitched, interleaved and CSR (`Flat`) layouts.
//
// Each function takes a vector of vectors, or a `T**` with the number of rows and their length. The
// length is an integer, or a pure callable that takes the row's index. The handle keeps a copy of
// the callable, which only `update` calls again.
#pragma once

#include "on_device.hpp"
#include "rows_upload.hpp"

#ifdef __device__
#include <nestra/layouts/flat.cuh>
#include <nestra/layouts/interleaved.cuh>
#include <nestra/layouts/pitched.cuh>
#else
namespace nestra {
template <class T, int Rank = 2> class Pitched;
template <class T> class Interleaved;
template <class T> class Flat;
} // namespace nestra
#endif

namespace nestra {

/// Rows of one length, aligned and `pitch()` bytes apart.
template <class T>
class OnDevice<Pitched<T>>
    : public detail::RowsOnDevice<T, Pitched<T>, detail::abi::ListLayout::pitched> {
  public:
    /// The first element of the first row, on the device.
    T* data() const noexcept { return this->elements(); }
    /// The length of each row.
    std::size_t columns() const noexcept { return this->info().columns; }
    /// The distance between rows in bytes, as `cudaMemcpy2D` takes it.
    std::size_t pitch() const noexcept { return this->info().pitch; }
    /// The distance between rows in elements: cuBLAS's leading dimension.
    std::size_t stride() const noexcept { return pitch() / sizeof(T); }

    /// A device array of pointers to the rows, for a kernel that takes a `T**`. The first call
    /// builds the array. If a kernel reorders the pointers, `download` returns the rows in the new
    /// order, and `download_into` throws.
    T** row_pointers() {
        detail::Call call;
        return detail::device_pointer<T**>(
            call.check(detail::abi::nestra_abi2_rows_table(&call, this->require_upload())));
    }
};

/// Rows of any lengths whose elements alternate, for kernels with a thread for each row.
template <class T>
class OnDevice<Interleaved<T>>
    : public detail::RowsOnDevice<T, Interleaved<T>, detail::abi::ListLayout::interleaved> {};

/// Rows of any lengths, stored end to end with an array of offsets (CSR).
template <class T>
class OnDevice<Flat<T>> : public detail::RowsOnDevice<T, Flat<T>, detail::abi::ListLayout::csr> {
  public:
    /// The elements of all rows, on the device.
    T* values() const noexcept { return this->elements(); }
    /// The number of elements in all rows.
    std::size_t value_count() const noexcept { return this->info().elements; }
    /// A device array of `size() + 1` offsets into `values()`: where each row starts, and then
    /// where the last row ends.
    const std::size_t* offsets() const noexcept {
        return detail::device_pointer<const std::size_t*>(this->info().offsets);
    }
};

/// Uploads rows of one length. A row of another length is an error, whose message names the row.
template <class T, class A, class B>
[[nodiscard]] auto upload_pitched(const std::vector<std::vector<T, A>, B>& rows,
                                  Stream stream = {}) {
    return detail::upload_rows<OnDevice<Pitched<T>>>(rows, {}, stream);
}

/// The same for `count` rows of `length` elements: an integer, or a callable of the row's index.
template <class T, class Count, class Length>
[[nodiscard]] auto upload_pitched(const T* const* rows, const Count& count, const Length& length,
                                  Stream stream = {}) {
    return detail::upload_rows<OnDevice<Pitched<T>>>(rows, {count, length}, stream);
}

/// Uploads rows so that a warp with one row for each thread reads neighbouring addresses.
template <class T, class A, class B>
[[nodiscard]] auto upload_interleaved(const std::vector<std::vector<T, A>, B>& rows,
                                      Stream stream = {}) {
    return detail::upload_rows<OnDevice<Interleaved<T>>>(rows, {}, stream);
}

/// The same for `count` rows of `length` elements: an integer, or a callable of the row's index.
template <class T, class Count, class Length>
[[nodiscard]] auto upload_interleaved(const T* const* rows, const Count& count,
                                      const Length& length, Stream stream = {}) {
    return detail::upload_rows<OnDevice<Interleaved<T>>>(rows, {count, length}, stream);
}

/// Uploads rows as one array of values and one of offsets, as CUB and cuSPARSE take them.
template <class T, class A, class B>
[[nodiscard]] auto upload_flat(const std::vector<std::vector<T, A>, B>& rows, Stream stream = {}) {
    return detail::upload_rows<OnDevice<Flat<T>>>(rows, {}, stream);
}

/// The same for `count` rows of `length` elements: an integer, or a callable of the row's index.
template <class T, class Count, class Length>
[[nodiscard]] auto upload_flat(const T* const* rows, const Count& count, const Length& length,
                               Stream stream = {}) {
    return detail::upload_rows<OnDevice<Flat<T>>>(rows, {count, length}, stream);
}

} // namespace nestra
