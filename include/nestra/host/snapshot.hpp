// What `download()` returns.
#pragma once

#include <memory>
#include <type_traits>

#include "abi.hpp"

namespace nestra {

template <class T> class OnDevice;

/// A host copy of an upload and of all that the upload points to. It is used like the pointer that
/// `OnDevice<T>::get()` returns.
///
/// The snapshot owns all of that memory and runs no destructor, so free nothing in it, and resize
/// no vector. To enforce that, a root that is not trivially copyable is const.
template <class T> class Snapshot {
    using Root = std::conditional_t<std::is_trivially_copyable_v<T>, T, const T>;

  public:
    /// What `get()` gives.
    using pointer = std::conditional_t<std::is_pointer_v<T>, T, Root*>;

    /// An empty snapshot.
    Snapshot() = default;

    /// The root on the host, or null if the snapshot is empty. `->` and `*` use this pointer.
    pointer get() const noexcept { return owner_ ? root_ : nullptr; }
    pointer operator->() const noexcept { return get(); }
    decltype(auto) operator*() const noexcept { return *get(); }
    /// Whether `get()` is not null.
    explicit operator bool() const noexcept { return get() != nullptr; }

    /// An element of a root that is a pointer, an array or a vector.
    decltype(auto) operator[](std::size_t index) const {
        if constexpr (std::is_pointer_v<T>)
            return root_[index];
        else
            return (*root_)[index];
    }

  private:
    friend class OnDevice<T>;

    struct Free {
        void operator()(detail::abi::HostCopy* owner) const noexcept {
            detail::abi::nestra_abi2_free_snapshot(owner);
        }
    };

    Snapshot(detail::abi::HostCopy* owner, void* root) noexcept : owner_(owner) {
        if constexpr (std::is_pointer_v<T>)
            root_ = *static_cast<T*>(root);
        else
            root_ = static_cast<T*>(root);
    }

    std::unique_ptr<detail::abi::HostCopy, Free> owner_;
    pointer root_ = nullptr;
};

} // namespace nestra
