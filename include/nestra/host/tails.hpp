// Finds the C structs that end in an array of one element, which often stands for a longer one.
#pragma once
// Partial initialisers draw warnings that would be noise in the user's build.
#pragma GCC system_header

#include <string_view>
#include <tuple>

#include "members.hpp"

namespace nestra::detail::reflect {

/// Whether member K of T takes `{{}}`, and whether it takes `{{}, {}}`.
template <class T, std::size_t K, class = void> inline constexpr bool is_nested = false;
template <class T, std::size_t K>
inline constexpr bool
    is_nested<T, K, decltype(Initializers<K, T, void, 0>::template make_nested<T>())> = true;

template <class T, std::size_t K, class = void> inline constexpr bool has_two_nested = false;
template <class T, std::size_t K>
inline constexpr bool
    has_two_nested<T, K, decltype(Initializers<K, T, void, 1>::template make_nested_two<T>())> =
        true;

/// Converts only to an M.
template <class M> struct ProbeFor {
    template <class Same, std::enable_if_t<std::is_same_v<std::remove_cv_t<Same>, M>, int> = 0>
    operator Same() &&;
};

/// Whether member K of T takes an M within one pair of braces, and within two.
template <class T, std::size_t K, class M, class = void>
inline constexpr bool takes_in_braces = false;
template <class T, std::size_t K, class M>
inline constexpr bool takes_in_braces<
    T, K, M, decltype(Initializers<K, T, M, 0>::template make_in_braces<T, ProbeFor<M>>())> = true;

template <class T, std::size_t K, class M, class = void>
inline constexpr bool takes_in_two_braces = false;
template <class T, std::size_t K, class M>
inline constexpr bool takes_in_two_braces<
    T, K, M, decltype(Initializers<K, T, M, 1>::template make_in_two_braces<T, ProbeFor<M>>())> =
    true;

/// The same for a member that is known to be an M. It is a parameter here, since GCC crashes if an
/// anonymous struct is made a member of another struct.
template <class M> void take(M);

template <class M, class = void> inline constexpr bool is_made_in_braces = false;
template <class M>
inline constexpr bool is_made_in_braces<M, decltype(reflect::take<M>({ProbeFor<M>{}}))> = true;

template <class M, class = void> inline constexpr bool is_made_in_two_braces = false;
template <class M>
inline constexpr bool is_made_in_two_braces<M, decltype(reflect::take<M>({{ProbeFor<M>{}}}))> =
    true;

template <class M> struct LacksConstructors : std::bool_constant<!has_constructors<M>> {};

/// Whether the first member of M has constructors. One may take any type, and would then get a
/// `ProbeFor`.
template <class M> constexpr bool starts_with_constructors() {
    if constexpr (is_aggregate_class<M>)
        return has_more_members<M, AnyProbe, 0, 0> &&
               !accepts_probes<M, SelectiveProbe<LacksConstructors>, 0, 1>;
    else
        return false;
}

template <class T, std::size_t K> constexpr bool is_array_of_one();

/// Whether member K of T, which is an M or an array of those, is one of two things. It may be an
/// array, which takes braces that an M does not. Or it may be a union whose first member is an
/// array of one element. No initialiser reaches the other members of a union.
template <class T, std::size_t K, class M> constexpr bool is_array_or_leads_with_one() {
    if constexpr (!std::is_class_v<M> && !std::is_union_v<M>)
        return true;
    else if constexpr (starts_with_constructors<M>())
        return false;
    else if constexpr ((takes_in_braces<T, K, M> && !is_made_in_braces<M>) ||
                       (takes_in_two_braces<T, K, M> && !is_made_in_two_braces<M>))
        return true;
    else if constexpr (std::is_union_v<M> && (std::is_aggregate_v<M> || is_anonymous_union<M>()))
        return is_array_of_one<M, 0>();
    else
        return false;
}

/// Converts only to a class that is no element of an array and no such union. A struct with one
/// member takes the same braces as an array of one element, and this probe tells the two apart.
template <class T, std::size_t K> struct LookalikeProbe {
    template <class M, std::enable_if_t<!is_array_or_leads_with_one<T, K, M>(), int> = 0>
    operator M() &&;
};

/// Whether member K of T is an array of one element, or a union that starts with one.
template <class T, std::size_t K> constexpr bool is_array_of_one() {
    if constexpr (!is_nested<T, K> || has_two_nested<T, K> || !accepts_probes<T, AnyProbe, K, 1>)
        return false;
    else
        return !accepts_probes<T, LookalikeProbe<T, K>, K, 1>;
}

/// Whether the `name` of a type has the template argument 1. An array of one element in such a type
/// is most likely one whose length is that argument, as in `Tensor<1>`.
constexpr bool has_argument_1(std::string_view name) {
    constexpr std::string_view before = "<, )", after = ">,uUlL";
    for (std::size_t at = 1; at + 1 < name.size(); ++at)
        if (name[at] == '1' && before.find(name[at - 1]) != name.npos &&
            after.find(name[at + 1]) != name.npos)
            return true;
    return false;
}

/// A compiler that takes `{{}}` for a number cannot tell an array of one from that number.
struct TwoNumbers {
    int first, second;
};

template <class T> constexpr bool ends_in_array_of_one();

/// Whether M is an anonymous struct that ends in an array of one element. GCC lets no probe make
/// one, so the findings for its type would never be asked for.
template <class M, bool = is_anonymous_struct<M>()> struct AnonymousTail : std::false_type {};
template <class M> struct AnonymousTail<M, true> : std::bool_constant<ends_in_array_of_one<M>()> {};
template <class M> using IsAnonymousTail = AnonymousTail<M>;

template <class M>
struct StartsWithConstructors : std::bool_constant<starts_with_constructors<M>()> {};

template <class... M> constexpr bool is_last_of_one(Types<M...>) {
    return std::extent_v<std::tuple_element_t<sizeof...(M) - 1, std::tuple<M...>>> == 1;
}

/// Whether the last member of T, which is member K, is an array of one element that starts with
/// constructors. No probe can tell that from a single element, but a structured binding does.
template <class T, std::size_t K> constexpr bool is_bound_as_array_of_one() {
    if constexpr (!is_nested<T, K> || has_two_nested<T, K> ||
                  !accepts_probes<T, SelectiveProbe<StartsWithConstructors>, K, 1>)
        return false;
    else if constexpr (is_bindable<T>())
        return is_last_of_one(MemberTypes<T>{});
    else
        return false;
}

template <class T> constexpr bool ends_in_array_of_one() {
    if constexpr (constexpr std::size_t n = count_braces<T>(); n == 0 || n == max_skipped)
        return false;
    else
        return (n > 1 && (is_array_of_one<T, n - 1>() || is_bound_as_array_of_one<T, n - 1>())) ||
               accepts_probes<T, SelectiveProbe<IsAnonymousTail>, n - 1, 1>;
}

/// Whether M is an integer, or a struct that may have one.
template <class M>
struct MayHoldCount : std::bool_constant<std::is_integral_v<M> || is_aggregate_class<M>> {};

template <class T, std::size_t... K> constexpr bool may_have_count(std::index_sequence<K...>) {
    return (accepts_probes<T, SelectiveProbe<MayHoldCount>, K, 1> || ...);
}

/// Whether more elements may follow a T. A struct whose members own memory seldom has any, so it
/// must have a member that could count them, and end in something that owns nothing.
template <class T> constexpr bool may_have_tail() {
    if constexpr (std::is_trivially_copyable_v<T>)
        return true;
    else if constexpr (constexpr std::size_t n = count_braces<T>(); n < 2 || n == max_skipped)
        return false;
    else if constexpr (!accepts_probes<T, SelectiveProbe<std::is_trivially_copyable>, n - 1, 1>)
        return false;
    else
        return may_have_count<T>(std::make_index_sequence<n - 1>{});
}

/// Whether T is an aggregate with several members, of which the last is an array of one element.
template <class T> constexpr bool has_short_tail() {
    if constexpr (!std::is_class_v<T> || !std::is_aggregate_v<T> || is_nested<TwoNumbers, 1>)
        return false;
    else if constexpr (!may_have_tail<T>() || has_argument_1(name_of<T>()))
        return false;
    else
        return ends_in_array_of_one<T>();
}

} // namespace nestra::detail::reflect
