// Turns a type and a describer into an `abi::Shape`, the table of callbacks that the library calls.
//
// A describer is a function object that says how to describe a value. It is called as `describer(f,
// value, index)`, where `index` is the value's position in its array. A describer that is not empty
// has a pointer `captured` to data on the stack of the `describe` that made it. When the library
// needs the describer after that `describe` has returned, it makes an `OwningDescriber`.
#pragma once

#include "counts.hpp"
#include "members.hpp"
#include "reflection.hpp"
#include "reporter.hpp"

namespace nestra::detail {

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#ifdef __clang__
#pragma clang diagnostic error "-Wgnu-variable-sized-type-not-at-end"
#endif
/// A compiler lets nothing follow a flexible array member, and its error then shows this name.
template <class T> struct nestra_cannot_copy_a_flexible_array_member_so_make_it_a_pointer {
    T value;
    char after;
};
#pragma GCC diagnostic pop

template <class T> constexpr void check_copyable() {
    if constexpr (std::is_class_v<T> && !std::is_polymorphic_v<T>)
        static_assert(sizeof(nestra_cannot_copy_a_flexible_array_member_so_make_it_a_pointer<T>));
}

/// Describes a value by its type.
struct ByType {
    template <class T> void operator()(Fields& f, T& value, std::size_t) const;
    /// Describes a part of a standard type, unless it goes as bytes.
    template <class M> static void member(Reporter to, M& member);
};

/// The describer for the target of an alias. That target is never described, so it may have any
/// type.
struct Unfollowed {};

/// Describes a value by a function that the user passed, as to `f.each`.
template <class Fn> struct ByFunction {
    const Fn* captured;

    template <class T>
    void operator()(Fields& f, T& value, [[maybe_unused]] std::size_t index) const {
        if constexpr (std::is_invocable_v<const Fn&, Fields&, T&>)
            (*captured)(f, value);
        else
            (*captured)(f, value, index);
    }
};

/// Whether `f.each` can describe an `Element` by `Fn`. If not, the program does not compile.
template <class Fn, class Element> constexpr bool check_describes() {
    constexpr bool describes =
        std::disjunction_v<std::is_invocable<const Fn&, Fields&, Element&>,
                           std::is_invocable<const Fn&, Fields&, Element&, std::size_t>>;
    static_assert(describes,
                  "nestra: f.each takes a function of (nestra::Fields&, Element&), or of "
                  "those and the element's index");
    return describes;
}

/// Whether an `Fn` can refer to a variable. One that is less aligned than a pointer holds none.
template <class Fn>
inline constexpr bool can_refer = std::is_class_v<Fn> && alignof(Fn) >= alignof(void*);

/// The `borrows` of `abi::Shape`.
template <class Describer> inline constexpr bool borrows = false;
template <class Fn> inline constexpr bool borrows<ByFunction<Fn>> = can_refer<Fn>;

/// Describes the pointers in an array of pointers, for an `f.array` with several counts. The L
/// `outer` indices lead to that array.
template <class Counts, std::size_t L> struct InnerLevel {
    const Counts* captured;
    std::array<std::size_t, L> outer;

    /// Whether all these pointers have the same count.
    static constexpr bool uniform =
        std::is_same_v<std::tuple_element_t<L + 1, Counts>, std::int64_t>;

    template <class P> void operator()(Fields& f, P& p, std::size_t index) const;

    std::array<std::size_t, L + 1> indices_with(std::size_t index) const {
        std::array<std::size_t, L + 1> all{};
        std::copy(outer.begin(), outer.end(), all.begin());
        all[L] = index;
        return all;
    }

    std::int64_t count(std::size_t index) const {
        return evaluate(std::get<L + 1>(*captured), indices_with(index));
    }
};

template <class... Counts, std::size_t L>
inline constexpr bool borrows<InnerLevel<std::tuple<Counts...>, L>> = (can_refer<Counts> || ...);

/// A copy of a describer that owns what the original points to.
template <class Describer> struct OwningDescriber : Describer {
    explicit OwningDescriber(const Describer& other) : Describer(other), copy(*other.captured) {
        this->captured = &copy;
    }

    std::remove_reference_t<decltype(*Describer::captured)> copy;
};

/// The callbacks of `abi::Shape`, which documents them. Their `state` is a `Describer`.
template <class T, class Describer> struct ShapeCallbacks {
    static bool describe(const void* state, void* value, std::size_t index, abi::Visitor*) noexcept;

    [[gnu::flatten]] static std::size_t describe_batch(const void* state, void* values,
                                                       std::size_t first, std::size_t n,
                                                       abi::RowBatch*) noexcept;

    static std::size_t describe_rows(const void* state, void* values, std::size_t first,
                                     std::size_t n, abi::RowBatch* batch) noexcept {
        std::size_t done = 0;
        const auto run = [&](auto&&) { done = describe_batch(state, values, first, n, batch); };
        if (!batch->is_copy)
            run(0);
        else if (!FaultGuard::run(run))
            batch->has_deviated = true;
        return done;
    }

    static bool row_counts(const void* state, std::size_t first, std::size_t n, std::int64_t* out,
                           const abi::Call* call) noexcept {
        const auto run = [=](auto&&) {
            const Describer level = *static_cast<const Describer*>(state);
            for (std::size_t i = 0; i < n; ++i)
                out[i] = level.count(first + i);
        };
        return run_callback(call, [&] {
            const auto* own = static_cast<const Call*>(call);
            if (Describer::uniform || (own && !own->guards_counts))
                run(0);
            else if (!FaultGuard::run(run))
                throw_fault(name_of<T>(), own && own->is_upload);
        });
    }

    static void* clone_state(const void* state, const abi::Call* call) noexcept {
        Describer* copy = nullptr;
        run_callback(call, [&] {
            copy = new OwningDescriber<Describer>(*static_cast<const Describer*>(state));
        });
        return copy;
    }

    static void drop_state(void* state) noexcept {
        delete static_cast<OwningDescriber<Describer>*>(static_cast<Describer*>(state));
    }
};

/// The `is_floating_point` of `abi::Type`.
template <class T> constexpr bool is_floating_point() {
    if constexpr (is_fixed_array<T>) {
        return is_floating_point<typename FixedArray<T>::Element>();
    } else {
        constexpr std::string_view name = name_of<T>();
        for (std::string_view word : {"float", "double", "half"})
            if (is_known_plain(name) && name.find(word) != name.npos)
                return true;
        return std::is_floating_point_v<T>;
    }
}

template <class T> constexpr abi::Type make_type() {
    constexpr std::string_view name = name_of<T>();
    constexpr bool record = (is_record<T> || is_fixed_array<T>) && !is_container<T>;
    abi::Type made{};
    made.name = name.data();
    made.name_length = name.size();
    made.size = sizeof(T);
    made.align = alignof(T);
    made.has_destructor = !std::is_trivially_destructible_v<T>;
    made.is_record = record;
    made.is_pointer = is_pointer<T>;
    made.is_floating_point = is_floating_point<T>();
    if constexpr (reflect::may_hold_pointers<T>())
        made.reflect = reflect::reflection<T>;
    return made;
}

/// The one `abi::Type` of T. The library tells types apart by this address.
template <class T> inline constexpr abi::Type type = make_type<T>();

constexpr abi::Shape make_plain_shape(const abi::Type* of) {
    abi::Shape made{};
    made.ty = of;
    return made;
}

template <class T> inline constexpr abi::Shape plain_shape = make_plain_shape(&type<T>);

template <class Describer> inline constexpr bool is_inner_level = false;
template <class Counts, std::size_t L>
inline constexpr bool is_inner_level<InnerLevel<Counts, L>> = true;

/// Whether a describer never reads its value. Such a describer can describe an array that exists
/// only on the device.
template <class Describer> inline constexpr bool has_only_counts = is_inner_level<Describer>;

template <class T, class Describer> constexpr abi::Shape make_shape() {
    using Functions = ShapeCallbacks<T, Describer>;
    constexpr bool by_type = std::is_same_v<Describer, ByType>;
    abi::Shape made = plain_shape<T>;
    if constexpr (!std::is_same_v<Describer, Unfollowed>) {
        check_copyable<T>();
        if constexpr (!by_type || !is_plain<T>()) {
            made.form =
                has_only_counts<Describer> ? abi::Form::counted_pointer : abi::Form::described;
            made.describe = Functions::describe;
            made.has_only_tables = by_type && std::is_polymorphic_v<T> && !is_described<T>;
            if constexpr (type<T>.is_record && !std::is_polymorphic_v<T> && !is_wrapper<T>)
                made.describe_rows = Functions::describe_rows;
        }
    }
    if constexpr (!std::is_empty_v<Describer>) {
        using Captured = std::decay_t<decltype(*Describer::captured)>;
        made.state_kind =
            all_integers<Captured> ? abi::StateKind::integers : abi::StateKind::closure;
        made.borrows = borrows<Describer>;
        if constexpr (can_refer<Captured> && std::is_trivially_destructible_v<Captured>)
            made.closure_bytes = sizeof(Captured);
        made.clone_state = Functions::clone_state;
        made.drop_state = Functions::drop_state;
    }
    if constexpr (is_inner_level<Describer> || (by_type && is_vector<T> && !is_described<T>)) {
        if constexpr (is_plain<ElementOf<T>>()) {
            made.form = by_type ? abi::Form::plain_vector : abi::Form::plain_row;
            made.row_element = &plain_shape<ElementOf<T>>;
            made.is_const = PointerTraits<T>::is_const;
            if constexpr (!by_type) {
                made.row_counts = Functions::row_counts;
                made.uniform_count = Describer::uniform;
            }
        }
    }
    return made;
}

template <class T, class Describer> inline constexpr abi::Shape shape = make_shape<T, Describer>();

} // namespace nestra::detail
