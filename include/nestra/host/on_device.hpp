// The handle to an uploaded value.
#pragma once

#include "part.hpp"
#include "snapshot.hpp"

namespace nestra {

namespace detail {

template <class T, class Describer>
OnDevice<T> start(const T* host, const Describer& describer, Stream stream);

template <class T> constexpr bool ends_in_const() {
    if constexpr (std::is_pointer_v<T>)
        return ends_in_const<std::remove_pointer_t<T>>();
    else
        return std::is_const_v<T> && is_plain<std::remove_cv_t<T>>();
}

} // namespace detail

/// A T in device memory, made by `upload` or `allocate`. It frees itself.
///
/// If T is a pointer, the handle stands for what that points to: `get()` is the device's T.
/// Calls that take a `Stream` wait for it first, or for the whole device if they get none.
template <class T> class OnDevice {
    static constexpr bool bare = std::is_pointer_v<T>;

  public:
    /// What `get()` gives.
    using pointer = std::conditional_t<bare, T, T*>;

    /// An empty handle.
    OnDevice() = default;
    OnDevice(OnDevice&& other) noexcept : upload_(std::exchange(other.upload_, nullptr)) {}
    OnDevice& operator=(OnDevice other) noexcept {
        std::swap(upload_, other.upload_);
        return *this;
    }
    ~OnDevice() { reset(); }

    /// Whether the handle has an upload.
    explicit operator bool() const noexcept { return upload_ != nullptr; }

    /// The device pointer to give a kernel. It is null if the handle is empty.
    pointer get() const {
        if (!upload_)
            return nullptr;
        if constexpr (bare)
            return value();
        else
            return detail::device_pointer<T*>(detail::abi::nestra_abi1_root(upload_));
    }

    /// The root as it was uploaded, with device pointers inside. For a vector it is a `View`.
    auto value() const {
        using Value = typename detail::Seen<T>::Type;
        static_assert(std::is_trivially_copyable_v<Value> && !std::is_array_v<Value>,
                      "nestra: this root cannot be passed by value, since it is an array or its "
                      "destructor would see device pointers; pass get()");
        alignas(Value) unsigned char bytes[sizeof(Value)];
        copy_value(bytes);
        return Value(*std::launder(reinterpret_cast<Value*>(bytes)));
    }

    /// Overwrites `host`, which must have the upload's shape, and keeps that shape: no host pointer
    /// is changed, and nothing is written through a const one. If a kernel changed a pointer or a
    /// count, it throws with `host` untouched.
    void download_into(std::conditional_t<bare, T, T&> host, Stream stream = {}) const {
        static_assert(!detail::ends_in_const<T>(), "nestra: this was uploaded through a pointer to "
                                                   "const, so nothing would be written");
        detail::Call call(stream);
        call.check(detail::abi::nestra_abi1_download_into(&call, live(), std::addressof(host)));
    }

    /// A new host copy, which follows the pointers and counts as they are now.
    Snapshot<T> download(Stream stream = {}) const {
        detail::Call call(stream);
        void* root = nullptr;
        auto* owner = call.check(detail::abi::nestra_abi1_download(&call, live(), &root));
        return {owner, root};
    }

    /// Uploads `host` by the same description. If it has the same shape, every device address
    /// stays. If it is refused, the old value stays.
    void update(const T& host, Stream stream = {}) {
        detail::Call call(stream);
        call.check(detail::abi::nestra_abi1_update(&call, live(), std::addressof(host)));
    }

    /// The root, as a part.
    Part<T> part(Stream stream = {}) const {
        return {upload_, detail::device_pointer<T*>(detail::abi::nestra_abi1_root(live())), stream};
    }

    /// A member of the root.
    template <class M, class S> auto part(M S::* member, Stream stream = {}) const {
        return part(stream)[member];
    }

    /// The device memory that the value takes.
    std::size_t bytes() const noexcept {
        return upload_ ? detail::abi::nestra_abi1_bytes(upload_) : 0;
    }

    /// Frees the memory, and leaves the handle empty.
    void reset(Stream stream = {}) noexcept {
        if (!upload_)
            return;
        detail::Call call(stream);
        detail::abi::nestra_abi1_free(&call, std::exchange(upload_, nullptr));
    }

#ifdef __CUDACC__
    /// Copies `value()` to a `__constant__` or `__device__` variable of type T or T[1], or `get()`
    /// to one of type T*. With a stream, the copy is queued on it. Call it again after `update`.
    template <class Symbol> void to_symbol(const Symbol& symbol, Stream stream = {}) const {
        using Slot = std::remove_cv_t<std::remove_extent_t<Symbol>>;
        constexpr bool by_value = std::is_same_v<Slot, T> || std::is_same_v<Symbol, T> ||
                                  std::is_same_v<Slot, typename detail::Seen<T>::Type>;
        constexpr bool by_pointer = std::is_pointer_v<Slot> && std::is_convertible_v<pointer, Slot>;
        static_assert(by_value ? sizeof(Symbol) == sizeof(T)
                               : by_pointer && sizeof(Symbol) == sizeof(pointer),
                      "nestra: the symbol must have the type T, T[1] or T*");
        std::vector<unsigned char> bytes(sizeof(Symbol));
        if constexpr (by_value) {
            copy_value(bytes.data());
        } else {
            const Slot address = (live(), get());
            std::memcpy(bytes.data(), &address, sizeof address);
        }
        if (!stream)
            synchronize();
        cudaError_t status = cudaMemcpyToSymbolAsync(symbol, bytes.data(), bytes.size(), 0,
                                                     cudaMemcpyHostToDevice, stream.get());
        if (status == cudaSuccess && !stream)
            status = cudaStreamSynchronize(nullptr);
        if (status != cudaSuccess) {
            cudaGetLastError();
            throw Error(status == cudaErrorInvalidSymbol ? ErrorKind::invalid_argument
                                                         : ErrorKind::backend,
                        std::string("cannot copy to the symbol: ") + cudaGetErrorString(status));
        }
    }
#endif

  private:
    template <class U, class Describer>
    friend OnDevice<U> detail::start(const U*, const Describer&, Stream);

    detail::abi::Upload* live() const {
        if (!upload_)
            throw Error(ErrorKind::invalid_argument, "this nestra::OnDevice is empty");
        return upload_;
    }

    void copy_value(void* out) const {
        detail::Call call;
        call.check(detail::abi::nestra_abi1_value(&call, live(), out));
    }

    detail::abi::Upload* upload_ = nullptr;
};

} // namespace nestra
