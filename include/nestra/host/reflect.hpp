// Finds the pointers in a type by reflection, so that the library can refuse a `describe` that
// forgets one.
//
// An aggregate is initialised from probes, which convert to any type. A probe gives a sentinel
// value to a pointer, and zero to anything else, so the sentinels in the resulting object show the
// pointers' offsets. The program's own values are never examined, so an integer that looks like an
// address cannot be mistaken for a pointer.
#pragma once
// Partial initialisers draw warnings that would be noise in the user's build.
#pragma GCC system_header

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include "abi.hpp"
#include "traits.hpp"

namespace nestra::detail::reflect {

/// A sentinel is this tag, with the size of the field in the low bits.
inline constexpr std::uint64_t sentinel_tag = 0xA5C3'F00D'5E00'0000, max_field_bytes = 0xFF'FFFF;

/// The most probes in one initialiser. An array takes one for each element.
inline constexpr std::size_t max_probes = 256;

/// The most members that an initialiser can skip, to reach those that follow a long array.
inline constexpr std::size_t max_skipped = 64;

struct Findings {
    std::vector<abi::PointerField> fields;
    /// Objects that hold sentinels. They are never destroyed, because a destructor would take a
    /// sentinel for a real pointer.
    std::vector<void*> leaked_objects;
};

template <class T> const std::vector<abi::PointerField>& pointers();

/// Returns a T that has a sentinel in each of its pointer fields.
template <class T> T with_sentinels() {
    T value{};
    for (auto [offset, bytes] : pointers<T>()) {
        const std::uint64_t sentinel = sentinel_tag | bytes;
        std::memcpy(reinterpret_cast<char*>(std::addressof(value)) + offset, &sentinel,
                    sizeof sentinel);
    }
    return value;
}

/// Converts to the type of whichever member it initialises. A union gets no sentinel, since nothing
/// says which of its members is in use. The condition names unions because GCC can construct an
/// anonymous union, although its `is_default_constructible` says otherwise.
struct Probe {
    template <class T, class = decltype(T()),
              std::enable_if_t<std::is_default_constructible_v<T> || std::is_union_v<T>, int> = 0>
    operator T() && {
        if constexpr (is_pointer<T>)
            return reinterpret_cast<T>(sentinel_tag | sizeof(T));
        else if constexpr (std::is_class_v<T> && std::is_move_constructible_v<T>)
            return with_sentinels<T>();
        else
            return T();
    }
};

template <std::size_t> using ProbeAt = Probe;

/// Initialisers that skip K members by giving them `{}`, and give probes to the members that
/// follow. `make_with_extra` is well formed only if another member follows the last probe.
template <std::size_t K> struct SkipMembers;

#define NESTRA_SKIP_MEMBERS_1(K, ...)                                                              \
    template <> struct SkipMembers<K> {                                                            \
        template <class T, std::size_t... I>                                                       \
        static auto make(void* at, std::index_sequence<I...>)                                      \
            -> decltype(void(T{__VA_ARGS__ ProbeAt<I>{}...})) {                                    \
            ::new (at) T{__VA_ARGS__ ProbeAt<I>{}...};                                             \
        }                                                                                          \
        template <class T, std::size_t... I>                                                       \
        static auto make_with_extra(std::index_sequence<I...>)                                     \
            -> decltype(void(T{__VA_ARGS__ ProbeAt<I>{}..., {}}));                                 \
    };
#define NESTRA_SKIP_MEMBERS_4(K, ...)                                                              \
    NESTRA_SKIP_MEMBERS_1(K, __VA_ARGS__)                                                          \
    NESTRA_SKIP_MEMBERS_1(K + 1, __VA_ARGS__{}, )                                                  \
    NESTRA_SKIP_MEMBERS_1(K + 2, __VA_ARGS__{}, {}, )                                              \
    NESTRA_SKIP_MEMBERS_1(K + 3, __VA_ARGS__{}, {}, {}, )
#define NESTRA_SKIP_MEMBERS_16(K, ...)                                                             \
    NESTRA_SKIP_MEMBERS_4(K, __VA_ARGS__)                                                          \
    NESTRA_SKIP_MEMBERS_4(K + 4, __VA_ARGS__ NESTRA_BRACES_4)                                      \
    NESTRA_SKIP_MEMBERS_4(K + 8, __VA_ARGS__ NESTRA_BRACES_4 NESTRA_BRACES_4)                      \
    NESTRA_SKIP_MEMBERS_4(K + 12, __VA_ARGS__ NESTRA_BRACES_4 NESTRA_BRACES_4 NESTRA_BRACES_4)
#define NESTRA_BRACES_4 {}, {}, {}, {},
#define NESTRA_BRACES_16 NESTRA_BRACES_4 NESTRA_BRACES_4 NESTRA_BRACES_4 NESTRA_BRACES_4
NESTRA_SKIP_MEMBERS_16(0, )
NESTRA_SKIP_MEMBERS_16(16, NESTRA_BRACES_16)
NESTRA_SKIP_MEMBERS_16(32, NESTRA_BRACES_16 NESTRA_BRACES_16)
NESTRA_SKIP_MEMBERS_16(48, NESTRA_BRACES_16 NESTRA_BRACES_16 NESTRA_BRACES_16)
#undef NESTRA_SKIP_MEMBERS_1
#undef NESTRA_SKIP_MEMBERS_4
#undef NESTRA_SKIP_MEMBERS_16
#undef NESTRA_BRACES_4
#undef NESTRA_BRACES_16

template <class T, std::size_t K, std::size_t N, class = void>
inline constexpr bool accepts_probes = false;
template <class T, std::size_t K, std::size_t N>
inline constexpr bool accepts_probes<
    T, K, N, decltype(SkipMembers<K>::template make<T>(nullptr, std::make_index_sequence<N>{}))> =
    true;

template <class T, std::size_t K, std::size_t N, class = void>
inline constexpr bool has_more_members = false;
template <class T, std::size_t K, std::size_t N>
inline constexpr bool has_more_members<
    T, K, N, decltype(SkipMembers<K>::template make_with_extra<T>(std::make_index_sequence<N>{}))> =
    true;

/// Finds by binary search the most probes, from Low to High, that T accepts after K members.
template <class T, std::size_t K, std::size_t Low, std::size_t High>
constexpr std::size_t count_probes() {
    constexpr std::size_t middle = (Low + High + 1) / 2;
    if constexpr (Low == High)
        return Low;
    else if constexpr (accepts_probes<T, K, middle>)
        return count_probes<T, K, middle, High>();
    else
        return count_probes<T, K, Low, middle - 1>();
}

/// Appends the sentinels of `object` whose offsets are greater than those in `fields`.
[[gnu::noinline]] inline void collect_sentinels(const void* object, std::size_t size,
                                                std::size_t step,
                                                std::vector<abi::PointerField>& fields) {
    for (std::size_t at = 0; at + sizeof sentinel_tag <= size; at += step) {
        std::uint64_t word;
        std::memcpy(&word, static_cast<const char*>(object) + at, sizeof word);
        if ((word & ~max_field_bytes) == sentinel_tag &&
            (fields.empty() || fields.back().offset < at))
            fields.push_back({at, word & max_field_bytes});
    }
}

/// Probes the members of T from member K on. If one initialiser cannot reach the last member, this
/// goes on from member K + 1.
template <class T, std::size_t K> void probe(Findings& found) {
    constexpr std::size_t n = count_probes<T, K, 0, max_probes>();
    if constexpr (n > 0) {
        void* object = ::operator new(sizeof(T), std::align_val_t{alignof(T)});
        std::memset(object, 0, sizeof(T));
        SkipMembers<K>::template make<T>(object, std::make_index_sequence<n>{});
        collect_sentinels(object, sizeof(T), std::min(alignof(T), sizeof sentinel_tag),
                          found.fields);
        if (std::is_trivially_destructible_v<T> && std::is_trivially_default_constructible_v<T>)
            ::operator delete(object, std::align_val_t{alignof(T)});
        else
            found.leaked_objects.push_back(object);
    }
    if constexpr (K + 1 < max_skipped && has_more_members<T, K, n>)
        probe<T, K + 1>(found);
}

template <class Member> void add_member(Findings& found, std::size_t at) {
    for (auto [offset, bytes] : pointers<Unqualified<Member>>())
        found.fields.push_back({at + offset, bytes});
}

/// Whether a T is taken to hold pointers at offsets that reflection cannot find. The whole T is
/// then one pointer field, and a `describe` accounts for it by naming any part of it.
template <class T> constexpr bool is_opaque() {
    if constexpr (!std::is_class_v<T> || std::is_aggregate_v<T> || is_pair<T>)
        return false;
    else
        return !is_plain<T>() && (is_described<T> || std::is_polymorphic_v<T> ||
                                  !std::is_trivially_destructible_v<T>);
}

template <class T> void find(Findings& found) {
    if constexpr (sizeof(T) < sizeof(void*)) {
    } else if constexpr (is_pointer<T> || is_opaque<T>()) {
        found.fields.push_back({0, std::min<std::size_t>(sizeof(T), max_field_bytes)});
    } else if constexpr (is_fixed_array<T>) {
        using Element = typename FixedArray<T>::Element;
        if (!pointers<Element>().empty())
            for (std::size_t at = 0; at < sizeof(T); at += sizeof(Element))
                add_member<Element>(found, at);
    } else if constexpr (is_pair<T>) {
        add_member<typename T::first_type>(found, 0);
        add_member<typename T::second_type>(found, offsetof(T, second));
    } else if constexpr (std::is_class_v<T> && std::is_aggregate_v<T>) {
        // nvcc's device pass does not need the probes, and can crash on a flexible array member.
#ifndef __CUDA_ARCH__
        probe<T, 0>(found);
#endif
    }
}

/// The pointer fields of a T, sorted by offset.
template <class T> const std::vector<abi::PointerField>& pointers() {
    // This is never destroyed, because a global handle may be downloaded while the program ends.
    static const Findings* const findings = [] {
        auto* found = new Findings;
        find<T>(*found);
        return found;
    }();
    return findings->fields;
}

/// The `pointers` callback of `abi::Type`. If a constructor throws during probing, the type counts
/// as having no pointer fields.
template <class T> abi::PointerFields pointer_fields() noexcept {
    try {
        const auto& found = pointers<T>();
        return {found.data(), found.size()};
    } catch (...) {
        return {nullptr, 0};
    }
}

} // namespace nestra::detail::reflect
