// `upload` and `allocate`, the two ways to get an `OnDevice`.
#pragma once

#include "fields.hpp"
#include "on_device.hpp"

namespace nestra {

namespace detail {

template <class T, class Describer>
OnDevice<T> upload_root(const T* host, const Describer& describer, RootOptions options) {
    Call call(options.stream);
    const abi::HostRoot root = host_root(host, options.is_temporary);
    OnDevice<T> made;
    made.upload_ =
        call.check(abi::nestra_abi2_upload(&call, &shape<T, Describer>, &describer, root));
    if constexpr (borrows<Describer>)
        made.captures_ = StackCaptures(*describer.captured);
    return made;
}

/// Describes a root that is a pointer with counts.
template <class Counts> struct ArrayRoot {
    const Counts* captured;

    template <class P> void operator()(Fields& f, P& p, std::size_t) const {
        std::apply([&](const auto&... counts) { f.array(p, counts...); }, *captured);
    }
};

template <class Counts> inline constexpr bool has_only_counts<ArrayRoot<Counts>> = true;

/// A count function tells of the host's rows as they are now, whatever it captures.
template <class Counts> inline constexpr bool borrows<ArrayRoot<Counts>> = !all_integers<Counts>;

/// Describes a root that is a pointer to one object.
struct ObjectRoot {
    template <class P> void operator()(Fields& f, P& p, std::size_t) const { f.object(p); }
};

template <class T, class... Counts>
OnDevice<T> upload_array_root(const T* host, RootOptions options, const Counts&... counts) {
    const std::tuple all(as_count(counts)...);
    return upload_root(host, ArrayRoot<std::decay_t<decltype(all)>>{&all}, options);
}

/// Whether the arguments after the value are one function that describes a T.
template <class T, class... How> constexpr bool is_description() {
    if constexpr (sizeof...(How) == 1)
        return (std::is_invocable_v<const How&, Fields&, T&> && ...);
    else
        return false;
}

/// Picks the describer that the arguments `how` ask for. A built-in array that comes with counts is
/// uploaded as the pointer `Decayed` to its first element.
template <class T, class Decayed, class... How>
auto upload_described(RootOptions options, const T& host, const How&... how) {
    if constexpr (is_description<T, How...>()) {
        const std::tuple<std::decay_t<const How&>...> fn(how...);
        return upload_root(std::addressof(host),
                           ByFunction<std::decay_t<const How&>...>{&std::get<0>(fn)}, options);
    } else if constexpr (sizeof...(How) == 0 && std::is_pointer_v<T>) {
        static_assert(is_record<std::remove_pointer_t<T>>,
                      "nestra: upload takes one count for each star of this pointer");
        return upload_root(&host, ObjectRoot{}, options);
    } else if constexpr (sizeof...(How) == 0) {
        return upload_root(std::addressof(host), ByType{}, options);
    } else if constexpr (std::is_array_v<T>) {
        return upload_described<Decayed, Decayed>(options, const_cast<Decayed>(&host[0]), how...);
    } else {
        static_assert(std::is_pointer_v<T>, "nestra: upload takes a pointer and its counts, or a "
                                            "value and a function of (nestra::Fields&, T&)");
        return upload_array_root(&host, options, how...);
    }
}

/// Calls `fn(stream, arguments...)`. If the last argument is a stream, it is moved to the front.
template <class Fn, class Tuple, std::size_t... I>
auto split_stream(const Fn& fn, const Tuple& all, std::index_sequence<I...>) {
    using Last = std::decay_t<std::tuple_element_t<sizeof...(I), Tuple>>;
    if constexpr (std::is_convertible_v<Last, Stream>)
        return fn(Stream(std::get<sizeof...(I)>(all)), std::get<I>(all)...);
    else
        return fn(Stream(), std::get<I>(all)..., std::get<sizeof...(I)>(all));
}

template <class Fn, class... Arguments> auto with_stream(const Fn& fn, const Arguments&... all) {
    if constexpr (sizeof...(Arguments) == 0)
        return fn(Stream());
    else
        return split_stream(fn, std::tie(all...), std::make_index_sequence<sizeof...(all) - 1>{});
}

} // namespace detail

/// Copies a value, and all that it leads to, to the current device, and returns when it is there.
///
///     upload(value)           // described by its type
///     upload(value, fn)       // described by fn(Fields&, T&)
///     upload(pointer)         // one object, as by Fields::object
///     upload(pointer, n...)   // an array, as by Fields::array
///
/// If the last argument is a `cudaStream_t`, the call waits for that stream before it reads the
/// host value. A callable is kept, and only `update` calls it again if it has captures or is a
/// count.
template <class T, class... How> [[nodiscard]] auto upload(T&& host, const How&... how) {
    using Root = detail::Unqualified<std::remove_reference_t<T>>;
    return detail::with_stream(
        [&](Stream stream, const auto&... rest) {
            const detail::RootOptions options{stream, !std::is_lvalue_reference_v<T>};
            return detail::upload_described<Root, std::decay_t<T>>(options, host, rest...);
        },
        how...);
}

/// Makes a zeroed array on the current device, with one count for each star of P.
template <class P, class... Counts> [[nodiscard]] OnDevice<P> allocate(const Counts&... counts) {
    static_assert(std::is_pointer_v<P>, "nestra: allocate takes a pointer type, such as int**");
    return detail::with_stream(
        [](Stream stream, const auto&... rest) {
            return detail::upload_array_root<P>(nullptr, {stream, true}, rest...);
        },
        counts...);
}

} // namespace nestra
