// The calls that a `describe` makes.
#pragma once

#include "shape.hpp"

namespace nestra {

/// What `void describe(nestra::Fields& f, T& value)` reports the pointers of `value` to.
///
/// Each argument called `p` or `m` must be a member of `value` itself. A `describe` must be pure:
/// it runs many times and on several threads. It must let the exceptions of these calls pass.
class Fields : NestraGlobalLookup {
  public:
    /// An array, with one count for each star of `p`. A count is an integer, or a callable that
    /// takes the outer indices. With a count of 0, `p` is not followed and is null on the device.
    template <class P, class... Counts> void array(P& p, const Counts&... counts) {
        counted(Kind::array, p, counts...);
    }

    /// Like `array`, but zeroed on the device, with no host memory behind it.
    template <class P, class... Counts> void scratch(P& p, const Counts&... counts) {
        counted(Kind::scratch, p, counts...);
    }

    /// An array of `n` elements, each described by `fn(Fields&, Element&)`. `fn` is copied and
    /// kept.
    template <class P, class Count, class Fn> void each(P& p, const Count& n, Fn fn) {
        using Element = detail::Target<P>;
        static_assert(detail::stars<P>() > 0,
                      "nestra: use f.each(pointer, n, fn), or f.each(v, fn)");
        constexpr bool callable = std::is_invocable_v<const Fn&, Fields&, Element&>;
        static_assert(callable, "nestra: f.each takes a function of (nestra::Fields&, Element&)");
        if constexpr (callable) {
            const detail::Custom<Fn> custom{&fn};
            link<Element>(Kind::array, p, detail::evaluate(detail::as_count(n)), custom);
        }
    }

    /// A `std::vector`, each of whose elements `fn` describes.
    template <class E, class A, class Fn> void each(std::vector<E, A>& v, Fn fn) {
        link<E>(Kind::vector, v, 0, detail::Custom<Fn>{&fn});
    }

    /// One object or null. It is copied once however many pointers reach it, and not at all if it
    /// lies in something else that is copied.
    template <class P> void object(P& p) {
        static_assert(detail::is_pointer<P>, "nestra: f.object takes a raw pointer");
        static_assert(!std::is_void_v<detail::Pointee<P>>,
                      "nestra: f.object needs the object's type, which a void* does not have");
        link<detail::Target<P>>(Kind::object, p, 1, detail::ByType{});
    }

    /// A string that ends in NUL, or null.
    template <class P> void string(P& p) {
        static_assert(detail::is_pointer<P> && sizeof(detail::Target<P>) == 1,
                      "nestra: f.string takes a pointer to char");
        link<detail::Target<P>>(Kind::string, p, 0, detail::ByType{});
    }

    /// A pointer into, or one past, something else that this upload copies; or null.
    template <class P> void alias(P& p) {
        static_assert(detail::is_pointer<P>, "nestra: f.alias takes a raw pointer");
        link<detail::Target<P>>(Kind::alias, p, 0, detail::Unfollowed{});
    }

    /// A pointer that is a device pointer already.
    template <class P> void keep(P& p) { report(Kind::keep, p); }

    /// A member that is zero on the device, and keeps its value on the host.
    template <class M> void skip(M& m) { report(Kind::skip, m); }

    /// A member with pointers inside: a described struct, a `std::vector`, a `std::unique_ptr`, or
    /// a fixed array or `std::pair` of those.
    template <class M> void member(M& m) {
        using Bare = detail::Stripped<M>;
        Fields inner(visitor_, {nullptr, &name_});
        Fields& f = detail::is_vector<Bare> || detail::is_box<Bare> ? *this : inner;
        f.by_type(const_cast<Bare&>(m));
    }

    /// Names the field of the next call in error messages: `f.named("tubes").array(o.tubes, n)`.
    Fields named(const char* name) const noexcept { return Fields(visitor_, {name, name_.outer}); }

    Fields(const Fields&) = delete;
    Fields& operator=(const Fields&) = delete;

  private:
    using Kind = detail::abi::FieldKind;
    friend struct detail::ByType;
    template <class, std::size_t> friend struct detail::Levels;
    template <class, class> friend struct detail::Walks;

    Fields(detail::abi::Visitor* visitor, detail::abi::FieldName name) noexcept
        : visitor_(visitor), name_(name) {}

    template <class M>
    void report(Kind kind, M& field, bool constant = false, std::int64_t count = 0,
                const detail::abi::Shape* shape = nullptr, const void* state = nullptr) {
        void* at = const_cast<detail::Stripped<M>*>(std::addressof(field));
        const detail::abi::FieldCall call{kind,  constant, at,    sizeof(M),
                                          count, shape,    state, &name_};
        if (!visitor_->on_field(visitor_, &call))
            throw detail::Stop{};
    }

    template <class Element, class P, class Describer>
    void link(Kind kind, P& p, std::int64_t count, const Describer& describer) {
        report(kind, p, detail::Pointer<detail::Stripped<P>>::constant, count,
               &detail::shape<Element, Describer>, &describer);
    }

    template <class P, class... Counts> void counted(Kind kind, P& p, const Counts&... counts) {
        constexpr bool matched = sizeof...(Counts) == detail::stars<P>();
        static_assert(matched || detail::stars<P>() == 0,
                      "nestra: an array takes one count for each star of its pointer. For an array "
                      "of strings, objects or aliases, use f.each");
        static_assert(detail::stars<P>() > 0,
                      "nestra: this takes a pointer. For a fixed array of pointers, loop over it");
        if constexpr (matched && sizeof...(Counts) > 0) {
            const std::tuple all(detail::as_count(counts)...);
            level<0>(kind, p, all, {});
        }
    }

    /// Reports the pointer that the `outer` indices lead to.
    template <std::size_t L, class P, class Counts>
    void level(Kind kind, P& p, const Counts& counts, const std::array<std::size_t, L>& outer) {
        const std::int64_t count = detail::evaluate(std::get<L>(counts), outer);
        if constexpr (L + 1 == std::tuple_size_v<Counts>)
            link<detail::Target<P>>(kind, p, count, detail::ByType{});
        else
            link<detail::Target<P>>(kind, p, count, detail::Levels<Counts, L>{&counts, outer});
    }

    template <class T> void by_type(T& value) {
        if constexpr (detail::is_described<T>) {
            detail::check_copyable<T>();
            detail::lookup::call_describe(*this, value);
            if constexpr (detail::reflect::is_opaque<T>())
                report(Kind::opaque, value);
        } else if constexpr (detail::is_plain<T>()) {
        } else if constexpr (detail::is_fixed<T>) {
            for (auto& element : value)
                by_type(const_cast<typename detail::Fixed<T>::Element&>(element));
        } else if constexpr (detail::is_pair<T>) {
            member(value.first);
            member(value.second);
        } else if constexpr (detail::is_vector<T>) {
            link<detail::Target<T>>(Kind::vector, value, 0, detail::ByType{});
        } else if constexpr (detail::is_box<T>) {
            static_assert(!detail::Pointer<T>::many,
                          "nestra: a std::unique_ptr<T[]> needs its count: use f.array(p, n)");
            link<detail::Target<T>>(Kind::unique_ptr, value, 0, detail::ByType{});
        } else {
            detail::refuse<T>();
        }
    }

    detail::abi::Visitor* visitor_;
    detail::abi::FieldName name_;
};

namespace detail {

template <class T> void ByType::operator()(Fields& f, T& value, std::size_t) const {
    f.by_type(value);
}

template <class Counts, std::size_t L>
template <class P>
void Levels<Counts, L>::operator()(Fields& f, P& p, std::size_t index) const {
    f.level<L + 1>(abi::FieldKind::array, p, *payload, with(index));
}

template <class T, class Describer>
bool Walks<T, Describer>::walk(const void* state, void* value, std::size_t index,
                               abi::Visitor* visitor) noexcept {
    return guarded(visitor->call, [&] {
        Fields f(visitor, {nullptr, nullptr});
        if constexpr (std::is_empty_v<Describer>)
            Describer{}(f, *static_cast<T*>(value), index);
        else
            (*static_cast<const Describer*>(state))(f, *static_cast<T*>(value), index);
    });
}

} // namespace detail
} // namespace nestra
