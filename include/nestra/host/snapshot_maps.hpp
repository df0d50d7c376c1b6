// Turns the maps and sets of a snapshot into host objects.
//
// A download leaves each map in its device form, an array of pointers to entries. Here each entry
// is copied, as bytes, into a node of a real container. No constructor or destructor of the
// program's runs. Its comparison or its hash does, and may read other maps, so those run as late as
// they can.
#pragma once

#include "reporter.hpp"
#include "standard_layout.hpp"

namespace nestra::detail {

/// Memory that is freed all at once.
class NodeArena {
  public:
    void* allocate(std::size_t bytes, std::size_t align) {
        if (!std::align(align, bytes, next_, room_)) {
            room_ = std::max(bytes + align, std::size_t(4096)
                                                << std::min<std::size_t>(blocks_.size(), 8));
            next_ = blocks_.emplace_back(std::unique_ptr<char[]>(new char[room_])).get();
            std::align(align, bytes, next_, room_);
        }
        room_ -= bytes;
        return std::exchange(next_, static_cast<char*>(next_) + bytes);
    }

  private:
    std::vector<std::unique_ptr<char[]>> blocks_;
    void* next_ = nullptr;
    std::size_t room_ = 0;
};

/// Builds the maps of one snapshot, with their nodes in an arena.
class MapBuilder {
  public:
    /// What `sort` has found.
    enum class Order { kept, changed, has_equal_keys };

    /// The builder whose functions the thread is running.
    static inline thread_local MapBuilder* current = nullptr;

    explicit MapBuilder(NodeArena& arena) : arena(arena) {}

    /// Builds `maps`, and makes each of the `count` pointers in `links` lead to the node of the
    /// entry that it leads into.
    void build(const std::vector<SnapshotMap>& maps, const abi::SnapshotLink* links,
               std::size_t count);

    /// Copies the `bytes` of an entry to its node. A map points to itself, so those in the entry
    /// are moved.
    void copy_entry(char* from, char* to, std::size_t bytes, bool may_hold_maps);

    NodeArena& arena;
    /// Whether entries are being added in the order that they have, so that no key is compared.
    bool is_filling = true;

  private:
    struct Map {
        SnapshotMap now;
        char* const* entries;
        std::size_t size;
    };
    struct Move {
        char *from, *to;
        std::size_t bytes;
    };

    void follow_moves(const abi::SnapshotLink* links, std::size_t count);
    void sort_all();

    /// Each comes before those that it holds.
    std::vector<Map> maps_;
    /// The index of the map that is at each address, or has left an empty one there.
    std::map<char*, std::size_t> by_address_;
    /// They are kept only if some pointer may lead into an entry.
    std::optional<std::vector<Move>> moves_;
};

/// What a `MapBuilder` does with one type of map.
struct SnapshotFunctions {
    std::string_view name;
    std::size_t bytes, size_word;
    /// Whether `fill` runs code of the program's.
    bool hashes;
    /// Makes an empty map.
    void (*clear)(MapBuilder&, void* at);
    void (*fill)(MapBuilder&, void* at, char* const* entries, std::size_t size);
    void (*relocate)(void* from, void* to);
    /// Puts the nodes where their keys belong now.
    MapBuilder::Order (*sort)(MapBuilder&, void* at);
};

inline void MapBuilder::build(const std::vector<SnapshotMap>& maps, const abi::SnapshotLink* links,
                              std::size_t count) {
    for (const SnapshotMap& map : maps) {
        // A description may have run twice for one map.
        if (!by_address_.emplace(map.at, maps_.size()).second)
            continue;
        maps_.push_back({map, reinterpret_cast<char* const*>(load_word(map.at)),
                         load_word(map.at, map.functions->size_word)});
        map.functions->clear(*this, map.at);
    }
    if (count > 0)
        moves_.emplace();
    for (const bool hashes : {false, true})
        for (auto map = maps_.rbegin(); map != maps_.rend(); ++map)
            if (map->now.functions->hashes == hashes)
                map->now.functions->fill(*this, map->now.at, map->entries, map->size);
    if (moves_)
        follow_moves(links, count);
    is_filling = false;
    sort_all();
}

inline void MapBuilder::copy_entry(char* from, char* to, std::size_t bytes, bool may_hold_maps) {
    std::memcpy(to, from, bytes);
    if (moves_)
        moves_->push_back({from, to, bytes});
    if (!may_hold_maps)
        return;
    for (auto inner = by_address_.lower_bound(from);
         inner != by_address_.end() && inner->first < from + bytes; ++inner) {
        SnapshotMap& map = maps_[inner->second].now;
        // A kernel may have laid the entry over something else.
        if (inner->first + map.functions->bytes > from + bytes)
            continue;
        char* const moved = to + (inner->first - from);
        map.functions->relocate(inner->first, moved);
        if (map.at == inner->first)
            map.at = moved;
    }
}

inline void MapBuilder::follow_moves(const abi::SnapshotLink* links, std::size_t count) {
    std::vector<Move>& moves = *moves_;
    std::sort(moves.begin(), moves.end(), [](auto& a, auto& b) { return a.from < b.from; });
    // Where the `bytes` at `address` are now. They have moved only if one entry had them all.
    const auto moved = [&](std::uintptr_t address, std::size_t bytes) {
        const auto next = std::partition_point(moves.begin(), moves.end(), [&](auto& move) {
            return device_address(move.from) <= address;
        });
        if (next == moves.begin())
            return address;
        const std::size_t offset = address - device_address(next[-1].from);
        const bool is_inside = offset < next[-1].bytes && bytes <= next[-1].bytes - offset;
        return is_inside ? device_address(next[-1].to) + offset : address;
    };
    for (const auto* link = links; link != links + count; ++link) {
        void* const pointer = reinterpret_cast<void*>(moved(link->at, word_bytes));
        store_word(pointer, 0, moved(load_word(pointer) - link->shift, link->bytes) + link->shift);
    }
}

inline void MapBuilder::sort_all() {
    // The order of one map may depend on that of another, to this depth.
    constexpr int rounds = 8;
    for (int round = 1; round <= rounds; ++round) {
        bool has_changed = false;
        const SnapshotFunctions* invalid = nullptr;
        for (auto map = maps_.rbegin(); map != maps_.rend(); ++map) {
            const Order order = map->now.functions->sort(*this, map->now.at);
            has_changed |= order != Order::kept;
            invalid = order == Order::has_equal_keys ? map->now.functions : invalid;
        }
        if (!has_changed)
            return;
        if (invalid && round == rounds)
            throw Error(ErrorKind::invalid_data,
                        "cannot download a `" + std::string(invalid->name) +
                            "`: a kernel has made two of its keys equal, or they differ only in a "
                            "member that `f.skip` leaves on the host");
    }
}

/// The entry from which `NodeAllocator` makes a node.
struct EntryBytes {
    char* start;
};

template <class T> struct NodeAllocator {
    using value_type = T;

    NodeAllocator() = default;
    template <class U> NodeAllocator(const NodeAllocator<U>&) noexcept {}

    T* allocate(std::size_t n) {
        return static_cast<T*>(MapBuilder::current->arena.allocate(n * sizeof(T), alignof(T)));
    }
    void deallocate(T*, std::size_t) noexcept {}
    template <class U> void construct(U* node, EntryBytes entry) {
        MapBuilder::current->copy_entry(entry.start, (char*)node, sizeof(U),
                                        !std::is_trivially_destructible_v<U>);
    }
    template <class U> void destroy(U*) noexcept {}

    template <class U> bool operator==(const NodeAllocator<U>&) const noexcept { return true; }
    template <class U> bool operator!=(const NodeAllocator<U>&) const noexcept { return false; }
};

/// A function object without members. A lambda has no default constructor before C++20.
template <class Fn> Fn stateless() {
    alignas(Fn) unsigned char bytes[sizeof(Fn)] = {};
    return *std::launder(reinterpret_cast<Fn*>(bytes));
}

/// The comparison of an M, except that all keys are equal while maps are being filled.
template <class M> struct NodeOrder {
    bool operator()(const typename M::key_type& a, const typename M::key_type& b) const {
        return !MapBuilder::current->is_filling && stateless<typename M::key_compare>()(a, b);
    }
};

template <class M> const typename M::key_type& key_of(const typename M::value_type& entry) {
    if constexpr (is_set<M>)
        return entry;
    else
        return entry.first;
}

/// An empty container with the layout of an M. It refuses no key, and frees nothing.
template <class M> auto empty_nodes() {
    using Key = typename M::key_type;
    using Allocator = NodeAllocator<typename M::value_type>;
    if constexpr (is_unordered<M>) {
        using Hash = typename M::hasher;
        using Equal = typename M::key_equal;
        if constexpr (is_set<M>)
            return std::unordered_multiset<Key, Hash, Equal, Allocator>(0, stateless<Hash>(),
                                                                        stateless<Equal>());
        else
            return std::unordered_multimap<Key, typename M::mapped_type, Hash, Equal, Allocator>(
                0, stateless<Hash>(), stateless<Equal>());
    } else if constexpr (is_set<M>) {
        return std::multiset<Key, NodeOrder<M>, Allocator>();
    } else {
        return std::multimap<Key, typename M::mapped_type, NodeOrder<M>, Allocator>();
    }
}

/// The `SnapshotFunctions` of an M. Each names its builder, since a shared library may have a
/// `MapBuilder::current` of its own.
template <class M> struct SnapshotFunctionsOf {
    using Nodes = decltype(empty_nodes<M>());
    using Key = typename M::key_type;
    using Order = MapBuilder::Order;
    static_assert(sizeof(Nodes) == sizeof(M));

    static void clear(MapBuilder& builder, void* at) {
        MapBuilder::current = &builder;
        ::new (at) Nodes(empty_nodes<M>());
    }

    static void fill(MapBuilder& builder, void* at, char* const* entries, std::size_t size) {
        MapBuilder::current = &builder;
        Nodes& nodes = *static_cast<Nodes*>(at);
        if constexpr (is_unordered<M>)
            nodes.reserve(size);
        for (std::size_t i = 0; i < size; ++i)
            nodes.emplace_hint(nodes.end(), EntryBytes{entries[i]});
    }

    static void relocate(void* from, void* to) {
        ::new (to) Nodes(std::move(*static_cast<Nodes*>(from)));
    }

    static Order sort(MapBuilder& builder, void* at) {
        MapBuilder::current = &builder;
        Nodes& nodes = *static_cast<Nodes*>(at);
        // A hash may have read through a pointer that leads elsewhere by now.
        const bool may_be_stale =
            is_unordered<M> && !is_plain<Key>() && !layout::has_known_order<Key>;
        if (!may_be_stale && is_in_order(nodes))
            return Order::kept;
        std::vector<typename Nodes::node_type> taken;
        taken.reserve(nodes.size());
        while (!nodes.empty())
            taken.push_back(nodes.extract(nodes.begin()));
        for (auto& node : taken)
            nodes.insert(nodes.end(), std::move(node));
        return !is_in_order(nodes) ? Order::has_equal_keys
               : may_be_stale      ? Order::kept
                                   : Order::changed;
    }

    static bool is_in_order(const Nodes& nodes) {
        return std::adjacent_find(nodes.begin(), nodes.end(), cannot_follow) == nodes.end();
    }

    /// Whether the key of `b` does not sort after that of `a`, or in an unordered container equals
    /// it.
    static bool cannot_follow(const typename M::value_type& a, const typename M::value_type& b) {
        if constexpr (is_unordered<M>)
            return stateless<typename M::key_equal>()(key_of<M>(a), key_of<M>(b));
        else
            return !stateless<typename M::key_compare>()(key_of<M>(a), key_of<M>(b));
    }

    static constexpr SnapshotFunctions all{name_of<M>(),
                                           sizeof(M),
                                           layout::Map<M>::size_word,
                                           is_unordered<M> && !layout::has_known_order<Key>,
                                           clear,
                                           fill,
                                           relocate,
                                           sort};
};

} // namespace nestra::detail
