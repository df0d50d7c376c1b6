// Turns a type and a describer into the table of functions that the library calls.
//
// A describer is called as `describer(f, value, index)`. One that is not empty points to a
// `payload` on the stack of the `describe` that made it, and `Kept` is its copy for later.
#pragma once

#include "call.hpp"
#include "counts.hpp"
#include "reflect.hpp"

namespace nestra::detail {

/// Ends a `describe` after the library has refused one of its calls.
struct Stop {};

/// Runs the user's code on behalf of the library.
template <class Body> bool guarded(const abi::Call* call, const Body& body) noexcept {
    try {
        body();
        return true;
    } catch (const Stop&) {
    } catch (...) {
        Call::keep_exception(call);
    }
    return false;
}

template <class T> constexpr void check_copyable() {
    static_assert(!std::is_polymorphic_v<T>,
                  "nestra: a type with virtual functions cannot be copied, since its table of them "
                  "is on the host. Use a tag and a union, or build the objects in a kernel");
}

/// Says why T cannot be copied. The compiler's notes name T.
template <class T> constexpr void refuse() {
    constexpr bool standard = starts_with(name_of<T>(), "std::");
    check_copyable<T>();
    static_assert(!is_pointer<T>, "nestra: a pointer needs a count or a meaning. Use "
                                  "f.array, or f.each with f.object, f.string or f.alias");
    static_assert(is_pointer<T> || !standard,
                  "nestra: of the standard library, only vector, unique_ptr, array and pair can be "
                  "copied. Use std::vector<char> or a char* for a string, and a sorted vector for "
                  "a map or a set; or leave the member on the host with f.skip");
    static_assert(is_pointer<T> || standard || std::is_polymorphic_v<T>,
                  "nestra: this type needs void describe(nestra::Fields&, T&) for exactly T, in "
                  "its own namespace or the global one. If it holds no pointer: NESTRA_PLAIN(T)");
}

/// The type's own description.
struct ByType {
    template <class T> void operator()(Fields& f, T& value, std::size_t) const;
};

/// For what an alias points to, which may have any type.
struct Unfollowed {};

/// The user's function.
template <class Fn> struct Custom {
    const Fn* payload;

    template <class T> void operator()(Fields& f, T& value, std::size_t) const {
        (*payload)(f, value);
    }
};

/// The pointers in an array of pointers, which lies behind L outer indices.
template <class Counts, std::size_t L> struct Levels {
    const Counts* payload;
    std::array<std::size_t, L> outer;

    static constexpr bool uniform =
        std::is_same_v<std::tuple_element_t<L + 1, Counts>, std::int64_t>;

    template <class P> void operator()(Fields& f, P& p, std::size_t index) const;

    std::array<std::size_t, L + 1> with(std::size_t index) const {
        std::array<std::size_t, L + 1> all{};
        std::copy(outer.begin(), outer.end(), all.begin());
        all[L] = index;
        return all;
    }

    std::int64_t count(std::size_t index) const {
        return evaluate(std::get<L + 1>(*payload), with(index));
    }
};

template <class Describer> struct Kept : Describer {
    explicit Kept(const Describer& other) : Describer(other), copy(*other.payload) {
        this->payload = &copy;
    }

    std::remove_reference_t<decltype(*Describer::payload)> copy;
};

template <class T, class Describer> struct Walks {
    static bool walk(const void* state, void* value, std::size_t index, abi::Visitor*) noexcept;

    static bool counts(const void* state, std::size_t first, std::size_t n, std::int64_t* out,
                       const abi::Call* call) noexcept {
        return guarded(call, [&] {
            const Describer levels = *static_cast<const Describer*>(state);
            for (std::size_t i = 0; i < n; ++i)
                out[i] = levels.count(first + i);
        });
    }

    static void* keep(const void* state, const abi::Call* call) noexcept {
        Describer* kept = nullptr;
        guarded(call, [&] { kept = new Kept<Describer>(*static_cast<const Describer*>(state)); });
        return kept;
    }

    static void release(void* state) noexcept {
        delete static_cast<Kept<Describer>*>(static_cast<Describer*>(state));
    }
};

template <class T> constexpr abi::Type make_type() {
    constexpr std::string_view name = name_of<T>();
    constexpr bool record = (is_record<T> || is_fixed<T>) && !is_vector<T> && !is_box<T>;
    abi::Type made{name.data(), name.size(), sizeof(T), alignof(T), nullptr, record};
    if constexpr (is_record<T> || is_fixed<T> || is_pointer<T>)
        made.pointers = reflect::slots<T>;
    return made;
}

/// Its address stands for T.
template <class T> inline constexpr abi::Type type = make_type<T>();

constexpr abi::Shape make_leaf(const abi::Type* of) {
    abi::Shape made{};
    made.ty = of;
    return made;
}

template <class T> inline constexpr abi::Shape leaf_shape = make_leaf(&type<T>);

template <class Describer> inline constexpr bool is_levels = false;
template <class Counts, std::size_t L> inline constexpr bool is_levels<Levels<Counts, L>> = true;

/// Whether a describer never reads its value, and so can describe one that has no host.
template <class Describer> inline constexpr bool has_only_counts = is_levels<Describer>;

template <class T, class Describer> constexpr abi::Shape make_shape() {
    using Functions = Walks<T, Describer>;
    constexpr bool by_type = std::is_same_v<Describer, ByType>;
    abi::Shape made = leaf_shape<T>;
    if constexpr (!std::is_same_v<Describer, Unfollowed>) {
        check_copyable<T>();
        if constexpr (!by_type || !is_plain<T>()) {
            made.form =
                has_only_counts<Describer> ? abi::Form::counted_pointer : abi::Form::described;
            made.describe = Functions::walk;
        }
    }
    if constexpr (!std::is_empty_v<Describer>) {
        using Payload = std::decay_t<decltype(*Describer::payload)>;
        made.state_kind =
            only_numbers<Payload> ? abi::StateKind::integers : abi::StateKind::closure;
        made.clone_state = Functions::keep;
        made.drop_state = Functions::release;
    }
    if constexpr (is_levels<Describer> || (by_type && is_vector<T> && !is_described<T>)) {
        if constexpr (is_plain<Target<T>>()) {
            made.form = by_type ? abi::Form::pod_vector : abi::Form::pod_row;
            made.row_element = &leaf_shape<Target<T>>;
            made.is_const = Pointer<T>::constant;
            if constexpr (!by_type) {
                made.row_counts = Functions::counts;
                made.uniform_count = Describer::uniform;
            }
        }
    }
    return made;
}

template <class T, class Describer> inline constexpr abi::Shape shape = make_shape<T, Describer>();

} // namespace nestra::detail
