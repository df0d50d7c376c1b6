// The calls that a `describe` makes.
#pragma once

#include "aggregates.hpp"
#include "buffers.hpp"
#include "classes.hpp"
#include "maps.hpp"
#include "problems.hpp"

namespace nestra {

template <std::size_t N> class ShiftedFields;

namespace detail {

template <class Counts, std::size_t L> struct ShiftedLevel;

/// Describes a field by a rule that reads the field's bytes. The library cannot record what such a
/// rule reports, so it keeps the rule itself, as this describer.
template <class Rule> struct ByRule {
    template <class M> void operator()(Fields& f, M& field, std::size_t) const;
};

template <class M, class Rule> constexpr abi::Shape make_rule_shape() {
    abi::Shape made = plain_shape<char>;
    made.form = abi::Form::described;
    made.describe = ShapeCallbacks<M, ByRule<Rule>>::describe;
    return made;
}

template <class M, class Rule> inline constexpr abi::Shape rule_shape = make_rule_shape<M, Rule>();

} // namespace detail

/// The object to which `void describe(nestra::Fields& f, T& value)` reports the pointers of
/// `value`.
///
/// Each argument called `p` or `m` must be a member of `value` itself. A `describe` must be pure,
/// because it runs many times and on several threads. It must not catch the exceptions that these
/// calls throw.
class Fields : NestraGlobalLookup {
  public:
    /// An array, with one count for each star of `p`. A count is an integer, or a callable that
    /// takes the outer indices. With a count of 0, `p` is not followed and is null on the device.
    template <class P, class... Counts> void array(P& p, const Counts&... counts) {
        report_array(Kind::array, p, counts...);
    }

    template <class E, class... Counts> void array(E*&&, const Counts&...) {
        static_assert(detail::always_false<E>,
                      "nestra: f.array takes a member that is a pointer. For a std::vector use "
                      "f.member(v), and for another class f.buffer(m, m.data(), m.size())");
    }

    /// Like `array`, but zeroed on the device, with no host memory behind it.
    template <class P, class... Counts> void scratch(P& p, const Counts&... counts) {
        report_array(Kind::scratch, p, counts...);
    }

    /// An array of `n` elements, each described by `fn(Fields&, Element&)`. `fn` may take the
    /// element's index as a third parameter.
    template <class P, class Count, class Fn> void each(P& p, const Count& n, Fn fn) {
        using Element = detail::ElementOf<P>;
        static_assert(detail::pointer_depth<P>() > 0,
                      "nestra: use f.each(pointer, n, fn), or f.each(v, fn)");
        if constexpr (detail::check_describes<Fn, Element>()) {
            const detail::ByFunction<Fn> custom{&fn};
            report_pointer<Element>(Kind::array, p, detail::evaluate(detail::as_count(n)), custom,
                                    detail::count_variable(n));
        }
    }

    /// A `std::vector`, each of whose elements `fn` describes in the same way.
    template <class E, class A, class Fn> void each(std::vector<E, A>& v, Fn fn) {
        if constexpr (detail::check_describes<Fn, E>())
            report_pointer<E>(Kind::vector, v, 0, detail::ByFunction<Fn>{&fn});
    }

    template <class M, class Fn, std::enable_if_t<detail::is_map<M>, int> = 0> void each(M&, Fn) {
        static_assert(
            detail::always_false<M>,
            "nestra: the entries of a map are described by their types. Use a std::shared_ptr, or "
            "put the pointer in a struct with a describe, and call f.member");
    }

    /// A pointer to one object, or null. The object is copied once however many pointers reach it.
    /// If it lies inside something else that is copied, it gets no copy of its own. If it has
    /// virtual functions, its class may be any that NESTRA_DERIVED lists.
    template <class P> void object(P& p) {
        static_assert(detail::is_pointer<P>,
                      "nestra: f.object takes a raw pointer. For a smart pointer, use f.member");
        static_assert(!std::is_void_v<detail::Pointee<P>>,
                      "nestra: f.object needs the object's type, which a void* does not have");
        report_object<detail::Pointee<P>, Kind::object>(p);
    }

    /// A string that ends in NUL, or null.
    template <class P> void string(P& p) {
        static_assert(detail::is_pointer<P> && sizeof(detail::ElementOf<P>) == 1,
                      "nestra: f.string takes a pointer to char. For a std::string, use f.member");
        report_pointer<detail::ElementOf<P>>(Kind::string, p, 0, detail::ByType{});
    }

    /// A pointer into, or one past the end of, something else that this upload copies. It may be
    /// null.
    template <class P> void alias(P& p) {
        static_assert(detail::is_pointer<P>, "nestra: f.alias takes a raw pointer");
        report_pointer<detail::ElementOf<P>>(Kind::alias, p, 0, detail::Unfollowed{});
    }

    /// For arrays whose pointers were shifted, so that their indices start at `first`:
    /// `f.from(1).array(a, n, m)`. It takes one bound for all stars, or one for each.
    template <class... Bounds> ShiftedFields<sizeof...(Bounds)> from(const Bounds&... first) {
        return {*this, {detail::evaluate(detail::as_count(first))...}};
    }

    /// An array of `size` plain elements with room for `capacity`. Kernels may change `size`, which
    /// must be a member, and `download_into` then takes the new one.
    template <class P, class Size, class Capacity>
    void growable(P& p, Size& size, const Capacity& capacity) {
        using Element = detail::ElementOf<P>;
        static_assert(detail::is_pointer<P> && detail::is_plain<Element>(),
                      "nestra: f.growable takes a pointer to elements that hold no pointers");
        reporter().leave_batch();
        detail::describe_growable(reporter(), address(p), detail::as_count(size),
                                  {&detail::plain_shape<Element>, nullptr,
                                   detail::as_count(capacity), std::is_const_v<detail::Pointee<P>>,
                                   0, detail::count_variable(capacity)});
    }

    /// A member whose class keeps `data`, a pointer to `n` elements, in a private member. If `data`
    /// is a class such as `thrust::device_ptr`, the elements are on the device already, and `m` is
    /// kept.
    template <class M, class Data, class Count>
    void buffer(M& m, [[maybe_unused]] const Data& data, [[maybe_unused]] const Count& n) {
        if constexpr (detail::is_pointer<Data>) {
            reporter().leave_batch();
            detail::describe_buffer(reporter(), address(m), sizeof m, data,
                                    {&detail::shape<detail::ElementOf<Data>, detail::ByType>,
                                     nullptr, detail::as_count(n),
                                     std::is_const_v<detail::Pointee<Data>>});
        } else {
            keep(m);
        }
    }

    /// A pointer to one of these `__host__ __device__` functions, or null.
    template <auto... functions, class P> void function(P& p) {
        constexpr bool are_listed =
            sizeof...(functions) > 0 &&
            (std::is_convertible_v<decltype(functions), detail::Unqualified<P>> && ...);
        static_assert(are_listed,
                      "nestra: list the functions that the pointer may have: f.function<a, b>(p)");
        if constexpr (are_listed)
            apply<detail::FunctionRule<functions...>>(p);
    }

    /// A pointer to what `handle` has uploaded, or null. It gets that upload's device address, and
    /// the upload lives as long as this one.
    template <class P, class T> void resident(P& p, const OnDevice<T>& handle) {
        static_assert(std::is_convertible_v<typename OnDevice<T>::pointer, detail::Unqualified<P>>,
                      "nestra: f.resident takes a pointer of the type of the handle's get()");
        reporter().leave_batch();
        if (!p || !reporter().is_on_host() || !scope_.call()->is_upload)
            report(Kind::skip, p, detail::outside_value);
        else
            detail::describe_resident(reporter(), address(p), handle.upload_, handle.kept_.host,
                                      [&] { return handle.kernel_pointer(); });
    }

    /// A pointer that is a device pointer already.
    template <class P> void keep(P& p) { report(Kind::keep, p, detail::outside_value); }

    /// A member that is zero on the device, and keeps its value on the host.
    template <class M> void skip(M& m) {
        // The count tells the member from those that nestra skips by itself.
        report(Kind::skip, m, {nullptr, nullptr, 1});
    }

    /// A member that holds only numbers, even if one of them looks like a host address.
    template <class M> void plain(M& m) {
        static_assert(!detail::is_pointer<M> && !detail::is_container<detail::Unqualified<M>>,
                      "nestra: f.plain is for numbers. For a device pointer, use f.keep");
        report(Kind::plain, m);
    }

    /// A member with pointers inside: a struct, a standard type, or a fixed array of those. It may
    /// also be a base of the value.
    template <class M> void member(M& m) {
        using Value = detail::Unqualified<M>;
        if constexpr (detail::is_described<Value> || detail::is_aggregate_class<Value>)
            if (scope_.object && scope_.is_repeated(address(m), &detail::type<Value>))
                return;
        Fields inner(scope_, {nullptr, &name_});
        Fields& f = detail::is_container<Value> ? *this : inner;
        f.describe_by_type(const_cast<Value&>(m));
    }

    /// Names the field of the next call in error messages: `f.named("tubes").array(o.tubes, n)`.
    Fields named(const char* name) const noexcept { return Fields(scope_, {name, name_.outer}); }

    Fields(const Fields&) = delete;
    Fields& operator=(const Fields&) = delete;

  private:
    using Kind = detail::abi::FieldKind;
    friend struct detail::ByType;
    template <class, std::size_t> friend struct detail::InnerLevel;
    template <class, std::size_t> friend struct detail::ShiftedLevel;
    template <class> friend struct detail::ByRule;
    template <class, class> friend struct detail::ShapeCallbacks;
    template <std::size_t> friend class ShiftedFields;

    Fields(detail::Scope& scope, detail::abi::FieldName name) noexcept
        : scope_(scope), name_(name) {}

    detail::Reporter reporter() const noexcept { return {scope_, &name_}; }

    template <class M> static void* address(M& field) noexcept {
        return const_cast<detail::Unqualified<M>*>(std::addressof(field));
    }

    template <class M> void report(Kind kind, M& field, const detail::Target& target = {}) {
        reporter().report(kind, address(field), sizeof(M), target);
    }

    template <class Rule, class M> void apply(M& field) {
        using Value = detail::Unqualified<M>;
        reporter().leave_batch();
        if (scope_.is_recorded)
            report(Kind::member, field, {&detail::rule_shape<Value, Rule>});
        else
            Rule{}(reporter(), *static_cast<Value*>(address(field)));
    }

    template <class E, Kind kind, class P> void report_object(P& p) {
        if constexpr (std::is_polymorphic_v<E>)
            apply<detail::ObjectRule<E, kind>>(p);
        else
            detail::ObjectRule<E, kind>{}(reporter(), p);
    }

    /// Calls `describe`, which reports the members of `value`, after any table pointers of `value`.
    template <class T, class Describe>
    void with_tables([[maybe_unused]] T& value, const Describe& describe) {
        if constexpr (std::is_polymorphic_v<T>) {
            reporter().leave_batch();
            if (detail::is_base_part(reporter(), address(value)))
                return describe();
            if (scope_.is_recorded)
                detail::learn_tables(reporter(), static_cast<char*>(address(value)),
                                     detail::class_of<T>, detail::name_of<T>());
            apply<detail::TablesRule>(value);
            const auto* object = std::exchange(scope_.object, static_cast<char*>(address(value)));
            const auto* of = std::exchange(scope_.object_class, &detail::class_of<T>);
            describe();
            scope_.object = object, scope_.object_class = of;
        } else {
            describe();
        }
    }

    template <class Element, class P, class Describer>
    void report_pointer(Kind kind, P& p, std::int64_t count, const Describer& describer,
                        detail::abi::CountVariable variable = {}, std::int64_t shift = 0) {
        report(kind, p,
               {&detail::shape<Element, Describer>, &describer, count,
                detail::PointerTraits<detail::Unqualified<P>>::is_const, shift, variable});
    }

    template <class P, class... Counts>
    void report_array(Kind kind, P& p, const Counts&... counts) {
        constexpr bool matched = sizeof...(Counts) == detail::pointer_depth<P>();
        static_assert(matched || detail::pointer_depth<P>() == 0,
                      "nestra: an array takes one count for each star of its pointer. For an array "
                      "of strings, objects or aliases, use f.each");
        constexpr bool is_owner = detail::is_container<detail::Unqualified<P>>;
        static_assert(detail::pointer_depth<P>() > 0 || !is_owner,
                      "nestra: use f.member for a standard container, which knows its count. A "
                      "shared array must be a std::shared_ptr to a vector");
        static_assert(detail::pointer_depth<P>() > 0 || is_owner,
                      "nestra: give the pointer first, and then its counts. For a fixed array of "
                      "pointers, loop over it");
        if constexpr (matched && sizeof...(Counts) > 0) {
            const std::tuple all(detail::as_count(counts)...);
            report_level<0>(kind, p, all, {}, detail::count_variable(counts...));
        }
    }

    /// Reports the pointer at level L of an array of pointers, which the `outer` indices lead to.
    template <std::size_t L, class P, class Counts>
    void report_level(Kind kind, P& p, const Counts& counts,
                      const std::array<std::size_t, L>& outer,
                      detail::abi::CountVariable variable = {}) {
        const std::int64_t count = detail::evaluate(std::get<L>(counts), outer);
        if constexpr (L + 1 == std::tuple_size_v<Counts>)
            report_pointer<detail::ElementOf<P>>(kind, p, count, detail::ByType{}, variable);
        else
            report_pointer<detail::ElementOf<P>>(
                kind, p, count, detail::InnerLevel<Counts, L>{&counts, outer}, variable);
    }

    /// Describes `value` by its own `describe`, or else by the built-in rule for its type.
    template <class T> void describe_by_type(T& value) {
        if constexpr (detail::is_described<T>) {
            detail::check_copyable<T>();
            with_tables(value, [&] { detail::lookup::call_describe(*this, value); });
            if constexpr (detail::is_opaque<T>() && !std::is_polymorphic_v<T>)
                report(Kind::opaque, value);
        } else if constexpr (std::is_polymorphic_v<T> && detail::is_marked_plain<T>) {
            with_tables(value, [] {});
        } else if constexpr (detail::is_plain<T>()) {
        } else if constexpr (detail::is_fixed_array<T>) {
            for (auto& element : value)
                describe_by_type(const_cast<typename detail::FixedArray<T>::Element&>(element));
        } else if constexpr (detail::is_pair<T>) {
            part(value.first);
            part(value.second);
        } else if constexpr (detail::is_vector<T>) {
            report_pointer<detail::ElementOf<T>>(Kind::vector, value, 0, detail::ByType{});
        } else if constexpr (detail::is_unique_ptr<T>) {
            static_assert(!detail::PointerTraits<T>::is_array,
                          "nestra: a std::unique_ptr<T[]> needs its count: use f.array(p, n)");
            report_object<typename T::element_type, Kind::unique_ptr>(value);
        } else if constexpr (detail::is_shared_ptr<T>) {
            using Element = typename T::element_type;
            static_assert(std::is_same_v<T, std::shared_ptr<Element>> && !std::is_void_v<Element>,
                          "nestra: use a std::shared_ptr to a vector, which knows its count");
            // The pointer comes first, and then the pointer to the control block, which stays on
            // the host.
            reporter().leave_batch();
            if (reporter().is_on_host())
                detail::check_value_layout(reporter(), value,
                                           detail::load_word(&value) ==
                                               detail::device_address(value.get()));
            report_object<Element, Kind::object>(value);
            reporter().report_bytes(Kind::skip, &value, detail::word_bytes, sizeof value);
            // A copy that the program makes of a snapshot's pointer keeps that snapshot's memory.
            if (reporter().is_on_mirror())
                detail::store_word(&value, 1,
                                   scope_.call() && detail::load_word(&value)
                                       ? scope_.call()->snapshot_counts
                                       : 0);
        } else if constexpr (detail::is_string<T>) {
            apply<detail::StringRule>(value);
        } else if constexpr (detail::is_slice<T>) {
            apply<detail::SliceRule>(value);
        } else if constexpr (detail::is_map<T>) {
            apply<detail::MapRule>(value);
        } else if constexpr (detail::is_optional<T>) {
            apply<detail::OptionalRule>(value);
        } else if constexpr (detail::is_variant<T>) {
            apply<detail::VariantRule>(value);
        } else if constexpr (detail::is_tuple<T>) {
            apply<detail::TupleRule>(value);
        } else if constexpr (!std::is_void_v<detail::ProblemIn<T>>) {
            static_assert(sizeof(detail::Reject<detail::ProblemIn<T>>));
        } else {
            detail::reflect::describe_members(reporter(), value);
        }
    }

    /// Describes a member of a type that has no `describe`, unless the member goes as bytes.
    template <class M> void part([[maybe_unused]] M& m) {
        if constexpr (!detail::needs_no_call<detail::Unqualified<M>>())
            member(m);
    }

    detail::Scope& scope_;
    detail::abi::FieldName name_;
};

namespace detail {

/// Describes the pointers at level L of an array of shifted pointers, which the `outer` indices
/// lead to. `Counts` is a pair of the counts and the first index of each level.
template <class Counts, std::size_t L> struct ShiftedLevel {
    const Counts* captured;
    /// The last is the first index of the array that holds the pointers.
    std::array<std::int64_t, L> outer;

    template <class P> void operator()(Fields& f, P& p, [[maybe_unused]] std::size_t index) const {
        using Element = ElementOf<P>;
        std::array<std::int64_t, L + 1> indices{};
        std::copy(outer.begin(), outer.end(), indices.begin());
        auto own = outer;
        if constexpr (L > 0)
            own[L - 1] = indices[L - 1] += index;
        const std::int64_t first = indices[L] = captured->second[L];
        const std::int64_t count = evaluate(std::get<L>(captured->first), own);
        const std::int64_t shift = count > 0 ? -first * std::int64_t(sizeof(Element)) : 0;
        f.reporter().leave_batch();
        if constexpr (L + 1 == std::tuple_size_v<typename Counts::first_type>)
            f.report_pointer<Element>(abi::FieldKind::array, p, count, ByType{}, {}, shift);
        else
            f.report_pointer<Element>(abi::FieldKind::array, p, count,
                                      ShiftedLevel<Counts, L + 1>{captured, indices}, {}, shift);
    }
};

template <class... Counts, class Bounds, std::size_t L>
inline constexpr bool borrows<ShiftedLevel<std::pair<std::tuple<Counts...>, Bounds>, L>> =
    (can_refer<Counts> || ...);

} // namespace detail

/// What `f.from(first...)` returns.
template <std::size_t N> class ShiftedFields {
  public:
    /// As `Fields::array`. The counts are the numbers of elements, and a callable gets the
    /// program's own indices.
    template <class P, class... Counts> void array(P& p, const Counts&... counts) const {
        constexpr std::size_t stars = detail::pointer_depth<P>();
        static_assert(detail::is_pointer<P> && sizeof...(Counts) == stars && (N == 1 || N == stars),
                      "nestra: give one count for each star, and one bound or one for each star");
        std::array<std::int64_t, stars> bounds;
        for (std::size_t i = 0; i < stars; ++i)
            bounds[i] = first_[i % N];
        const auto all = std::make_pair(std::make_tuple(detail::as_count(counts)...), bounds);
        detail::ShiftedLevel<std::decay_t<decltype(all)>, 0>{&all, {}}(fields_, p, 0);
    }

  private:
    friend class Fields;

    ShiftedFields(Fields& fields, std::array<std::int64_t, N> first)
        : fields_(fields), first_(first) {}

    Fields& fields_;
    std::array<std::int64_t, N> first_;
};

namespace detail {

template <class T> void ByType::operator()(Fields& f, T& value, std::size_t) const {
    f.describe_by_type(value);
}

template <class M> void ByType::member(Reporter to, M& member) {
    Fields(to.scope, *to.name).part(member);
}

template <class Rule>
template <class M>
void ByRule<Rule>::operator()(Fields& f, M& field, std::size_t) const {
    Rule{}(f.reporter(), field);
}

template <class Counts, std::size_t L>
template <class P>
void InnerLevel<Counts, L>::operator()(Fields& f, P& p, std::size_t index) const {
    f.report_level<L + 1>(abi::FieldKind::array, p, *captured, indices_with(index));
}

template <class T, class Describer>
bool ShapeCallbacks<T, Describer>::describe(const void* state, void* value, std::size_t index,
                                            abi::Visitor* visitor) noexcept {
    Scope scope(visitor, value);
    const auto run = [&] {
        Fields f(scope, {nullptr, nullptr});
        T& described = *static_cast<T*>(value);
        if constexpr (std::is_empty_v<Describer>) {
            Describer{}(f, described, index);
        } else {

            f.with_tables(described,
                          [&] { (*static_cast<const Describer*>(state))(f, described, index); });
        }
    };
    return run_callback(visitor->call, [&] {
        const bool may_dangle = scope.is_recorded && scope.call()->guards_counts;
        if (scope.memory == Memory::host && !may_dangle)
            run();
        else if (!FaultGuard::run([&](FaultGuard& guard) { scope.guard = &guard, run(); }))
            throw_fault(name_of<T>(), may_dangle);
    });
}

template <class T, class Describer>
std::size_t ShapeCallbacks<T, Describer>::describe_batch(const void* state, void* values,
                                                         std::size_t first, std::size_t n,
                                                         abi::RowBatch* batch) noexcept {
    std::size_t done = 0;
    try {
        const abi::RowBatch constant = *batch;
        abi::BatchRow* row = constant.rows;
        for (T* value = static_cast<T*>(values); done < n; ++done, ++value) {
            // These are made anew for each value, so that the compiler knows what they hold.
            PatternVisitor visitor(constant, row, value, sizeof(T));
            Scope scope(&visitor);
            Fields f(scope, {nullptr, nullptr});
            if constexpr (std::is_empty_v<Describer>)
                Describer{}(f, *value, first + done);
            else
                (*static_cast<const Describer*>(state))(f, *value, first + done);
            if (!visitor.is_complete())
                throw StopDescribe{};
            if (visitor.has_large_row())
                break;
            row = visitor.next_row();
        }
    } catch (...) {
        // The library describes this value again by itself, and then gets the user's exception.
        batch->has_deviated = true;
    }
    return done;
}

} // namespace detail
} // namespace nestra
