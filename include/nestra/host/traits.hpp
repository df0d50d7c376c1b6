// Type traits that sort a type into one of three groups: described, plain, or a supported
// container.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

/// Brings the global namespace into argument-dependent lookup, so that a `describe` or a
/// NESTRA_PLAIN there serves a type of any namespace.
struct NestraGlobalLookup {};

/// States that a type holds no pointer. Write it outside any class or function, in the type's
/// namespace or the global one.
#define NESTRA_PLAIN(...)                                                                          \
    [[maybe_unused]] constexpr bool nestra_is_plain(::nestra::detail::Tag<__VA_ARGS__>) {          \
        return true;                                                                               \
    }

namespace nestra {

class Fields;

namespace detail {

template <class T> struct Tag : NestraGlobalLookup {};

template <class...> inline constexpr bool always_false = false;

template <class T> struct WithoutRestrict {
    using Type = T;
};
template <class T> struct WithoutRestrict<T* __restrict__> {
    using Type = T*;
};

/// T without `const`, `volatile` and `__restrict__`. The standard traits do not recognise a
/// `__restrict__` pointer as a pointer.
template <class T> using Unqualified = typename WithoutRestrict<std::remove_cv_t<T>>::Type;
template <class T> using Pointee = std::remove_pointer_t<Unqualified<T>>;
template <class T> inline constexpr bool is_pointer = std::is_pointer_v<Unqualified<T>>;

template <class T> constexpr const char* pretty_function() { return __PRETTY_FUNCTION__; }

/// The name of T as the compiler spells it.
template <class T> constexpr std::string_view name_of() {
    std::string_view name = pretty_function<T>();
    name.remove_prefix(name.find("T = ") + 4);
    name.remove_suffix(1);
    return name;
}

constexpr bool starts_with(std::string_view text, std::string_view start) {
    return text.substr(0, start.size()) == start;
}

/// Whether `name` is a plain type of CUDA or of the standard library. Matching by name avoids
/// including the headers of those types.
constexpr bool is_known_plain(std::string_view name) {
    for (std::string_view start :
         {"__half", "__nv_bfloat16", "__nv_fp", "std::bitset<", "std::chrono::duration<"})
        if (starts_with(name, start))
            return true;
    for (std::string_view library : {"std::", "cuda::std::", "thrust::"})
        if (starts_with(name, library) && name.find("::complex<") < name.find('<'))
            return true;
    if (name == "dim3")
        return true;
    if (starts_with(name, "u"))
        name.remove_prefix(1);
    for (std::string_view scalar : {"char", "short", "int", "long", "longlong", "float", "double"})
        for (std::string_view suffix : {"1", "2", "3", "4", "4_16a", "4_32a"})
            if (starts_with(name, scalar) && name.substr(scalar.size()) == suffix)
                return true;
    return false;
}

namespace lookup {

struct NotFound {};

/// The fallback overload. A `describe` for exactly T is a better match. One for a base class of T
/// is ambiguous with the fallback, so a derived type never inherits a `describe`.
template <class T> NotFound describe(const Fields&, T&);

template <class T> using Found = decltype(describe(std::declval<Fields&>(), std::declval<T&>()));

template <class T, class = void> inline constexpr bool has_describe = false;
template <class T>
inline constexpr bool has_describe<T, std::void_t<Found<T>>> = !std::is_same_v<Found<T>, NotFound>;

template <class T> void call_describe(Fields& f, T& value) { describe(f, value); }

} // namespace lookup

template <class T> inline constexpr bool is_record = std::is_class_v<T> || std::is_union_v<T>;

template <class T> inline constexpr bool is_described = is_record<T> && lookup::has_describe<T>;

template <class T, class = void> inline constexpr bool is_marked_plain = false;
template <class T>
inline constexpr bool is_marked_plain<T, std::void_t<decltype(nestra_is_plain(Tag<T>{}))>> = true;

template <class T> inline constexpr bool is_vector = false;
template <class E, class A> inline constexpr bool is_vector<std::vector<E, A>> = true;

template <class T> inline constexpr bool is_unique_ptr = false;
template <class E, class D> inline constexpr bool is_unique_ptr<std::unique_ptr<E, D>> = true;

template <class T> inline constexpr bool is_pair = false;
template <class A, class B> inline constexpr bool is_pair<std::pair<A, B>> = true;

template <class T> inline constexpr bool is_optional = false;
template <class T> inline constexpr bool is_optional<std::optional<T>> = true;

/// The element type of a built-in array or a `std::array`. For any other type it is void.
template <class T> struct FixedArray {
    using Element = void;
};
template <class E, std::size_t N> struct FixedArray<E[N]> {
    using Element = Unqualified<E>;
};
template <class E, std::size_t N> struct FixedArray<std::array<E, N>> : FixedArray<E[1]> {};

template <class T>
inline constexpr bool is_fixed_array = !std::is_void_v<typename FixedArray<T>::Element>;

/// Whether a T is copied as bytes, with nothing to describe.
template <class T> constexpr bool is_plain() {
    if constexpr (is_described<T>)
        return false;
    else if constexpr (is_fixed_array<T>)
        return is_plain<typename FixedArray<T>::Element>();
    else if constexpr (is_pair<T>)
        return is_plain<Unqualified<typename T::first_type>>() &&
               is_plain<Unqualified<typename T::second_type>>();
    else if constexpr (is_record<T>)
        return is_marked_plain<T> || is_known_plain(name_of<T>());
    else
        return !is_pointer<T>;
}

/// Refuses a vector or a unique_ptr whose bytes kernels could not read.
template <class T> constexpr void check_layout() {
    if constexpr (is_vector<T>) {
        static_assert(!std::is_same_v<typename T::value_type, bool>,
                      "nestra: std::vector<bool> packs its bits; use std::vector<unsigned char>");
        static_assert(std::is_same_v<typename T::value_type, bool> ||
                          (sizeof(T) == 3 * sizeof(void*) && is_pointer<typename T::pointer>),
                      "nestra: this std::vector is not three plain pointers; build without "
                      "_GLIBCXX_DEBUG, and use an allocator that has no state");
    } else {
        static_assert(sizeof(T) == sizeof(void*) && is_pointer<typename T::pointer>,
                      "nestra: this std::unique_ptr is not one plain pointer; use a deleter that "
                      "has no state");
    }
}

} // namespace detail
} // namespace nestra
