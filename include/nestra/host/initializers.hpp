// Asks which initialisers an aggregate accepts, which is the only way to learn of its members.
//
// A probe is an object that converts to the type of whichever member it initialises. An array takes
// one probe for each element.
#pragma once
// Partial initialisers draw warnings that would be noise in the user's build.
#pragma GCC system_header

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

namespace nestra::detail::reflect {

/// The most probes in one initialiser.
inline constexpr std::size_t max_probes = 256;

/// The most members that an initialiser can skip, to reach those that follow a long array.
inline constexpr std::size_t max_skipped = 64;

/// The base of a probe. If that could be copied, a `std::any` would store it in place of converting
/// it.
struct Uncopyable {
    Uncopyable() = default;
    Uncopyable(const Uncopyable&) = delete;
};

template <class Probe, std::size_t> using Repeated = Probe;

/// Initialisers that skip K members by giving them `{}`, and give probes to the members that
/// follow. `make` does just that. Each other is well formed only if its condition holds:
/// - `make_with_extra`: another member follows the last probe.
/// - `make_with_zero`: that member takes `{0}`.
/// - `make_nested`: the first member that is not skipped has an element or a member itself.
/// - `make_nested_two`: it has two.
/// - `make_in_braces` and `make_in_two_braces`: it takes a probe within so many pairs of braces.
///
/// Each question has a class of its own, which `Question` names. In nvcc, a substitution that has
/// failed can spoil later ones in the same function template.
template <std::size_t K> struct SkipMembers;

#define NESTRA_SKIP_MEMBERS_1(K, ...)                                                              \
    template <> struct SkipMembers<K> {                                                            \
        template <class... Question> struct For {                                                  \
            template <class T, class P, std::size_t... I>                                          \
            static auto make(void* at, std::index_sequence<I...>)                                  \
                -> decltype(void(T{__VA_ARGS__ Repeated<P, I>{}...})) {                            \
                ::new (at) T{__VA_ARGS__ Repeated<P, I>{}...};                                     \
            }                                                                                      \
            template <class T, class P, std::size_t... I>                                          \
            static auto make_with_extra(std::index_sequence<I...>)                                 \
                -> decltype(void(T{__VA_ARGS__ Repeated<P, I>{}..., {}}));                         \
            template <class T, class P, std::size_t... I>                                          \
            static auto make_with_zero(std::index_sequence<I...>)                                  \
                -> decltype(void(T{__VA_ARGS__ Repeated<P, I>{}..., {0}}));                        \
            template <class T> static auto make_nested() -> decltype(void(T{__VA_ARGS__{{}}}));    \
            template <class T>                                                                     \
            static auto make_nested_two() -> decltype(void(T{__VA_ARGS__{{}, {}}}));               \
            template <class T, class P>                                                            \
            static auto make_in_braces() -> decltype(void(T{__VA_ARGS__{P{}}}));                   \
            template <class T, class P>                                                            \
            static auto make_in_two_braces() -> decltype(void(T{__VA_ARGS__{{P{}}}}));             \
        };                                                                                         \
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

template <std::size_t K, class T, class P, std::size_t N>
using Initializers = typename SkipMembers<K>::template For<T, P, std::index_sequence<N>>;

/// Whether T takes N probes of the type P after K skipped members.
template <class T, class P, std::size_t K, std::size_t N, class = void>
inline constexpr bool accepts_probes = false;
template <class T, class P, std::size_t K, std::size_t N>
inline constexpr bool accepts_probes<T, P, K, N,
                                     decltype(Initializers<K, T, P, N>::template make<T, P>(
                                         nullptr, std::make_index_sequence<N>{}))> = true;

/// Whether another member follows those probes.
template <class T, class P, std::size_t K, std::size_t N, class = void>
inline constexpr bool has_more_members = false;
template <class T, class P, std::size_t K, std::size_t N>
inline constexpr bool
    has_more_members<T, P, K, N,
                     decltype(Initializers<K, T, P, N>::template make_with_extra<T, P>(
                         std::make_index_sequence<N>{}))> = true;

/// Whether that member takes `{0}`.
template <class T, class P, std::size_t K, std::size_t N, class = void>
inline constexpr bool next_takes_zero = false;
template <class T, class P, std::size_t K, std::size_t N>
inline constexpr bool
    next_takes_zero<T, P, K, N,
                    decltype(Initializers<K, T, P, N>::template make_with_zero<T, P>(
                        std::make_index_sequence<N>{}))> = true;

/// Finds by binary search the most probes, from Low to High, that T accepts after K members.
template <class T, class P, std::size_t K, std::size_t Low = 0, std::size_t High = max_probes>
constexpr std::size_t count_probes() {
    constexpr std::size_t middle = (Low + High + 1) / 2;
    if constexpr (Low == High)
        return Low;
    else if constexpr (accepts_probes<T, P, K, middle>)
        return count_probes<T, P, K, middle, High>();
    else
        return count_probes<T, P, K, Low, middle - 1>();
}

/// A probe for any member. It is only for asking, and cannot be converted.
struct AnyProbe {
    template <class M> operator M() &&;
};

/// Whether M is a class that is no aggregate. A constructor of such a class may take any type, and
/// then fails to compile for a probe. So a probe that is not meant for M has a deleted conversion
/// to it.
template <class M>
inline constexpr bool has_constructors = std::is_class_v<M> && !std::is_aggregate_v<M>;

/// A probe for the members that are `Wanted`, which stops at any other member. Without a
/// conversion, it would go on to that member's own members. Clang does that past a deleted
/// conversion, and nvcc past a private one, so each compiler gets the form that stops it.
template <template <class> class Wanted> struct StopsByDeleting : Uncopyable {
    template <class M, std::enable_if_t<Wanted<M>::value, int> = 0> operator M() &&;
    template <class M, std::enable_if_t<!Wanted<M>::value, int> = 0> operator M() && = delete;
};
template <template <class> class Wanted> struct StopsByHiding : Uncopyable {
    template <class M, std::enable_if_t<Wanted<M>::value, int> = 0> operator M() &&;

  private:
    template <class M, std::enable_if_t<!Wanted<M>::value, int> = 0> operator M() &&;
};

/// This struct accepts a probe for integers only if the compiler goes past the deleted conversion
/// to `Inner`.
struct NestedNumber {
    struct Inner {
        int number;
    } inner;
};

template <template <class> class Wanted>
struct SelectiveProbe
    : std::conditional_t<accepts_probes<NestedNumber, StopsByDeleting<std::is_integral>, 0, 1>,
                         StopsByHiding<Wanted>, StopsByDeleting<Wanted>> {};

/// Whether every member of T takes `{}`. Otherwise no member can be skipped, or left out.
template <class T, std::size_t K = 0> constexpr bool takes_braces() {
    if constexpr (!accepts_probes<T, AnyProbe, 0, 0>)
        return false;
    else if constexpr (K + 1 < max_skipped && has_more_members<T, AnyProbe, K, 0>)
        return takes_braces<T, K + 1>();
    else
        return has_more_members<T, AnyProbe, K, 0> || !accepts_probes<T, AnyProbe, K, 1>;
}

/// The number of members and bases of an aggregate whose members all take `{}`, from K on.
template <class T, std::size_t K = 0> constexpr std::size_t count_braces() {
    if constexpr (!has_more_members<T, AnyProbe, K, 0>)
        return K;
    else if constexpr (K + 1 == max_skipped)
        return max_skipped;
    else
        return count_braces<T, K + 1>();
}

/// The most probes, up to N, that initialise all of T.
template <class T, std::size_t N = max_skipped> constexpr std::size_t count_all_probes() {
    if constexpr (N == 0 || accepts_probes<T, AnyProbe, 0, N>)
        return N;
    else
        return count_all_probes<T, N - 1>();
}

/// Whether each member of the aggregate T, from member K on, takes a probe of the type P.
template <class T, class P, std::size_t K = 0> constexpr bool all_members_take() {
    if constexpr (K == 0 && !takes_braces<T>()) {
        constexpr std::size_t n = count_all_probes<T>();
        return 0 < n && n < max_skipped && accepts_probes<T, P, 0, n>;
    } else if constexpr (constexpr std::size_t n = count_probes<T, P, K>();
                         !has_more_members<T, P, K, n>) {
        return true;
    } else if constexpr (n == max_probes && K + 1 < max_skipped) {
        return all_members_take<T, P, K + 1>();
    } else {
        return false;
    }
}

} // namespace nestra::detail::reflect
