// What `download()` returns.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>
#include <unordered_set>

#include "reporter.hpp"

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
    using Owner = std::shared_ptr<SnapshotMemory>;

  public:
    SnapshotMemory() = default;
    SnapshotMemory(const SnapshotMemory&) = delete;
    ~SnapshotMemory() {
        for (const auto& [at, functions] : in_order_)
            functions->destroy(at, counts_);
        if (copy_)
            abi::nestra_abi2_free_snapshot(copy_);
    }

    /// Gives `copy` to the memory that `owner` alone owns, and builds the maps in it.
    static void fill(const Owner& owner, abi::HostCopy* copy, const Attachments* attachments) {
        owner->copy_ = copy;
        owner->counts_ = load_word(&owner, 1);
        try {
            if (attachments)
                owner->build(attachments->maps);
        } catch (...) {
            uncount_keys(owner);
            throw;
        }
        uncount_keys(owner);
    }

  private:
    /// Takes back the references that the keys of maps hold. A key is made by its copy constructor,
    /// so a `std::shared_ptr` in a key is counted, and the memory would keep itself alive.
    static void uncount_keys(const Owner& owner) noexcept {
        while (owner.use_count() > 1) {
            Owner released;
            std::memcpy(static_cast<void*>(&released), static_cast<const void*>(&owner),
                        sizeof owner);
        }
    }

    /// Turns the device's version of each map into a host object, the innermost first.
    void build(const std::vector<SnapshotMap>& maps) {
        // A description may have run twice for one map.
        std::vector<SnapshotMap> distinct;
        std::unordered_set<char*> seen;
        std::copy_if(maps.begin(), maps.end(), std::back_inserter(distinct),
                     [&](const SnapshotMap& map) { return seen.insert(map.at).second; });
        const auto* const links = abi::nestra_abi2_snapshot_links(copy_, &link_count_);
        for (auto map = distinct.rbegin(); map != distinct.rend(); ++map) {
            map->functions->build(map->at, note_move, this);
            add(*map);
        }
        if (!moves_.empty())
            follow_moves(links);
    }

    /// Makes each pointer to an entry, or to a part of one, lead to its node.
    void follow_moves(const abi::SnapshotLink* links) {
        std::vector<SnapshotMap::Move> moves = std::move(moves_);
        std::sort(moves.begin(), moves.end(), [](auto& a, auto& b) { return a.from < b.from; });
        const auto move_of = [&](std::uintptr_t address) -> const SnapshotMap::Move* {
            const auto next = std::partition_point(moves.begin(), moves.end(), [&](auto& move) {
                return device_address(move.from) <= address;
            });
            const bool is_inside =
                next != moves.begin() && address - device_address(next[-1].from) < next[-1].bytes;
            return is_inside ? &next[-1] : nullptr;
        };
        bool has_followed = false;
        for (const auto* link = links; link != links + link_count_; ++link) {
            char* pointer = reinterpret_cast<char*>(link->at);
            const auto* holder = move_of(link->at);
            if (holder && pointer >= holder->from + holder->key_bytes)
                pointer = holder->to + (pointer - holder->from);
            if (const auto* move = move_of(load_word(pointer) - link->shift)) {
                store_word(pointer, 0,
                           load_word(pointer) - device_address(move->from) +
                               device_address(move->to));
                has_followed = true;
            }
        }
        if (has_followed)
            copy_keys(std::move(moves));
    }

    /// Gives the nodes their keys again, whose pointers may now lead elsewhere. The order of the
    /// keys may depend on those.
    void copy_keys(std::vector<SnapshotMap::Move> moves) {
        std::sort(moves.begin(), moves.end(), [](auto& a, auto& b) { return a.to < b.to; });
        const auto origin = [&](const char* node) {
            const auto is_before = [&](auto& move) { return move.to < node; };
            return std::partition_point(moves.begin(), moves.end(), is_before)->from;
        };
        for (const auto& [at, functions] : in_order_)
            if (functions->copy_keys)
                functions->copy_keys(at, origin);
    }

    void add(SnapshotMap map) {
        in_order_.push_back(map);
        by_address_.emplace(map.at, map.functions);
    }

    /// Moves the maps in a value that has been copied into a node as bytes. Such a copy is not
    /// enough for a map, which points to itself.
    void move_inner_maps(const SnapshotMap::Move& move) {
        for (auto inner = by_address_.lower_bound(move.from + move.key_bytes);
             inner != by_address_.end() && inner->first < move.from + move.bytes; ++inner) {
            inner->second->relocate(inner->first, move.to + (inner->first - move.from));
            add({move.to + (inner->first - move.from), inner->second});
        }
    }

    static void note_move(void* self, const SnapshotMap::Move& move) {
        auto& memory = *static_cast<SnapshotMemory*>(self);
        if (move.may_hold_maps)
            memory.move_inner_maps(move);
        if (memory.link_count_ > 0)
            memory.moves_.push_back(move);
    }

    abi::HostCopy* copy_ = nullptr;
    /// The second word of the owner, which leads to its control block.
    std::uintptr_t counts_ = 0;
    /// Each map comes before the one in whose node it lies.
    std::vector<SnapshotMap> in_order_;
    std::map<char*, const SnapshotMap::Functions*> by_address_;
    /// How many pointers may lead into entries. If any do, the moves are kept while maps are built.
    std::size_t link_count_ = 0;
    std::vector<SnapshotMap::Move> moves_;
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
