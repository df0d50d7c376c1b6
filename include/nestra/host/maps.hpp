// Describes the standard library's maps and sets.
//
// On the device a map leads to a sorted array of pointers to its entries (standard_layout.hpp). The
// host has no such array, so each call makes one. The entries themselves are read and written in
// place.
#pragma once

#include <thread>

#include "members.hpp"
#include "snapshot_maps.hpp"
#include "standard.hpp"

namespace nestra::detail {

/// The upper 48 bits of a mix of all bits of `hash`.
constexpr std::uint64_t scramble(std::uint64_t hash) {
    const std::uint64_t mixed = hash * 0x9E37'79B9'7F4A'7C15;
    return (mixed ^ mixed >> 32) * 0xD6E8'FEB8'6659'FD93 >> 16;
}

/// Visits the members of a const aggregate, of which only a `mutable` one is not const.
struct FindMutable {
    template <class... M> std::bool_constant<!(std::is_const_v<M> && ...)> operator()(M&...) const {
        return {};
    }
};

template <class K> constexpr bool has_mutable_member() {
    if constexpr (is_described<K> || !reflect::is_bindable<K>())
        return false;
    else
        return decltype(reflect::visit_members(std::declval<const K&>(), FindMutable{}))::value;
}

/// A hash for the key of an ordered map, which has no hash function, and for keys whose own hashes
/// collide. It leaves out addresses, `mutable` members, and what reflection cannot see.
template <class K> std::uint64_t hash_of([[maybe_unused]] const K& key) {
    std::uint64_t hash = 0;
    [[maybe_unused]] const auto add = [&](const auto&... parts) {
        ((hash = scramble(hash + 1) + hash_of(parts)), ...);
    };
    if constexpr (std::is_floating_point_v<K>)
        return std::hash<K>{}(key);
    else if constexpr (std::is_integral_v<K> || std::is_enum_v<K>)
        return static_cast<std::uint64_t>(key);
    else if constexpr (is_string<K> || is_string_view<K>)
        return std::hash<std::string_view>{}(
            {reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
    else if constexpr (is_vector<K> || is_fixed_array<K>) {
        for (const auto& element : key)
            add(element);
    } else if constexpr (is_map<K>) {
        for (const auto& entry : key)
            hash += scramble(hash_of(entry) + 1);
    } else if constexpr (is_pair<K> || is_tuple<K>)
        std::apply(add, key);
    else if constexpr (is_optional<K>)
        key ? add(*key, true) : add();
    else if constexpr (is_variant<K>)
        std::visit([&](const auto& value) { add(key.index(), value); }, key);
    else if constexpr (has_mutable_member<K>())
        reflect::visit_members(key, [&](auto&... members) {
            ((std::is_const_v<std::remove_reference_t<decltype(members)>> ? add(members) : add()),
             ...);
        });
    else if constexpr (is_plain<K>() && std::is_class_v<K> &&
                       std::has_unique_object_representations_v<K>)
        return std::hash<std::string_view>{}(
            {reinterpret_cast<const char*>(std::addressof(key)), sizeof key});
    else if constexpr (is_aggregate_class<K> && !is_described<K> && !is_marked_plain<K>) {
        if constexpr (reflect::is_bindable<K>())
            reflect::visit_members(key, add);
    }
    return hash;
}

/// Adds the entries of an ordered map or set to `out`, in their order, on up to `threads`.
template <class M>
void list_in_order(const M& map, [[maybe_unused]] std::size_t threads, Attachments::Entries& out) {
    using Iterator = typename M::const_iterator;
    const auto append = [](Iterator from, Iterator to, Attachments::Entries& piece) {
        for (; from != to; ++from) {
            piece.addresses.push_back(std::addressof(*from));
            piece.key_hash += scramble(hash_of(key_of<M>(*from)));
        }
    };
#ifdef __GLIBCXX__
    // Each step of an iterator waits for memory. The nodes at the top of a large tree cut it into
    // pieces for several threads.
    if (map.size() >= 1 << 16) {
        std::vector<Iterator> cuts;
        const auto cut = [&](const auto& self, const auto* node, int levels) -> void {
            if (!node || levels == 0)
                return;
            self(self, node->_M_left, levels - 1);
            cuts.emplace_back(const_cast<std::_Rb_tree_node_base*>(node));
            self(self, node->_M_right, levels - 1);
        };
        cut(cut, map.end()._M_node->_M_parent, 4);
        cuts.push_back(map.end());
        cuts.insert(cuts.begin(), map.begin());
        std::vector<Attachments::Entries> pieces(cuts.size() - 1);
        std::atomic<std::size_t> next{0};
        std::atomic<bool> has_failed{false};
        const auto work = [&]() noexcept {
            try {
                for (std::size_t i; (i = next++) < pieces.size();) {
                    Attachments::Entries piece;
                    piece.addresses.reserve(map.size() / 8);
                    append(cuts[i], cuts[i + 1], piece);
                    pieces[i] = std::move(piece);
                }
            } catch (...) {
                has_failed = true;
            }
        };
        std::vector<std::thread> helpers;
        try {
            while (helpers.size() + 1 < std::min(threads, pieces.size()))
                helpers.emplace_back(work);
        } catch (...) {
            // Fewer threads do the same work.
        }
        work();
        for (std::thread& helper : helpers)
            helper.join();
        if (has_failed)
            throw std::bad_alloc();
        for (const auto& piece : pieces) {
            out.addresses.insert(out.addresses.end(), piece.addresses.begin(),
                                 piece.addresses.end());
            out.key_hash += piece.key_hash;
        }
        return;
    }
#endif
    append(map.begin(), map.end(), out);
}

/// The entries of `map` in the order in which views search them.
template <class M> Attachments::Entries list_entries(const M& map, std::size_t threads) {
    Attachments::Entries entries;
    entries.addresses.reserve(map.size());
    if constexpr (is_unordered<M>) {
        using Key = typename M::key_type;
        constexpr bool by_hash = layout::is_sorted_by_hash<M>();
        // Small keys are copied, so that the sort need not visit the nodes.
        using Rank = std::conditional_t<by_hash, std::size_t,
                                        std::conditional_t<std::is_scalar_v<Key>, Key, const Key*>>;
        std::vector<std::pair<Rank, const void*>> ranked;
        ranked.reserve(map.size());
        for (const auto& entry : map) {
            const Key& key = key_of<M>(entry);
            const std::uint64_t hash = map.hash_function()(key);
            entries.key_hash += scramble(hash);
            if constexpr (by_hash)
                ranked.emplace_back(hash, std::addressof(entry));
            else if constexpr (std::is_scalar_v<Key>)
                ranked.emplace_back(key, std::addressof(entry));
            else
                ranked.emplace_back(std::addressof(key), std::addressof(entry));
        }
        std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) {
            // Equal maps must have one order, also where their own hashes collide.
            [[maybe_unused]] const auto second_hash = [](const void* entry) {
                return hash_of(key_of<M>(*static_cast<const typename M::value_type*>(entry)));
            };
            if constexpr (by_hash)
                return a.first != b.first ? a.first < b.first
                                          : second_hash(a.second) < second_hash(b.second);
            else if constexpr (std::is_pointer_v<Rank>)
                return *a.first < *b.first;
            else
                return a.first < b.first;
        });
        for (const auto& entry : ranked)
            entries.addresses.push_back(entry.second);
    } else {
        list_in_order(map, threads, entries);
    }
    return entries;
}

/// Describes a map or a set.
struct MapRule {
    template <class M> void operator()(Reporter to, M& map) const {
        using Layout = layout::Map<M>;
        static_assert(has_stateless_functors<M>(),
                      "nestra: kernels cannot have the state of this map's comparison, hash or "
                      "allocator; use a type without members");
        char* const at = reinterpret_cast<char*>(std::addressof(map));
        const std::size_t size = load_word(at, Layout::size_word);
        std::uint64_t mark = Layout::tag << Layout::tag_shift;
        std::int64_t shift = 0;
        if (to.is_on_host()) {
            check_value_layout(to, map, size == map.size());
            if (size > 0) {
                const auto& entries = to.scope.call()->attachments().entries(
                    at, [&] { return list_entries(map, to.walk().threads); });
                mark |= entries.key_hash << 16 >> 16;
                shift = std::int64_t(load_word(at) - device_address(entries.addresses.data()));
            } else {
                shift = std::int64_t(load_word(at));
            }
        } else if (to.is_on_mirror() && to.scope.call()) {
            remember(to, {at, &SnapshotFunctionsOf<M>::all});
        }

        // Each pointer in the array leads to one entry, as a row of one element would.
        // Kernels may change a `mutable` member of an element of a set.
        using Value = typename M::value_type;
        using Entry =
            std::conditional_t<is_set<M> && layout::has_known_order<Value>, const Value, Value>;
        using Counts = std::tuple<std::int64_t, std::int64_t>;
        const Counts counts(as_count(size), 1);
        const InnerLevel<Counts, 0> level{&counts, {}};
        to.report(Reporter::Kind::owned, at, word_bytes,
                  {&shape<Entry*, InnerLevel<Counts, 0>>, &level, as_count(size), false, shift});
        to.report_constant(at + word_bytes, mark);
        to.report_bytes(Reporter::Kind::skip, at, 2 * word_bytes, Layout::size_word * word_bytes);
        to.report(Reporter::Kind::keep, at + Layout::size_word * word_bytes, word_bytes);
        to.report_bytes(Reporter::Kind::skip, at, (Layout::size_word + 1) * word_bytes, sizeof map);
    }

    template <class M> static constexpr bool has_stateless_functors() {
        if constexpr (!std::is_empty_v<typename M::allocator_type>)
            return false;
        else if constexpr (is_unordered<M>)
            return std::is_empty_v<typename M::hasher> && std::is_empty_v<typename M::key_equal>;
        else
            return std::is_empty_v<typename M::key_compare>;
    }

    static void remember(Reporter to, SnapshotMap map) {
        Attachments& attachments = to.scope.call()->attachments();
        const std::lock_guard<std::mutex> held(attachments.mutex);
        // A download may start again on a new mirror.
        if (std::exchange(attachments.walk, to.walk().number) != to.walk().number)
            attachments.maps.clear();
        attachments.maps.push_back(map);
    }
};

} // namespace nestra::detail
