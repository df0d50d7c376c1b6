// Type traits that sort a type into one of three groups: described, plain, or a supported
// container.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>
#if __cplusplus >= 202002L
#include <span>
#endif

#include "initializers.hpp"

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

template <class T> struct Tag : NestraGlobalLookup {
    using Type = T;
};

template <class...> inline constexpr bool always_false = false;

template <class...> struct Types {};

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

/// Whether T is a specialisation of `Template`.
template <class T, template <class...> class Template> inline constexpr bool is_made_from = false;
template <class... A, template <class...> class Template>
inline constexpr bool is_made_from<Template<A...>, Template> = true;

template <class T> inline constexpr bool is_vector = is_made_from<T, std::vector>;
template <class T> inline constexpr bool is_unique_ptr = is_made_from<T, std::unique_ptr>;
template <class T> inline constexpr bool is_pair = is_made_from<T, std::pair>;
template <class T> inline constexpr bool is_optional = is_made_from<T, std::optional>;
template <class T> inline constexpr bool is_string = is_made_from<T, std::basic_string>;
template <class T> inline constexpr bool is_string_view = is_made_from<T, std::basic_string_view>;
template <class T> inline constexpr bool is_shared_ptr = is_made_from<T, std::shared_ptr>;
template <class T> inline constexpr bool is_variant = is_made_from<T, std::variant>;
template <class T> inline constexpr bool is_tuple = is_made_from<T, std::tuple>;
template <class T>
inline constexpr bool is_set = is_made_from<T, std::set> || is_made_from<T, std::unordered_set>;
template <class T>
inline constexpr bool is_unordered =
    is_made_from<T, std::unordered_map> || is_made_from<T, std::unordered_set>;
/// Whether T is a map or a set, ordered or not.
template <class T>
inline constexpr bool is_map = is_made_from<T, std::map> || is_set<T> || is_unordered<T>;

/// Whether T is a `std::string_view` or a `std::span`.
template <class T> inline constexpr bool is_slice = is_string_view<T>;
#ifdef __cpp_lib_span
template <class E, std::size_t N> inline constexpr bool is_slice<std::span<E, N>> = true;
#endif

/// Whether T is a standard type that always holds a pointer.
template <class T>
inline constexpr bool is_container = is_vector<T> || is_unique_ptr<T> || is_shared_ptr<T> ||
                                     is_string<T> || is_slice<T> || is_map<T>;

/// Whether T is a standard type that holds other values inside itself.
template <class T>
inline constexpr bool is_wrapper = is_optional<T> || is_variant<T> || is_tuple<T>;

template <class T>
inline constexpr bool is_aggregate_class = std::is_class_v<T> && std::is_aggregate_v<T>;

/// False if T is known to have no member that is a reference.
template <class T>
inline constexpr bool may_have_reference =
    !std::is_standard_layout_v<T> && !std::is_move_assignable_v<T>;

template <class T> constexpr bool is_anonymous_union() {
    constexpr std::string_view name = name_of<T>();
    for (std::string_view word :
         {"<unnamed union", "<anonymous union", "(anonymous union", "::<unnamed>"})
        if (std::is_union_v<T> && name.find(word) != name.npos)
            return true;
    return false;
}

/// Whether T is the type of an anonymous struct. With GCC and nvcc this is also true of the type of
/// `member` in `struct { ... } member;`.
template <class T> constexpr bool is_anonymous_struct() {
    constexpr std::string_view name = name_of<T>(), last = name.substr(name.rfind("::") + 1);
    return std::is_class_v<T> &&
           (starts_with(last, ":<unnamed") || starts_with(last, ":(anonymous struct"));
}

/// The element type of a built-in array or a `std::array`. For any other type it is void.
template <class T> struct FixedArray {
    using Element = void;
};
template <class E, std::size_t N> struct FixedArray<E[N]> {
    using Element = Unqualified<E>;
    static constexpr std::size_t length = N;
};
template <class E, std::size_t N> struct FixedArray<std::array<E, N>> : FixedArray<E[1]> {
    static constexpr std::size_t length = N;
};

template <class T>
inline constexpr bool is_fixed_array = !std::is_void_v<typename FixedArray<T>::Element>;

template <class T> constexpr bool is_plain();

/// Whether a T is taken to hold pointers at offsets that reflection cannot find. The whole T is
/// then one pointer field, and a `describe` accounts for it by naming any part of it.
template <class T> constexpr bool is_opaque() {
    if constexpr (!std::is_class_v<T> || std::is_aggregate_v<T> || is_pair<T>)
        return false;
    else
        return !is_plain<T>() && (is_described<T> || std::is_polymorphic_v<T> ||
                                  !std::is_trivially_destructible_v<T>);
}

/// Whether a member of the type M goes as bytes if no description mentions it. If M is a union or a
/// class with constructors, its values are scanned for pointers.
template <class M> constexpr bool needs_no_call() {
    if constexpr (is_plain<M>())
        return true;
    else if constexpr (is_described<M> || is_container<M> || is_wrapper<M> ||
                       !(is_record<M> || is_fixed_array<M>))
        return false;
    else if constexpr (is_fixed_array<M>)
        return needs_no_call<typename FixedArray<M>::Element>();
    else if constexpr (is_pair<M>)
        return needs_no_call<Unqualified<typename M::first_type>>() &&
               needs_no_call<Unqualified<typename M::second_type>>();
    else
        return !is_aggregate_class<M> && !is_opaque<M>();
}

template <class M> struct NeedsNoCall : std::bool_constant<needs_no_call<Unqualified<M>>()> {};
using PlainProbe = reflect::SelectiveProbe<NeedsNoCall>;

/// Whether a T is copied as bytes, with nothing to describe.
template <class T> constexpr bool is_plain() {
    if constexpr (is_described<T>)
        return false;
    else if constexpr (is_fixed_array<T>)
        return is_plain<typename FixedArray<T>::Element>();
    else if constexpr (is_pair<T>)
        return is_plain<Unqualified<typename T::first_type>>() &&
               is_plain<Unqualified<typename T::second_type>>();
    else if constexpr (!is_record<T>)
        return !is_pointer<T>;
    else if constexpr (is_marked_plain<T> || is_known_plain(name_of<T>()))
        return !std::is_polymorphic_v<T>;
    else if constexpr (is_aggregate_class<T> && std::is_trivially_destructible_v<T> &&
                       !may_have_reference<T>)
        return std::is_empty_v<T> || reflect::all_members_take<T, PlainProbe>();
    else
        return std::is_same_v<T, std::monostate>;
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
