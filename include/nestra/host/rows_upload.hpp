// The base class of the handles for the pitched, interleaved and CSR layouts.
#pragma once

#include <functional>

#include "captures.hpp"
#include "on_device.hpp"
#include "shape.hpp"

namespace nestra::detail {

/// Prefetches the memory a page and a half after `value`. The processor's own prefetcher stops at
/// each page boundary.
inline void prefetch_ahead(const void* value) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(value) + 6144));
}

/// A row's address as `abi::Span` holds it. The library writes through it only in a download.
inline std::uint8_t* row_start(const void* row) noexcept {
    return static_cast<std::uint8_t*>(const_cast<void*>(row));
}

/// The counts that a `T**` was uploaded with. An update from a `T**` evaluates them again.
class RowCounts {
  public:
    RowCounts() = default;

    template <class Rows, class Length>
    RowCounts(const Rows& rows, const Length& length) : rows(evaluate(as_count(rows))) {
        const auto stored = as_count(length);
        if constexpr (std::is_integral_v<decltype(stored)>)
            columns = stored;
        else
            is_callable = true;
        captures = StackCaptures(stored);
        fill = [stored](std::size_t first, std::size_t n, abi::Span* out) {
            for (std::size_t i = 0; i < n; ++i)
                out[i].count = evaluate(stored, std::array{first + i});
        };
    }

    std::int64_t rows = 0, columns = 0;
    /// Whether the rows came from a file or a message. Only the library then has their lengths.
    bool is_restored = false;
    /// Whether the lengths come from a callable, whose captures may be gone after the upload.
    bool is_callable = false;
    StackCaptures captures;
    std::function<void(std::size_t first, std::size_t n, abi::Span* out)> fill;
};

/// Rows of T on the device, as the `Container` that kernels take. The handle frees the memory.
///
/// A call that takes a `Stream` first waits for that stream, or for the whole device if it gets
/// none.
template <class T, class Container, abi::ListLayout layout> class RowsOnDevice {
    static_assert(is_plain<T>(), "nestra: a layout holds plain elements: numbers, or structs with "
                                 "NESTRA_PLAIN. For any others, use nestra::upload");

  public:
    /// What `get()` gives.
    using pointer = Container*;

    /// An empty handle.
    RowsOnDevice() = default;
    RowsOnDevice(RowsOnDevice&& other) noexcept { swap(other); }
    RowsOnDevice& operator=(RowsOnDevice&& other) noexcept {
        RowsOnDevice(std::move(other)).swap(*this);
        return *this;
    }
    ~RowsOnDevice() { reset(); }

    /// Whether the handle has an upload.
    explicit operator bool() const noexcept { return upload_ != nullptr; }

    /// The device pointer to give a kernel. It is null if the handle is empty.
    pointer get() const noexcept {
        return detail::device_pointer<pointer>(info(abi::Given::pointee).root);
    }
    /// The number of rows.
    std::size_t size() const noexcept { return info().rows; }
    /// The device memory that the rows take.
    std::size_t bytes() const noexcept { return info().bytes; }

    /// Overwrites the elements of `host`. If the host's rows have other lengths than those on the
    /// device, or the host has swapped some, the call throws and leaves `host` untouched.
    template <class A, class B>
    void download_into(std::vector<std::vector<T, A>, B>& host, Stream stream = {}) const {
        with_host_rows(host, [&](const auto& rows) { download_to(rows, false, stream); });
    }

    /// The same for pointers, with the lengths that the rows were last uploaded or restored with.
    void download_into(T* const* host, Stream stream = {}) const {
        with_host_rows(
            host, [&](const auto& rows) { download_to(rows, false, stream); }, counts_.is_callable);
    }

    /// Makes a new host copy of the rows.
    std::vector<std::vector<T>> download(Stream stream = {}) const {
        std::vector<std::size_t> lengths(size()), order(size());
        Call call(stream);
        call.check(
            abi::nestra_abi2_rows_shape(&call, require_upload(), lengths.data(), order.data()));
        std::vector<std::vector<T>> stored_rows(size()), ordered(size());
        for (std::size_t i = 0; i < stored_rows.size(); ++i)
            stored_rows[i].resize(lengths[i]);
        with_host_rows(stored_rows, [&](const auto& rows) { download_to(rows, true, stream); });
        for (std::size_t i = 0; i < stored_rows.size(); ++i)
            ordered[i].swap(stored_rows[order[i]]);
        return ordered;
    }

    /// Uploads `host` in the same layout. If the rows have the same lengths as before, every device
    /// address stays the same. If `host` is refused, the device keeps the old rows.
    template <class A, class B>
    void update(const std::vector<std::vector<T, A>, B>& host, Stream stream = {}) {
        with_host_rows(host, [&](const auto& rows) { update_from(rows, stream); });
    }

    /// The same for pointers, with the counts that the upload was given. A callable is called
    /// again. Restored rows keep their lengths.
    void update(const T* const* host, Stream stream = {}) {
        counts_.captures.require_alive();
        with_host_rows(host, [&](const auto& rows) { update_from(rows, stream); });
    }

    /// The same with new counts, which the handle then keeps.
    template <class Count, class Length>
    void update(const T* const* host, const Count& count, const Length& length,
                Stream stream = {}) {
        RowCounts counts(count, length);
        std::swap(counts_, counts);
        try {
            update(host, stream);
        } catch (...) {
            counts_ = std::move(counts);
            throw;
        }
    }

    /// Copies the rows to new memory on the same device.
    [[nodiscard]] OnDevice<Container> clone(Stream stream = {}) const;

    /// The same on the GPU with this number.
    [[nodiscard]] OnDevice<Container> copy_to(int ordinal, Stream stream = {}) const;

    /// Writes the rows to the `std::ostream` `out`, from which `nestra::restore` can read them.
    template <class Out> void save(Out&& out, Stream stream = {}) const;

    /// The same to a file. Whatever was at `path` stays there until the new file is complete and on
    /// disk.
    void save_to_path(const std::string& path, Stream stream = {}) const;

    /// Frees the memory, and leaves the handle empty.
    void reset(Stream stream = {}) noexcept {
        if (!upload_)
            return;
        Call call(stream);
        abi::nestra_abi2_rows_free(&call, std::exchange(upload_, nullptr));
    }

  protected:
    abi::RowsInfo info(abi::Given given = abi::Given::nothing) const noexcept {
        return upload_ ? abi::nestra_abi2_rows_info(upload_, given) : abi::RowsInfo{};
    }

    /// The first of all elements, through which kernels may change the rows.
    T* elements() const noexcept { return device_pointer<T*>(info(abi::Given::inner).data); }

    abi::RowsUpload* require_upload() const {
        if (!upload_)
            throw Error(ErrorKind::invalid_argument, "this nestra::OnDevice is empty");
        return upload_;
    }

  private:
    friend struct Copies;
    template <class Handle, class Host> friend Handle upload_rows(const Host&, RowCounts, Stream);

    void swap(RowsOnDevice& other) noexcept {
        std::swap(upload_, other.upload_);
        std::swap(counts_, other.counts_);
    }

    void upload_from(const abi::HostRows& rows, Stream stream) {
        Call call(stream);
        upload_ = call.check(abi::nestra_abi2_rows_upload(&call, &rows));
    }

    void update_from(const abi::HostRows& rows, Stream stream) {
        Call call(stream);
        call.check(abi::nestra_abi2_rows_update(&call, require_upload(), &rows));
    }

    void download_to(const abi::HostRows& rows, bool is_in_stored_order, Stream stream) const {
        Call call(stream);
        call.check(abi::nestra_abi2_rows_download_into(&call, require_upload(), &rows,
                                                       is_in_stored_order));
    }

    /// The `count` rows at `table`, of which `find(first, n, out)` gives a batch.
    template <class Find>
    static abi::HostRows host_rows(const void* table, std::int64_t count, const Find& find) {
        check_copyable<T>();
        abi::HostRows rows{};
        rows.element = &plain_shape<T>;
        rows.layout = layout;
        rows.table = table;
        rows.count = count;
        rows.state = &find;
        rows.get_rows = [](const void* state, std::size_t first, std::size_t n, abi::Span* out,
                           const abi::Call* call) noexcept {
            return run_callback(call, [&] { (*static_cast<const Find*>(state))(first, n, out); });
        };
        return rows;
    }

    template <class A, class B, class Use>
    void with_host_rows(const std::vector<std::vector<T, A>, B>& host, Use use) const {
        static_assert(!std::is_same_v<T, bool>,
                      "nestra: std::vector<bool> packs its bits; use std::vector<unsigned char>");
        const auto find = [&](std::size_t first, std::size_t n, abi::Span* out) {
            const auto* rows = host.data() + first;
            for (std::size_t i = 0; i < n; ++i) {
                prefetch_ahead(rows + i);
                out[i] = {row_start(rows[i].data()), static_cast<std::int64_t>(rows[i].size())};
            }
        };
        use(host_rows(host.data(), as_count(host.size()), find));
    }

    /// With `has_old_lengths`, the library supplies the lengths, and the callable is not called.
    template <class Use>
    void with_host_rows(const T* const* host, Use use, bool has_old_lengths = false) const {
        has_old_lengths |= counts_.is_restored;
        if (!counts_.fill && !counts_.is_restored && require_upload())
            throw Error(ErrorKind::invalid_argument,
                        "these rows were uploaded from vectors, so there are no counts for a T**");
        if (!host && counts_.rows > 0)
            throw Error(ErrorKind::invalid_argument, "the array of row pointers is null, but its "
                                                     "count is " +
                                                         std::to_string(counts_.rows));
        const auto find = [&](std::size_t first, std::size_t n, abi::Span* out) {
            if (has_old_lengths)
                std::fill_n(out, n, abi::Span{});
            else
                counts_.fill(first, n, out);
            const T* const* rows = host + first;
            for (std::size_t i = 0; i < n; ++i)
                out[i].start = row_start(rows[i]);
        };
        abi::HostRows rows = host_rows(host, counts_.rows, find);
        rows.columns = counts_.columns;
        rows.has_old_lengths = has_old_lengths;
        rows.is_pointers = true;
        use(rows);
    }

    abi::RowsUpload* upload_ = nullptr;
    RowCounts counts_;
};

template <class Handle, class Host>
Handle upload_rows(const Host& host, RowCounts counts, Stream stream) {
    Handle made;
    made.counts_ = std::move(counts);
    made.with_host_rows(host, [&](const auto& rows) { made.upload_from(rows, stream); });
    return made;
}

} // namespace nestra::detail
