// Where libstdc++ and libc++ keep the parts of their types, and what differs on the device.
//
// Kernels cannot call the members of these types, so views read the bytes. Every upload checks each
// value against this file, and refuses one whose bytes are not where they are expected.
#pragma once

#include <cstring>

#include "traits.hpp"

namespace nestra::detail::layout {

#ifdef _LIBCPP_VERSION
inline constexpr bool is_libcxx = true;
#else
inline constexpr bool is_libcxx = false;
#endif

/// Whether a `Vector` is three pointers: to its first element, to its end, and to the end of its
/// room. The library reads most vectors with no call into this header, so one stands for all.
template <class Vector> bool is_three_pointers() {
    Vector vector;
    vector.reserve(3);
    vector.resize(1);
    const void* const expected[] = {vector.data(), vector.data() + 1,
                                    vector.data() + vector.capacity()};
    return sizeof vector == sizeof expected &&
           std::memcmp(static_cast<const void*>(&vector), expected, sizeof expected) == 0;
}

/// A short string lies inside the object. In libc++ the first byte then is twice its size, and is
/// odd otherwise. In libstdc++ the pointer leads to the object itself, and is null on the device.
template <class C> struct String {
    static constexpr std::size_t bytes = is_libcxx ? 24 : 32;
    static constexpr std::size_t data_word = is_libcxx ? 2 : 0, size_word = 1;
    static constexpr std::size_t inline_offset = is_libcxx ? sizeof(C) : 16;
    static constexpr std::size_t inline_capacity = (bytes - inline_offset) / sizeof(C) - 1;
};

/// A `std::string_view` or a `std::span`. A span of a fixed extent has no size word.
template <class T> struct Slice {
    static constexpr std::size_t data_word = is_string_view<T> && !is_libcxx ? 1 : 0;
    static constexpr std::size_t size_word = 1 - data_word;
};

/// On the device, the first word of a map or a set leads to a sorted array of pointers to its
/// entries. The second has `tag` in its upper bits, and below those a hash of the keys. The size
/// stays in its place, and all else is zero.
template <class T> struct Map {
    static constexpr std::size_t size_word = is_unordered<T> ? 3 : is_libcxx ? 2 : 5;
    static constexpr std::uint64_t tag = 0xA5C3, tag_shift = 48;
};

/// The value of an optional comes first, and a `bool` follows it.
template <class T> inline constexpr std::size_t optional_flag = sizeof(typename T::value_type);

constexpr std::size_t round_up(std::size_t bytes, std::size_t align) {
    return (bytes + align - 1) / align * align;
}

/// The alternatives of a variant come first. The lowest byte of its index follows them.
template <class T> inline constexpr std::size_t variant_index = 0;
template <class... A>
inline constexpr std::size_t variant_index<std::variant<A...>> =
    round_up(std::max({sizeof(A)...}), std::max({alignof(A)...}));

/// The elements of a tuple follow each other as members do, but backwards in libstdc++.
template <class... E> constexpr std::size_t element_offset(std::size_t index) {
    constexpr std::size_t sizes[] = {(std::is_empty_v<E> ? 0 : sizeof(E))...};
    constexpr std::size_t aligns[] = {alignof(E)...};
    std::size_t offset = 0;
    for (std::size_t step = 0;; ++step) {
        const std::size_t i = is_libcxx ? step : sizeof...(E) - 1 - step;
        offset = round_up(offset, aligns[i]);
        if (i == index)
            return offset;
        offset += sizes[i];
    }
}

template <class T, std::size_t I> inline constexpr std::size_t tuple_offset = 0;
template <class... E, std::size_t I>
inline constexpr std::size_t tuple_offset<std::tuple<E...>, I> = element_offset<E...>(I);

template <class K>
inline constexpr bool is_scalar_key = std::is_arithmetic_v<K> || std::is_enum_v<K>;

/// Whether views know the order of K without any code of the user's.
template <class K>
inline constexpr bool has_known_order = is_scalar_key<K> || is_string<K> || is_string_view<K>;
template <class A, class B>
inline constexpr bool has_known_order<std::pair<A, B>> = has_known_order<A> && has_known_order<B>;
template <class... E>
inline constexpr bool has_known_order<std::tuple<E...>> = (has_known_order<E> && ...);
template <class E, std::size_t N>
inline constexpr bool has_known_order<std::array<E, N>> = has_known_order<E>;
template <class E, class A>
inline constexpr bool has_known_order<std::vector<E, A>> = has_known_order<E>;

/// Whether `Fn` is `Standard<K>` or `Standard<>`.
template <class Fn, template <class> class Standard, class K>
inline constexpr bool is_functor =
    std::is_same_v<Fn, Standard<K>> || std::is_same_v<Fn, Standard<void>>;

/// Whether the entries of a map or a set are sorted by their hashes, and not by their keys.
template <class T> constexpr bool is_sorted_by_hash() {
    using Key = typename T::key_type;
    if constexpr (is_unordered<T>)
        return !has_known_order<Key> || !is_functor<typename T::key_equal, std::equal_to, Key>;
    else
        return false;
}

} // namespace nestra::detail::layout
