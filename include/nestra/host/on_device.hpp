// The handle to an uploaded value.
#pragma once

#include "part.hpp"
#include "snapshot.hpp"

namespace nestra {

namespace detail {

template <class T, class Describer>
OnDevice<T> upload_root(const T* host, const Describer& describer, Stream stream);

/// Whether T, after all its stars, is a plain type that is const.
template <class T> constexpr bool ends_in_const() {
    if constexpr (std::is_pointer_v<T>)
        return ends_in_const<std::remove_pointer_t<T>>();
    else
        return std::is_const_v<T> && is_plain<std::remove_cv_t<T>>();
}

} // namespace detail

/// A T in device memory, made by `upload` or `allocate`. The handle frees the memory.
///
/// If T is a pointer, the handle stands for what that pointer points to, and `get()` returns the
/// device's version of the pointer. A call that takes a `Stream` first waits for that stream, or
/// for the whole device if it gets none.
template <class T> class OnDevice {
    static constexpr bool root_is_pointer = std::is_pointer_v<T>;

  public:
    /// What `get()` gives.
    using pointer = std::conditional_t<root_is_pointer, T, T*>;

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
        if constexpr (root_is_pointer)
            return value();
        else
            return detail::device_pointer<T*>(detail::abi::nestra_abi1_root(upload_));
    }

    /// The root as it was uploaded, with device pointers inside. For a vector it is a `View`.
    auto value() const {
        using Value = typename detail::DeviceType<T>::Type;
        static_assert(std::is_trivially_copyable_v<Value> && !std::is_array_v<Value>,
                      "nestra: this root cannot be passed by value, since it is an array or its "
                      "destructor would see device pointers; pass get()");
        alignas(Value) unsigned char bytes[sizeof(Value)];
        copy_value(bytes);
        return Value(*std::launder(reinterpret_cast<Value*>(bytes)));
    }

    /// Overwrites `host`, which must have the upload's shape. No host pointer is changed, and
    /// nothing is written through a pointer to const. If a kernel changed a pointer or a count, the
    /// call throws and leaves `host` untouched.
    void download_into(std::conditional_t<root_is_pointer, T, T&> host, Stream stream = {}) const {
        static_assert(!detail::ends_in_const<T>(), "nestra: this was uploaded through a pointer to "
                                                   "const, so nothing would be written");
        detail::Call call(stream);
        call.check(
            detail::abi::nestra_abi1_download_into(&call, require_upload(), std::addressof(host)));
    }

    /// Makes a new host copy, by following the pointers and counts as they are on the device now.
    Snapshot<T> download(Stream stream = {}) const {
        detail::Call call(stream);
        void* root = nullptr;
        auto* owner = call.check(detail::abi::nestra_abi1_download(&call, require_upload(), &root));
        return {owner, root};
    }

    /// Uploads `host` with the description of the first upload. If `host` has the same shape, every
    /// device address stays the same. If `host` is refused, the device keeps the old value.
    void update(const T& host, Stream stream = {}) {
        detail::Call call(stream);
        call.check(detail::abi::nestra_abi1_update(&call, require_upload(), std::addressof(host)));
    }

    /// The root as a `Part`, through which single members and elements can be read and written.
    Part<T> part(Stream stream = {}) const {
        return {upload_,
                detail::device_pointer<T*>(detail::abi::nestra_abi1_root(require_upload())),
                stream};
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
        using Variable = std::remove_cv_t<std::remove_extent_t<Symbol>>;
        constexpr bool by_value = std::is_same_v<Variable, T> || std::is_same_v<Symbol, T> ||
                                  std::is_same_v<Variable, typename detail::DeviceType<T>::Type>;
        constexpr bool by_pointer =
            std::is_pointer_v<Variable> && std::is_convertible_v<pointer, Variable>;
        static_assert(by_value ? sizeof(Symbol) == sizeof(T)
                               : by_pointer && sizeof(Symbol) == sizeof(pointer),
                      "nestra: the symbol must have the type T, T[1] or T*");
        std::vector<unsigned char> bytes(sizeof(Symbol));
        if constexpr (by_value) {
            copy_value(bytes.data());
        } else {
            const Variable address = (require_upload(), get());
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
    friend OnDevice<U> detail::upload_root(const U*, const Describer&, Stream);

    detail::abi::Upload* require_upload() const {
        if (!upload_)
            throw Error(ErrorKind::invalid_argument, "this nestra::OnDevice is empty");
        return upload_;
    }

    void copy_value(void* out) const {
        detail::Call call;
        call.check(detail::abi::nestra_abi1_value(&call, require_upload(), out));
    }

    detail::abi::Upload* upload_ = nullptr;
};

} // namespace nestra
