// The handle to an uploaded value.
#pragma once

#include "captures.hpp"
#include "part.hpp"
#include "roots.hpp"
#include "snapshot.hpp"

namespace nestra {

namespace detail {

template <class T, class Describer>
OnDevice<T> upload_root(const T* host, const Describer& describer, bool is_temporary,
                        Stream stream);

struct Copies;

/// The root at `host`, as the library takes it.
template <class T>
abi::HostRoot host_root(const T* host, [[maybe_unused]] bool is_temporary = false) {
    void* const at = const_cast<T*>(host);
    if constexpr (std::is_pointer_v<T>)
        return {at, host ? reinterpret_cast<const void*>(load_word(host)) : nullptr};
    else
        return {at, is_temporary ? nullptr : at};
}

/// Makes the variable at a device address hold the upload of `handle`.
template <class T> void set_symbol(const OnDevice<T>& handle, abi::Symbol symbol, Stream stream);

#ifdef __CUDACC__
/// The device address of a `__constant__` or `__device__` variable.
template <class Symbol> abi::DeviceAddress symbol_address(const Symbol& symbol) {
    void* address = nullptr;
    const cudaError_t status = cudaGetSymbolAddress(&address, symbol);
    if (status == cudaSuccess)
        return device_address(address);
    cudaGetLastError();
    throw Error(status == cudaErrorInvalidSymbol ? ErrorKind::invalid_argument : ErrorKind::backend,
                std::string("cannot find the symbol: ") + cudaGetErrorString(status));
}
#endif

/// Whether T, after all its stars, is a plain type that is const.
template <class T> constexpr bool ends_in_const() {
    if constexpr (std::is_pointer_v<T>)
        return ends_in_const<std::remove_pointer_t<T>>();
    else
        return std::is_const_v<T> && is_plain<std::remove_cv_t<T>>();
}

/// Throws unless a `Vector` has the layout by which the library and the views read it. One of
/// another size does not compile as a part of an upload.
template <class Vector = std::vector<int>> void require_vector_layout() {
    static const bool is_known =
        sizeof(Vector) != 3 * word_bytes || layout::is_three_pointers<Vector>();
    if (!is_known)
        throw Error(ErrorKind::unavailable,
                    "this standard library lays out a `std::vector` in a way that nestra does not "
                    "know. Use libstdc++, or libc++ with its stable ABI");
}

/// The handles of one type whose pointers `release` has returned.
template <class Handle> struct __attribute__((visibility("default"))) Released {
    static void add(const void* pointer, Handle&& handle) {
        const std::lock_guard<ProcessMutex> held(mutex);
        // The pointer is there already only if the program has given it to `cudaFree`.
        all().insert_or_assign(pointer, std::move(handle));
    }

    static bool take(const void* pointer, Handle& handle) {
        const std::lock_guard<ProcessMutex> held(mutex);
        auto node = all().extract(pointer);
        return node && (handle = std::move(node.mapped()), true);
    }

    /// It is never destroyed, since the device may be gone by then. Each holder of the mutex
    /// calls this once.
    static std::map<const void*, Handle>& all() {
        static std::map<const void*, Handle>* handles = nullptr;
        if (!handles || mutex.was_interrupted())
            handles = new std::map<const void*, Handle>;
        return *handles;
    }

    static inline ProcessMutex mutex;
};

} // namespace detail

/// A T in device memory, made by `upload` or `allocate`. The handle frees the memory.
///
/// If T is a pointer, the handle stands for what that pointer points to, and `get()` returns the
/// device's version of the pointer. A call that takes a `Stream` first waits for that stream, or
/// for the whole device if it gets none.
template <class T> class OnDevice {
    static constexpr bool root_is_pointer = std::is_pointer_v<T>;
    static constexpr bool is_writable = !detail::ends_in_const<T>();

  public:
    /// What `get()` gives.
    using pointer = std::conditional_t<root_is_pointer, T, T*>;

    /// An empty handle.
    OnDevice() = default;
    OnDevice(OnDevice&& other) noexcept
        : upload_(std::exchange(other.upload_, nullptr)), kept_(std::move(other.kept_)) {}
    OnDevice& operator=(OnDevice other) noexcept {
        std::swap(upload_, other.upload_);
        std::swap(kept_, other.kept_);
        return *this;
    }
    ~OnDevice() { reset(); }

    /// Whether the handle has an upload.
    explicit operator bool() const noexcept { return upload_ != nullptr; }

    /// The device pointer to give a kernel. It is null if the handle is empty.
    /// The call waits only if a symbol holds a copy of the root, to make the two agree.
    pointer get(Stream stream = {}) const {
        if (!upload_)
            return nullptr;
        if constexpr (!root_is_pointer) {
            detail::Call call(stream);
            call.check(detail::abi::nestra_abi2_reconcile(&call, upload_));
        }
        return kernel_pointer();
    }

    /// The root as it is on the device, with device pointers inside. For a vector it is a `View`.
    /// The call waits only if a kernel may have the root's address, as it has after `get()`.
    auto value(Stream stream = {}) const {
        using Value = typename detail::DeviceType<T>::Type;
        static_assert(std::is_trivially_copyable_v<Value> && !std::is_array_v<Value>,
                      "nestra: this root cannot be passed by value, since it is an array or its "
                      "destructor would see device pointers; pass get()");
        alignas(Value) unsigned char bytes[sizeof(Value)];
        detail::Call call(stream);
        call.check(detail::abi::nestra_abi2_value(&call, require_upload(), is_writable, bytes));
        return Value(*std::launder(reinterpret_cast<Value*>(bytes)));
    }

    /// Takes back a root from `value()`, whose pointers the host may have swapped. Both downloads
    /// then follow the pointers as they are in `root`.
    void set_value(const typename detail::DeviceType<T>::Type& root, Stream stream = {}) {
        static_assert(std::is_trivially_copyable_v<typename detail::DeviceType<T>::Type>,
                      "nestra: set_value takes a root that value() has given");
        detail::Call call(stream);
        call.check(
            detail::abi::nestra_abi2_set_value(&call, require_upload(), std::addressof(root)));
    }

    /// Leaves the handle empty, and returns `get()`. The upload lives on until `nestra::adopt` has
    /// given a handle back for that pointer.
    [[nodiscard]] pointer release() {
        const pointer released = get();
        if (released)
            detail::Released<OnDevice>::add(released, std::move(*this));
        reset();
        return released;
    }

    /// Overwrites `host`, which must have the upload's shape. No host pointer is changed, and
    /// nothing is written that only pointers to const lead to. If a kernel changed a pointer or a
    /// count, or the host has swapped two buffers, the call throws and leaves `host` untouched.
    void download_into(std::conditional_t<root_is_pointer, T, T&> host, Stream stream = {}) const {
        static_assert(is_writable, "nestra: this was uploaded through a pointer to "
                                   "const, so nothing would be written");
        detail::Call call(stream);
        call.guards_counts = true;
        call.check(detail::abi::nestra_abi2_download_into(&call, require_upload(),
                                                          detail::host_root(std::addressof(host))));
    }

    /// Makes a new host copy, by following the pointers and counts as they are on the device now.
    Snapshot<T> download(Stream stream = {}) const {
        detail::Call call(stream);
        call.guards_counts = true;
        void* root = nullptr;
        const auto memory = std::make_shared<detail::SnapshotMemory>();
        call.snapshot_counts = detail::load_word(&memory, 1);
        auto* copy = call.check(detail::abi::nestra_abi2_download(&call, require_upload(), &root));
        memory->fill(copy, call.take_attachments().get());
        return {memory, root};
    }

    /// Uploads `host` with the description of the first upload, whose callables are called again.
    /// If `host` has the same shape, every device address stays the same. If `host` is refused, the
    /// device keeps the old value. Symbols that hold the upload get the new one.
    void update(const T& host, Stream stream = {}) { update_again(host, false, stream); }
    void update(const T&& host, Stream stream = {}) { update_again(host, true, stream); }

    /// The same with new counts or a new function, as `upload` takes them. A stream may follow.
    template <class First, class... Rest,
              std::enable_if_t<!std::is_convertible_v<const First&, Stream>, int> = 0>
    void update(const T& host, const First& first, const Rest&... rest) {
        const auto send = [&](Stream stream, const auto&... how) {
            detail::with_describer<T, T>(
                host,
                [&](const T* root, const auto& describer) {
                    send_root(root, false, describer, stream);
                },
                how...);
        };
        detail::with_stream(send, first, rest...);
    }

    /// Copies the value, with all that kernels have added to it, to new memory on the same device.
    [[nodiscard]] OnDevice clone(Stream stream = {}) const;

    /// The same on the GPU with this number.
    [[nodiscard]] OnDevice copy_to(int ordinal, Stream stream = {}) const;

    /// Writes the value to the `std::ostream` `out`, from which `nestra::restore` can read it.
    template <class Out> void save(Out&& out, Stream stream = {}) const;

    /// The same to a file. Whatever was at `path` stays there until the new file is complete and on
    /// disk.
    void save_to_path(const std::string& path, Stream stream = {}) const;

    /// The root as a `Part`, through which single members and elements can be read and written.
    Part<T> part(Stream stream = {}) const {
        return Part<T>(detail::PartPlace(require_upload(), stream));
    }

    /// A member of the root.
    template <class M, class S> auto part(M S::* member, Stream stream = {}) const {
        return part(stream)[member];
    }

    /// The device memory that the value takes.
    std::size_t bytes() const noexcept {
        std::size_t total = upload_ ? detail::abi::nestra_abi2_bytes(upload_) : 0;
        if (kept_.attachments)
            for (const auto& reservation : kept_.attachments->reservations)
                total += reservation.second.capacity_bytes;
        return total;
    }

    /// Leaves the handle empty, and frees the memory unless a symbol still holds the upload.
    void reset(Stream stream = {}) noexcept {
        if (!upload_)
            return;
        detail::Call call(stream);
        detail::abi::nestra_abi2_free(&call, std::exchange(upload_, nullptr));
        kept_ = {};
    }

#ifdef __CUDACC__
    /// Makes a `__constant__` or `__device__` variable hold the upload: `value()` if its type is T
    /// or T[1], and `get()` if it is T*. The variable keeps the upload alive until it is given
    /// another, or `clear_symbol` is called. It follows each `update`, and what kernels write to it
    /// is downloaded.
    template <class Symbol> void to_symbol(const Symbol& symbol, Stream stream = {}) const {
        using Variable = std::remove_cv_t<std::remove_extent_t<Symbol>>;
        constexpr bool by_value = std::is_same_v<Variable, T> || std::is_same_v<Symbol, T> ||
                                  std::is_same_v<Variable, typename detail::DeviceType<T>::Type>;
        constexpr bool by_pointer =
            std::is_pointer_v<Variable> && std::is_convertible_v<pointer, Variable>;
        static_assert(by_value ? sizeof(Symbol) == sizeof(T)
                               : by_pointer && sizeof(Symbol) == sizeof(pointer),
                      "nestra: the symbol must have the type T, T[1] or T*");
        // A root that is a pointer is always copied, whatever const the variable adds.
        detail::set_symbol(*this, {detail::symbol_address(symbol), by_value || root_is_pointer},
                           stream);
    }
#endif

  private:
    template <class U, class Describer>
    friend OnDevice<U> detail::upload_root(const U*, const Describer&, bool, Stream);
    friend class Fields;
    friend struct detail::Copies;
    friend void detail::set_symbol<T>(const OnDevice&, detail::abi::Symbol, Stream);

    detail::abi::Upload* require_upload() const {
        if (!upload_)
            throw Error(ErrorKind::invalid_argument, "this nestra::OnDevice is empty");
        return upload_;
    }

    /// What `get()` gives, without its wait.
    pointer kernel_pointer() const {
        if constexpr (root_is_pointer)
            return value();
        else
            return detail::device_pointer<T*>(
                detail::abi::nestra_abi2_root(upload_, detail::abi::Given::pointee));
    }

    /// Uploads or updates with a new description.
    template <class Describer>
    void send_root(const T* host, bool is_temporary, const Describer& describer, Stream stream) {
        detail::require_vector_layout();
        Kept kept;
        kept.is_recorded = detail::borrows<Describer>;
        if constexpr (detail::borrows<Describer>)
            kept.captures = detail::StackCaptures(*describer.captured);
        detail::Call call(stream);
        send(call, detail::host_root(host, is_temporary), &detail::shape<T, Describer>, &describer,
             std::move(kept));
    }

    void update_again(const T& host, bool is_temporary, Stream stream) {
        require_upload();
        detail::Call call(stream);
        call.guards_counts = kept_.is_recorded;
        send(call, detail::host_root(std::addressof(host), is_temporary), nullptr, nullptr,
             {kept_.captures, kept_.is_recorded, nullptr, nullptr});
    }

    /// What the handle knows of the last upload.
    struct Kept {
        detail::StackCaptures captures;
        bool is_recorded = false;
        /// The `identity` of `abi::HostRoot`.
        const void* host = nullptr;
        /// What the descriptions asked for. It includes the arrays of the maps' entries: while
        /// those are kept, no later array can get the address of one and be mistaken for it.
        std::unique_ptr<detail::Attachments> attachments;
    };

    /// Without a `shape`, the description is the one that the handle has.
    void send(detail::Call& call, detail::abi::HostRoot root, const detail::abi::Shape* shape,
              const void* describer, Kept kept) {
        if (!shape)
            kept.captures.require_alive();
        call.is_upload = call.may_reserve = true;

        call.earlier = kept_.attachments.get();
        if (upload_)
            call.check(detail::abi::nestra_abi2_update(&call, upload_, shape, describer, root));
        else
            upload_ = call.check(detail::abi::nestra_abi2_upload(&call, shape, describer, root));
        kept.host = root.identity;
        kept.attachments = detail::attach(call, upload_, 0, kept_.attachments != nullptr);
        kept_ = std::move(kept);
    }

    detail::abi::Upload* upload_ = nullptr;
    Kept kept_;
};

template <class T>
void detail::set_symbol(const OnDevice<T>& handle, abi::Symbol symbol, Stream stream) {
    Call call(stream);
    call.check(abi::nestra_abi2_set_symbol(&call, handle.require_upload(), symbol,
                                           OnDevice<T>::is_writable));
}

#ifdef __CUDACC__
/// Zeroes a variable that `to_symbol` has set. Its upload is freed, unless a handle or another
/// variable still holds that.
template <class Symbol> void clear_symbol(const Symbol& symbol, Stream stream = {}) {
    const detail::abi::DeviceAddress address = detail::symbol_address(symbol);
    detail::Call call(stream);
    call.check(detail::abi::nestra_abi2_clear_symbol(&call, address, sizeof symbol));
}
#endif

} // namespace nestra
