// What `download()` returns.
#pragma once

#include <memory>
#include <type_traits>

#include "snapshot_maps.hpp"

namespace nestra {

template <class T> class OnDevice;
template <class T> class Adopted;

namespace detail {

/// The memory of a snapshot: the library's host copy, and the nodes of the maps in that.
///
/// Each `std::shared_ptr` in the snapshot has the control block of the `std::shared_ptr` that owns
/// this object. Such a pointer is not counted, since it is never destroyed. A copy that the program
/// makes of it is counted, and so keeps the memory alive.
class SnapshotMemory {
  public:
    SnapshotMemory() = default;
    SnapshotMemory(const SnapshotMemory&) = delete;
    ~SnapshotMemory() {
        if (copy_)
            abi::nestra_abi2_free_snapshot(copy_);
    }

    /// Takes over `copy`, and builds the maps in it.
    void fill(abi::HostCopy* copy, const Attachments* attachments) {
        copy_ = copy;
        if (!attachments || attachments->maps.empty())
            return;
        std::size_t count = 0;
        const auto* const links = abi::nestra_abi2_snapshot_links(copy_, &count);
        MapBuilder(nodes_).build(attachments->maps, links, count);
    }

  private:
    abi::HostCopy* copy_ = nullptr;
    NodeArena nodes_;
};

} // namespace detail

/// A host copy of an upload and of all that the upload points to. It is used like the pointer that
/// `OnDevice<T>::get()` returns.
///
/// The snapshot owns all of that memory and runs no destructor, so free or reset nothing in it, and
/// resize no vector. To enforce that, a root that is not trivially copyable is const.
template <class T> class Snapshot {
    using Root = std::conditional_t<std::is_trivially_copyable_v<T>, T, const T>;

  public:
    /// What `get()` gives.
    using pointer = std::conditional_t<std::is_pointer_v<T>, T, Root*>;

    /// An empty snapshot.
    Snapshot() = default;
    Snapshot(Snapshot&&) = default;
    Snapshot& operator=(Snapshot&&) = default;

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
    template <class> friend class Adopted;
    template <class> friend class Snapshot;

    /// A snapshot of a value, as one of a pointer to that value.
    template <class U>
    explicit Snapshot(Snapshot<U>&& other) noexcept
        : owner_(std::move(other.owner_)), root_(const_cast<pointer>(other.root_)) {}

    Snapshot(std::shared_ptr<detail::SnapshotMemory> owner, void* root) noexcept
        : owner_(std::move(owner)) {
        if constexpr (std::is_pointer_v<T>)
            root_ = *static_cast<T*>(root);
        else
            root_ = static_cast<T*>(root);
    }

    std::shared_ptr<detail::SnapshotMemory> owner_;
    pointer root_ = nullptr;
};

} // namespace nestra
