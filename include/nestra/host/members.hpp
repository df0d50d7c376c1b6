// Reaches the members of an aggregate through a structured binding.
#pragma once
// A binding of a packed member, or of a bit-field, draws warnings.
#pragma GCC system_header

#include "traits.hpp"

namespace nestra::detail::reflect {

/// `visit(value, fn)` calls `fn` with the N members of `value`.
template <std::size_t N> struct Members;

#define NESTRA_MEMBERS_1(N, ...)                                                                   \
    template <> struct Members<N> {                                                                \
        template <class T, class Fn> static auto visit(T& value, const Fn& fn) {                   \
            auto& [__VA_ARGS__] = value;                                                           \
            return fn(__VA_ARGS__);                                                                \
        }                                                                                          \
    };
#define NESTRA_NAMES_2(m) m##0, m##1
#define NESTRA_NAMES_4(m) NESTRA_NAMES_2(m##0), NESTRA_NAMES_2(m##1)
#define NESTRA_NAMES_8(m) NESTRA_NAMES_4(m##0), NESTRA_NAMES_4(m##1)
#define NESTRA_NAMES_16(m) NESTRA_NAMES_8(m##0), NESTRA_NAMES_8(m##1)
#define NESTRA_MEMBERS_2(N, ...)                                                                   \
    NESTRA_MEMBERS_1(N, __VA_ARGS__) NESTRA_MEMBERS_1(N + 1, __VA_ARGS__, a)
#define NESTRA_MEMBERS_4(N, ...)                                                                   \
    NESTRA_MEMBERS_2(N, __VA_ARGS__) NESTRA_MEMBERS_2(N + 2, __VA_ARGS__, NESTRA_NAMES_2(b))
#define NESTRA_MEMBERS_8(N, ...)                                                                   \
    NESTRA_MEMBERS_4(N, __VA_ARGS__) NESTRA_MEMBERS_4(N + 4, __VA_ARGS__, NESTRA_NAMES_4(c))
#define NESTRA_MEMBERS_16(N, ...)                                                                  \
    NESTRA_MEMBERS_8(N, __VA_ARGS__) NESTRA_MEMBERS_8(N + 8, __VA_ARGS__, NESTRA_NAMES_8(d))
NESTRA_MEMBERS_16(1, m)
NESTRA_MEMBERS_16(17, m, NESTRA_NAMES_16(e))
NESTRA_MEMBERS_16(33, m, NESTRA_NAMES_16(e), NESTRA_NAMES_16(f))
NESTRA_MEMBERS_16(49, m, NESTRA_NAMES_16(e), NESTRA_NAMES_16(f), NESTRA_NAMES_16(g))
#undef NESTRA_MEMBERS_1
#undef NESTRA_MEMBERS_2
#undef NESTRA_MEMBERS_4
#undef NESTRA_MEMBERS_8
#undef NESTRA_MEMBERS_16
#undef NESTRA_NAMES_2
#undef NESTRA_NAMES_4
#undef NESTRA_NAMES_8
#undef NESTRA_NAMES_16

template <class T> constexpr std::size_t count_members() {
    if constexpr (takes_braces<T>())
        return count_braces<T>();
    else
        return count_all_probes<T>();
}

/// Converts only to a base of T, or to an anonymous union or struct. A structured binding can have
/// none of those.
template <class T> struct UnbindableProbe : Uncopyable {
    template <class M>
    static constexpr bool is_wanted = (std::is_base_of_v<M, T> && !std::is_same_v<M, T>) ||
                                      is_anonymous_union<M>() || is_anonymous_struct<M>();
    template <class M, std::enable_if_t<is_wanted<M>, int> = 0> operator M() &&;
    template <class M, std::enable_if_t<!is_wanted<M> && has_constructors<M>, int> = 0>
    operator M() && = delete;
};

template <class T, std::size_t... K> constexpr bool has_unbindable(std::index_sequence<K...>) {
    return (accepts_probes<T, UnbindableProbe<T>, K, 1> || ...);
}

/// Whether `Members` can visit a T.
template <class T> constexpr bool is_bindable() {
    if constexpr (!is_aggregate_class<T>)
        return false;
    else if constexpr (constexpr std::size_t n = count_members<T>(); n == 0 || n >= max_skipped)
        return false;
    else
        return !has_unbindable<T>(std::make_index_sequence<n>{});
}

/// Calls `fn` with const references to all members of `value`. A bit-field is a copy.
template <class T, class Fn> auto visit_members(T& value, const Fn& fn) {
    return Members<count_members<T>()>::visit(value, fn);
}

struct ListTypes {
    template <class... M> Types<Unqualified<M>...> operator()(const M&...) const { return {}; }
};

/// The `Types` of the members of T.
template <class T> using MemberTypes = decltype(visit_members(std::declval<T&>(), ListTypes{}));

} // namespace nestra::detail::reflect
