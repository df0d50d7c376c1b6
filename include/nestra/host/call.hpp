// One call into the library: the stream that the call synchronizes, and the exception that it
// throws if it fails.
#pragma once

#include <atomic>
#include <exception>

#include <nestra/detail/links.hpp>

#include "abi.hpp"
#include "attachments.hpp"
#include "error.hpp"
#include "guard.hpp"
#include "launches.hpp"

struct CUstream_st;

namespace nestra {

/// The work that a call waits for before it starts: one `cudaStream_t`, or by default all streams.
class Stream {
  public:
    Stream() = default;
    Stream(CUstream_st* stream) noexcept : stream_(stream), given_(true) {}

    /// Whether one stream was given. False stands for all streams.
    explicit operator bool() const noexcept { return given_; }
    /// The `cudaStream_t`, or null if none was given.
    CUstream_st* get() const noexcept { return stream_; }

  private:
    CUstream_st* stream_ = nullptr;
    bool given_ = false;
};

namespace detail {

/// Converts a device address from the library to the pointer type that the caller knows it to have.
template <class P> P device_pointer(abi::DeviceAddress address) noexcept {
    return reinterpret_cast<P>(address);
}

inline abi::DeviceAddress device_address(const void* pointer) noexcept {
    return reinterpret_cast<abi::DeviceAddress>(pointer);
}

/// The context of one call into the library. No exception may cross the C ABI, so callbacks store
/// theirs here, and `check` throws it after the library has returned.
class Call : public abi::Call {
  public:
    explicit Call(Stream on = {}) noexcept
        : abi::Call{store_error, runtime_launch_error, on.get(), static_cast<bool>(on),
                    Links::opened} {}

    /// Stores the exception that is being handled, unless some thread has stored one already.
    /// A walk that the library makes by itself has no call, and an exception only ends it.
    static void store_exception(const abi::Call* call) noexcept {
        auto* self = static_cast<const Call*>(call);
        if (self && !self->failed_.exchange(true))
            self->exception_ = std::current_exception();
    }

    /// Returns `result`. If `result` is false or null, throws the stored exception instead.
    template <class Result> Result check(Result result) const {
        if (!result)
            std::rethrow_exception(exception_);
        return result;
    }

    ~Call() { delete attachments_.load(); }

    /// What the call's descriptions have asked for. Most calls never make it.
    Attachments& attachments() const {
        if (Attachments* none = nullptr; !attachments_.load(std::memory_order_acquire)) {
            auto made = std::make_unique<Attachments>();
            made->earlier = earlier;
            if (attachments_.compare_exchange_strong(none, made.get()))
                made.release();
        }
        return *attachments_.load(std::memory_order_acquire);
    }

    /// Takes the attachments, if there are any, after the library has returned.
    std::unique_ptr<Attachments> take_attachments() noexcept {
        return std::unique_ptr<Attachments>(attachments_.exchange(nullptr));
    }

    /// Whether the call writes a value to the device.
    bool is_upload = false;
    /// In a download, the second word of a `std::shared_ptr` that owns the snapshot's memory.
    std::uintptr_t snapshot_counts = 0;
    /// Whether a large `f.growable` may get memory of its own.
    bool may_reserve = false;

    /// Whether the call runs a count function that may crash: on a copy, or with its variables
    /// gone.
    bool guards_counts = false;
    /// Whether the call copies a value through an image, and whether that image may leave the
    /// device.
    bool makes_image = false, is_portable = false;
    /// The attachments of the upload that the call updates.
    const Attachments* earlier = nullptr;

  private:
    static void store_error(const abi::Call* call, const abi::ErrorReport* error) noexcept {
        try {
            throw Error(*error);
        } catch (...) {
            store_exception(call);
        }
    }

    // The library holds the call as a pointer to const, and shares it between threads.
    mutable std::atomic<bool> failed_{false};
    mutable std::exception_ptr exception_;
    mutable std::atomic<Attachments*> attachments_{nullptr};
    FaultGuard::Use guard_use_;
};

/// Has `upload` keep alive what the descriptions of `call` have named, and writes the reserved
/// arrays. That replaces what it kept for the `part` at that address, or for all if that is 0.
/// Returns the call's attachments.
inline std::unique_ptr<Attachments> attach(Call& call, const abi::Upload* upload,
                                           abi::DeviceAddress part, bool may_have_kept) {
    auto attachments = call.take_attachments();
    std::vector<abi::NamedResident> residents;
    std::vector<abi::ReservedArray> arrays;
    if (attachments) {
        for (const auto& [named, pointer] : attachments->residents)
            residents.push_back({named.first, named.second});
        for (const auto& [field, it] : attachments->reservations)
            arrays.push_back({it.address, it.elements, it.used_bytes, field});
    }
    if (attachments || may_have_kept)
        call.check(abi::nestra_abi2_attach(&call, upload, residents.data(), residents.size(),
                                           arrays.data(), arrays.size(), part));
    return attachments;
}

} // namespace detail

/// Waits for `stream`, or for the whole current device, and throws what went wrong on the device.
inline void synchronize(Stream stream = {}) {
    detail::Call call(stream);
    call.check(detail::abi::nestra_abi2_synchronize(&call));
}

/// The bytes that all uploads hold on the current device now.
inline std::size_t uploaded_bytes() {
    detail::Call call;
    std::size_t bytes = 0;
    call.check(detail::abi::nestra_abi2_uploaded_bytes(&call, &bytes));
    return bytes;
}

} // namespace nestra
