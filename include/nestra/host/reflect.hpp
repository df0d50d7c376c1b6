// Finds the pointers in a type without being told of them.
//
// An aggregate is initialised from probes that convert to anything. Each pointer gets a stamp, and
// all else zero, so the stamps in the result show the offsets. Values of the program are never
// looked at, which is why an integer that looks like an address is no concern.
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

/// A stamp is this mark, with the size of its slot in the low bits.
inline constexpr std::uint64_t mark = 0xA5C3'F00D'5E00'0000, max_slot_bytes = 0xFF'FFFF;

/// The most probes in one initialiser. An array takes one for each element.
inline constexpr std::size_t max_probes = 256;

/// The most members that an initialiser can pass over to get behind a long array.
inline constexpr std::size_t max_skipped = 64;

struct Findings {
    std::vector<abi::PointerField> slots;
    /// Stamped objects, which no destructor may see.
    std::vector<void*> specimens;
};

template <class T> const std::vector<abi::PointerField>& pointers();

template <class T> T stamped() {
    T value{};
    for (auto [offset, bytes] : pointers<T>()) {
        const std::uint64_t stamp = mark | bytes;
        std::memcpy(reinterpret_cast<char*>(std::addressof(value)) + offset, &stamp, sizeof stamp);
    }
    return value;
}

/// A union gets no stamp, since nothing says which member is in use. GCC can construct an anonymous
/// one, but its trait denies that.
struct Probe {
    template <class T, class = decltype(T()),
              std::enable_if_t<std::is_default_constructible_v<T> || std::is_union_v<T>, int> = 0>
    operator T() && {
        if constexpr (is_pointer<T>)
            return reinterpret_cast<T>(mark | sizeof(T));
        else if constexpr (std::is_class_v<T> && std::is_move_constructible_v<T>)
            return stamped<T>();
        else
            return T();
    }
};

template <std::size_t> using ProbeAt = Probe;

/// Initialisers that pass over K members, and give probes to what follows.
template <std::size_t K> struct After;

#define NESTRA_AFTER_1(K, ...)                                                                     \
    template <> struct After<K> {                                                                  \
        template <class T, std::size_t... I>                                                       \
        static auto make(void* at, std::index_sequence<I...>)                                      \
            -> decltype(void(T{__VA_ARGS__ ProbeAt<I>{}...})) {                                    \
            ::new (at) T{__VA_ARGS__ ProbeAt<I>{}...};                                             \
        }                                                                                          \
        template <class T, std::size_t... I>                                                       \
        static auto more(std::index_sequence<I...>)                                                \
            -> decltype(void(T{__VA_ARGS__ ProbeAt<I>{}..., {}}));                                 \
    };
#define NESTRA_AFTER_4(K, ...)                                                                     \
    NESTRA_AFTER_1(K, __VA_ARGS__)                                                                 \
    NESTRA_AFTER_1(K + 1, __VA_ARGS__{}, )                                                         \
    NESTRA_AFTER_1(K + 2, __VA_ARGS__{}, {}, )                                                     \
    NESTRA_AFTER_1(K + 3, __VA_ARGS__{}, {}, {}, )
#define NESTRA_AFTER_16(K, ...)                                                                    \
    NESTRA_AFTER_4(K, __VA_ARGS__)                                                                 \
    NESTRA_AFTER_4(K + 4, __VA_ARGS__ NESTRA_SKIP_4)                                               \
    NESTRA_AFTER_4(K + 8, __VA_ARGS__ NESTRA_SKIP_4 NESTRA_SKIP_4)                                 \
    NESTRA_AFTER_4(K + 12, __VA_ARGS__ NESTRA_SKIP_4 NESTRA_SKIP_4 NESTRA_SKIP_4)
#define NESTRA_SKIP_4 {}, {}, {}, {},
#define NESTRA_SKIP_16 NESTRA_SKIP_4 NESTRA_SKIP_4 NESTRA_SKIP_4 NESTRA_SKIP_4
NESTRA_AFTER_16(0, )
NESTRA_AFTER_16(16, NESTRA_SKIP_16)
NESTRA_AFTER_16(32, NESTRA_SKIP_16 NESTRA_SKIP_16)
NESTRA_AFTER_16(48, NESTRA_SKIP_16 NESTRA_SKIP_16 NESTRA_SKIP_16)
#undef NESTRA_AFTER_1
#undef NESTRA_AFTER_4
#undef NESTRA_AFTER_16
#undef NESTRA_SKIP_4
#undef NESTRA_SKIP_16

template <class T, std::size_t K, std::size_t N, class = void> inline constexpr bool takes = false;
template <class T, std::size_t K, std::size_t N>
inline constexpr bool
    takes<T, K, N, decltype(After<K>::template make<T>(nullptr, std::make_index_sequence<N>{}))> =
        true;

template <class T, std::size_t K, std::size_t N, class = void>
inline constexpr bool goes_on = false;
template <class T, std::size_t K, std::size_t N>
inline constexpr bool
    goes_on<T, K, N, decltype(After<K>::template more<T>(std::make_index_sequence<N>{}))> = true;

/// The most probes, from Low to High, that T takes after K members.
template <class T, std::size_t K, std::size_t Low, std::size_t High> constexpr std::size_t most() {
    constexpr std::size_t middle = (Low + High + 1) / 2;
    if constexpr (Low == High)
        return Low;
    else if constexpr (takes<T, K, middle>)
        return most<T, K, middle, High>();
    else
        return most<T, K, Low, middle - 1>();
}

/// Adds the stamps that lie behind those found so far.
[[gnu::noinline]] inline void scan(const void* object, std::size_t size, std::size_t step,
                                   std::vector<abi::PointerField>& slots) {
    for (std::size_t at = 0; at + sizeof mark <= size; at += step) {
        std::uint64_t word;
        std::memcpy(&word, static_cast<const char*>(object) + at, sizeof word);
        if ((word & ~max_slot_bytes) == mark && (slots.empty() || slots.back().offset < at))
            slots.push_back({at, word & max_slot_bytes});
    }
}

template <class T, std::size_t K> void probe(Findings& found) {
    constexpr std::size_t n = most<T, K, 0, max_probes>();
    if constexpr (n > 0) {
        void* specimen = ::operator new(sizeof(T), std::align_val_t{alignof(T)});
        std::memset(specimen, 0, sizeof(T));
        After<K>::template make<T>(specimen, std::make_index_sequence<n>{});
        scan(specimen, sizeof(T), std::min(alignof(T), sizeof mark), found.slots);
        if (std::is_trivially_destructible_v<T> && std::is_trivially_default_constructible_v<T>)
            ::operator delete(specimen, std::align_val_t{alignof(T)});
        else
            found.specimens.push_back(specimen);
    }
    if constexpr (K + 1 < max_skipped && goes_on<T, K, n>)
        probe<T, K + 1>(found);
}

template <class Part> void add(Findings& found, std::size_t at) {
    for (auto [offset, bytes] : pointers<Stripped<Part>>())
        found.slots.push_back({at + offset, bytes});
}

/// Whether a T is known to hold pointers, but not where. Mentioning any of it then counts.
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
        found.slots.push_back({0, std::min<std::size_t>(sizeof(T), max_slot_bytes)});
    } else if constexpr (is_fixed<T>) {
        using Element = typename Fixed<T>::Element;
        if (!pointers<Element>().empty())
            for (std::size_t at = 0; at < sizeof(T); at += sizeof(Element))
                add<Element>(found, at);
    } else if constexpr (is_pair<T>) {
        add<typename T::first_type>(found, 0);
        add<typename T::second_type>(found, offsetof(T, second));
    } else if constexpr (std::is_class_v<T> && std::is_aggregate_v<T>) {
        // nvcc's pass for the device has no use for it, and can crash on a flexible array member.
#ifndef __CUDA_ARCH__
        probe<T, 0>(found);
#endif
    }
}

/// The pointers in a T, in order.
template <class T> const std::vector<abi::PointerField>& pointers() {
    // Never destroyed: a global handle may be downloaded while the program ends.
    static const Findings* const findings = [] {
        auto* found = new Findings;
        find<T>(*found);
        return found;
    }();
    return findings->slots;
}

/// A type whose constructors throw counts as one that reflection cannot see into.
template <class T> abi::PointerFields slots() noexcept {
    try {
        const auto& found = pointers<T>();
        return {found.data(), found.size()};
    } catch (...) {
        return {nullptr, 0};
    }
}

} // namespace nestra::detail::reflect
