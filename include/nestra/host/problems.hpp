// Finds the type that keeps a value from being copied, and says why at compile time.
#pragma once

#include "members.hpp"

namespace nestra {

template <class T> class OnDevice;

namespace detail {

template <class M> struct IsPointer : std::bool_constant<is_pointer<M>> {};
using PointerProbe = reflect::SelectiveProbe<IsPointer>;

template <class T, std::size_t... K> constexpr bool has_raw_pointer(std::index_sequence<K...>) {
    return (reflect::accepts_probes<T, PointerProbe, K, 1> || ...);
}

/// Whether probes can find the members of an aggregate that cannot be bound, and none is a raw
/// pointer.
template <class T> constexpr bool can_be_probed() {
    if constexpr (!is_aggregate_class<T> || may_have_reference<T>)
        return false;
    else if constexpr (!reflect::takes_braces<T>())
        return false;
    else
        return !has_raw_pointer<T>(std::make_index_sequence<reflect::count_braces<T>()>{});
}

template <class T, class Seen> constexpr auto problem_in();

/// The first problem in some parts of `Whole`. A raw pointer among them is a problem of the whole.
template <class Whole, class Seen> constexpr auto problem_among(Types<>) { return Tag<void>{}; }
template <class Whole, class Seen, class First, class... Rest>
constexpr auto problem_among(Types<First, Rest...>) {
    using Part = Unqualified<std::remove_all_extents_t<First>>;
    if constexpr (needs_no_call<Part>())
        return problem_among<Whole, Seen>(Types<Rest...>{});
    else if constexpr (is_pointer<Part> && is_aggregate_class<Whole>)
        return Tag<Whole>{};
    else if constexpr (std::is_void_v<typename decltype(problem_in<Part, Seen>())::Type>)
        return problem_among<Whole, Seen>(Types<Rest...>{});
    else
        return problem_in<Part, Seen>();
}

template <template <class...> class Template, class... A>
Types<A...> arguments_of(const Template<A...>&);

template <class T, class... Seen> constexpr bool is_among(Types<Seen...>) {
    return (std::is_same_v<T, Seen> || ...);
}
template <class T, class... Seen> Types<T, Seen...> with(Types<Seen...>);

/// The `Tag` of a type in T that cannot be copied, or of void. `Seen` lists the aggregates on the
/// way. What a `describe` reports is checked when that is compiled.
template <class T, class Seen> constexpr auto problem_in() {
    if constexpr (is_described<T> || is_marked_plain<T> || is_plain<T>() || is_string<T> ||
                  is_among<T>(Seen{})) {
        return Tag<void>{};
    } else if constexpr (is_fixed_array<T>) {
        return problem_in<typename FixedArray<T>::Element, Seen>();
    } else if constexpr (is_vector<T> || is_slice<T> || is_map<T>) {
        if constexpr (is_vector<T> && std::is_same_v<typename T::value_type, bool>)
            return Tag<T>{};
        else
            return problem_in<Unqualified<typename T::value_type>, Seen>();
    } else if constexpr (is_unique_ptr<T> || is_shared_ptr<T>) {
        using Element = Unqualified<typename T::element_type>;
        if constexpr (std::is_polymorphic_v<Element>)
            return Tag<void>{};
        else
            return problem_in<Element, Seen>();
    } else if constexpr (is_pair<T> || is_wrapper<T>) {
        return problem_among<T, Seen>(decltype(arguments_of(std::declval<T&>())){});
    } else if constexpr (reflect::is_bindable<T>()) {
        return problem_among<T, decltype(with<T>(Seen{}))>(reflect::MemberTypes<T>{});
    } else {
        return Tag<std::conditional_t<can_be_probed<T>(), void, T>>{};
    }
}

template <class T> using ProblemIn = typename decltype(problem_in<T, Types<>>())::Type;

/// Stands for a pointer that has not been given a count for each star.
struct WrongCounts {};

/// Instantiating this class fails with a message that gives the cure. The compiler's first line
/// names the type that cannot be copied.
template <class Problem, class Root = Problem> struct Reject {
    static constexpr bool is_counts = std::is_same_v<Problem, WrongCounts>;
    static constexpr bool is_standard =
        starts_with(name_of<Problem>(), "std::") && !is_pointer<Problem>;
    static constexpr bool has_counts = !is_counts, has_meaning = !is_pointer<Problem>;
    static constexpr bool has_bytes = !is_vector<Problem>,
                          is_owning = !is_made_from<Problem, std::weak_ptr>,
                          is_supported = !is_standard || !has_bytes || !is_owning;
    static constexpr bool is_not_const = !lookup::has_describe<const Problem>;
    static constexpr bool has_description =
        is_counts || is_standard || is_pointer<Problem> || !is_not_const;

    static_assert(has_counts, "nestra: give upload one count for each star of this pointer");
    static_assert(
        has_meaning,
        "nestra: a pointer needs a count or a meaning. Use f.array, or f.each "
        "with f.object, f.string or f.alias. For a vector of pointers to objects: "
        "upload(v, [](auto& f, auto& v) { f.each(v, [](auto& f, auto& p) { f.object(p); }); })");
    static_assert(is_owning, "nestra: a std::weak_ptr cannot be copied. Make it a raw pointer and "
                             "describe it with f.object, or leave it on the host with f.skip");
    static_assert(has_bytes,
                  "nestra: use std::vector<unsigned char>; std::vector<bool> packs its bits");
    static_assert(is_supported,
                  "nestra: use a std::vector, a string, a map or a set in place of this "
                  "standard type, or leave the member on the host with f.skip");
    static_assert(is_not_const,
                  "nestra: remove the const from describe(nestra::Fields&, const T&)");
    static_assert(has_description,
                  "nestra: write void describe(nestra::Fields&, T&) for exactly T, in its own "
                  "namespace or the global one. If it holds no pointer: NESTRA_PLAIN(T)");

    using Handle = OnDevice<Root>;
};

} // namespace detail
} // namespace nestra
