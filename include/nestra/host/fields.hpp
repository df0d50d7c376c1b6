// The calls that a `describe` makes.
#pragma once

#include "shape.hpp"

namespace nestra {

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

    /// A pointer to one object, or null. The object is copied once however many pointers reach it.
    /// If it lies inside something else that is copied, it gets no copy of its own.
    template <class P> void object(P& p) {
        static_assert(detail::is_pointer<P>, "nestra: f.object takes a raw pointer");
        static_assert(!std::is_void_v<detail::Pointee<P>>,
                      "nestra: f.object needs the object's type, which a void* does not have");
        report_pointer<detail::ElementOf<P>>(Kind::object, p, 1, detail::ByType{});
    }

    /// A string that ends in NUL, or null.
    template <class P> void string(P& p) {
        static_assert(detail::is_pointer<P> && sizeof(detail::ElementOf<P>) == 1,
                      "nestra: f.string takes a pointer to char");
        report_pointer<detail::ElementOf<P>>(Kind::string, p, 0, detail::ByType{});
    }

    /// A pointer into, or one past the end of, something else that this upload copies. It may be
    /// null.
    template <class P> void alias(P& p) {
        static_assert(detail::is_pointer<P>, "nestra: f.alias takes a raw pointer");
        report_pointer<detail::ElementOf<P>>(Kind::alias, p, 0, detail::Unfollowed{});
    }

    /// A pointer that is a device pointer already.
    template <class P> void keep(P& p) { report(Kind::keep, p); }

    /// A member that is zero on the device, and keeps its value on the host.
    template <class M> void skip(M& m) { report(Kind::skip, m); }

    /// A member that holds only numbers, even if one of them looks like a host address.
    template <class M> void plain(M& m) {
        static_assert(!detail::is_pointer<M> && !detail::is_vector<detail::Unqualified<M>> &&
                          !detail::is_unique_ptr<detail::Unqualified<M>>,
                      "nestra: f.plain is for numbers. For a device pointer, use f.keep");
        report(Kind::plain, m);
    }

    /// A member with pointers inside: a described struct, a `std::vector`, a `std::unique_ptr`, or
    /// a fixed array or `std::pair` of those.
    template <class M> void member(M& m) {
        using Value = detail::Unqualified<M>;
        Fields inner(visitor_, {nullptr, &name_});
        Fields& f = detail::is_vector<Value> || detail::is_unique_ptr<Value> ? *this : inner;
        f.describe_by_type(const_cast<Value&>(m));
    }

    /// Names the field of the next call in error messages: `f.named("tubes").array(o.tubes, n)`.
    Fields named(const char* name) const noexcept { return Fields(visitor_, {name, name_.outer}); }

    Fields(const Fields&) = delete;
    Fields& operator=(const Fields&) = delete;

  private:
    using Kind = detail::abi::FieldKind;
    friend struct detail::ByType;
    template <class, std::size_t> friend struct detail::InnerLevel;
    template <class, class> friend struct detail::ShapeCallbacks;

    Fields(detail::abi::Visitor* visitor, detail::abi::FieldName name) noexcept
        : visitor_(visitor), name_(name) {}

    /// Passes one call to the library, and ends the `describe` if the library refuses the call.
    template <class M>
    void report(Kind kind, M& field, bool is_const = false, std::int64_t count = 0,
                const detail::abi::Shape* shape = nullptr, const void* state = nullptr,
                detail::abi::CountVariable variable = {}) {
        void* at = const_cast<detail::Unqualified<M>*>(std::addressof(field));
        const detail::abi::FieldCall call{kind,     is_const, at,    sizeof(M), count,
                                          variable, shape,    state, &name_};
        if (visitor_->on_field ? !visitor_->on_field(visitor_, &call)
                               : !static_cast<detail::PatternVisitor*>(visitor_)->accept(call))
            throw detail::StopDescribe{};
    }

    template <class Element, class P, class Describer>
    void report_pointer(Kind kind, P& p, std::int64_t count, const Describer& describer,
                        detail::abi::CountVariable variable = {}) {
        report(kind, p, detail::PointerTraits<detail::Unqualified<P>>::is_const, count,
               &detail::shape<Element, Describer>, &describer, variable);
    }

    template <class P, class... Counts>
    void report_array(Kind kind, P& p, const Counts&... counts) {
        constexpr bool matched = sizeof...(Counts) == detail::pointer_depth<P>();
        static_assert(matched || detail::pointer_depth<P>() == 0,
                      "nestra: an array takes one count for each star of its pointer. For an array "
                      "of strings, objects or aliases, use f.each");
        static_assert(detail::pointer_depth<P>() > 0,
                      "nestra: this takes a pointer. For a fixed array of pointers, loop over it");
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
            detail::lookup::call_describe(*this, value);
            if constexpr (detail::reflect::is_opaque<T>())
                report(Kind::opaque, value);
        } else if constexpr (detail::is_plain<T>()) {
        } else if constexpr (detail::is_fixed_array<T>) {
            for (auto& element : value)
                describe_by_type(const_cast<typename detail::FixedArray<T>::Element&>(element));
        } else if constexpr (detail::is_pair<T>) {
            member(value.first);
            member(value.second);
        } else if constexpr (detail::is_vector<T>) {
            report_pointer<detail::ElementOf<T>>(Kind::vector, value, 0, detail::ByType{});
        } else if constexpr (detail::is_unique_ptr<T>) {
            static_assert(!detail::PointerTraits<T>::is_array,
                          "nestra: a std::unique_ptr<T[]> needs its count: use f.array(p, n)");
            report_pointer<detail::ElementOf<T>>(Kind::unique_ptr, value, 0, detail::ByType{});
        } else {
            detail::reject_type<T>();
        }
    }

    detail::abi::Visitor* visitor_;
    detail::abi::FieldName name_;
};

namespace detail {

template <class T> void ByType::operator()(Fields& f, T& value, std::size_t) const {
    f.describe_by_type(value);
}

template <class Counts, std::size_t L>
template <class P>
void InnerLevel<Counts, L>::operator()(Fields& f, P& p, std::size_t index) const {
    f.report_level<L + 1>(abi::FieldKind::array, p, *captured, indices_with(index));
}

template <class T, class Describer>
bool ShapeCallbacks<T, Describer>::describe(const void* state, void* value, std::size_t index,
                                            abi::Visitor* visitor) noexcept {
    return run_callback(visitor->call, [&] {
        Fields f(visitor, {nullptr, nullptr});
        if constexpr (std::is_empty_v<Describer>)
            Describer{}(f, *static_cast<T*>(value), index);
        else
            (*static_cast<const Describer*>(state))(f, *static_cast<T*>(value), index);
    });
}

template <class T, class Describer>
std::size_t ShapeCallbacks<T, Describer>::describe_rows(const void* state, void* values,
                                                        std::size_t first, std::size_t n,
                                                        abi::RowBatch* batch) noexcept {
    std::size_t done = 0;
    try {
        PatternVisitor visitor(*batch);
        Fields f(&visitor, {nullptr, nullptr});
        for (T* value = static_cast<T*>(values); done < n; ++done, ++value) {
            visitor.begin(value, sizeof(T));
            if constexpr (std::is_empty_v<Describer>)
                Describer{}(f, *value, first + done);
            else
                (*static_cast<const Describer*>(state))(f, *value, first + done);
            if (!visitor.is_usual())
                break;
        }
    } catch (...) {
        // The library describes this value again by itself, and then gets the user's exception.
        batch->has_thrown = true;
    }
    return done;
}

} // namespace detail
} // namespace nestra
