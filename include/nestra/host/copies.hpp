// Copies of an upload: on a device, or in a file. docs/guides/copies.md is the reference.
#pragma once

#include "layouts.hpp"
#include "upload.hpp"

namespace nestra {
namespace detail {

/// The counts that a file has for a root that is a pointer, as a count function for any level.
class StoredCounts {
  public:
    template <class... Indices> std::int64_t operator()(Indices... indices) const {
        // The arrays of each level are numbered in the order of the pointers that lead to them.
        std::size_t level = 0, array = 0;
        for (std::size_t index : std::array<std::size_t, sizeof...(Indices)>{indices...})
            array = start(level++, array) + index;
        return std::int64_t(start(level, array + 1) - start(level, array));
    }

    /// The `add_counts` of `abi::HandleType`.
    static bool add(void* self, std::size_t level, const std::size_t* counts, std::size_t n,
                    const abi::Call* call) noexcept {
        return run_callback(call, [&] {
            Starts& levels = *static_cast<StoredCounts*>(self)->starts_;
            levels.resize(std::max(levels.size(), level + 1), {0});
            for (std::size_t i = 0; i < n; ++i)
                levels[level].push_back(levels[level].back() + counts[i]);
        });
    }

  private:
    /// The sum of the counts before that of this `array`.
    std::size_t start(std::size_t level, std::size_t array) const {
        if (level >= starts_->size() || array >= (*starts_)[level].size())
            refuse();
        return (*starts_)[level][array];
    }

    [[noreturn, gnu::noinline]] static void refuse() {
        throw Error(ErrorKind::invalid_data, "the file is damaged: its root lacks some counts");
    }

    using Starts = std::vector<std::vector<std::size_t>>;
    std::shared_ptr<Starts> starts_ = std::make_shared<Starts>();
};

/// Runs `use` on a standard stream as if its `exceptions()` were not set, so that the caller can
/// tell from the stream's state what has happened. Other exceptions pass.
template <class Io, class Use> void use_quietly(Io& stream, const Use& use) {
    try {
        use();
    } catch (const typename Io::failure&) {
        if (stream.good())
            throw;
    }
}

template <class T> inline constexpr bool is_layout = false;
template <class T> inline constexpr bool is_layout<Pitched<T>> = true;
template <class T> inline constexpr bool is_layout<Interleaved<T>> = true;
template <class T> inline constexpr bool is_layout<Flat<T>> = true;

/// The calls that need what a handle keeps to itself.
struct Copies {
    /// The type of a handle of T, for a call that only writes.
    template <class T> static abi::HandleType handle_type() {
        static const std::string* const name = [] {
            auto* made = new std::string(name_of<T>());
            // Compilers differ in whether they spell out the default rank of a `Pitched`.
            if (is_layout<T> && made->rfind(", 2>") == made->size() - 4)
                made->erase(made->size() - 4, 3);
            // A type of one name and size may have another layout there, as a `std::tuple` has.
            if (!is_layout<T> && layout::is_libcxx)
                *made += "(libc++)";
            return made;
        }();
        abi::HandleType type{};
        type.name = {name->data(), name->size()};
        type.add_counts = StoredCounts::add;
        if constexpr (is_layout<T>) {
            static constexpr auto find = [](std::size_t, std::size_t, abi::Span*) {};
            static const abi::HostRows none = OnDevice<T>::host_rows(nullptr, 0, find);
            type.rows = &none;
        }
        return type;
    }

    template <class T> static const void* upload_of(const OnDevice<T>& handle) {
        return handle.upload_;
    }

    template <class T>
    static OnDevice<T> copy(const OnDevice<T>& handle, const int* ordinal, Stream stream) {
        Call call(stream);
        call.guards_counts = call.makes_image = true;
        call.is_portable = ordinal && *ordinal != abi::nestra_abi2_ordinal(handle.require_upload());
        OnDevice<T> made;
        made.upload_ = call.check(abi::nestra_abi2_copy(&call, handle.require_upload(), ordinal));
        made.kept_ = {handle.kept_.captures, handle.kept_.is_recorded, nullptr, nullptr};
        return made;
    }

    /// Writes the `upload` of a handle of T to `out`, or without that to the file at `path`.
    template <class T>
    static void save(const void* upload, const abi::ByteStream* out, std::string_view path,
                     Stream stream) {
        Call call(stream);
        call.guards_counts = call.makes_image = call.is_portable = true;
        const abi::HandleType type = handle_type<T>();
        call.check(abi::nestra_abi2_save(&call, upload, &type, out, {path.data(), path.size()}));
    }

    template <class T, class Out> static void save(const void* upload, Out& out, Stream stream) {
        static constexpr auto check = [](const auto& checked) {
            if (!checked)
                throw Error(ErrorKind::backend,
                            "the file cannot be written: its stream has failed");
        };
        const auto write = [](void* state, std::uint8_t* bytes, std::size_t n,
                              const abi::Call* call) noexcept {
            const auto put = [&] {
                Out& sink = *static_cast<Out*>(state);
                use_quietly(sink, [&] { sink.write(reinterpret_cast<char*>(bytes), n); });
                check(sink);
            };
            return run_callback(call, put) ? std::int64_t(n) : -1;
        };
        const abi::ByteStream bytes{std::addressof(out), write};
        save<T>(upload, &bytes, "", stream);
        use_quietly(out, [&] { out.flush(); });
        check(out);
    }

    /// Gives `make(call, type)` all that the library needs to build a value for a handle of T,
    /// which `fn` describes if it is given. `make` returns the new upload, or null if this rank
    /// gets none.
    template <class T, class Make, class... Fn>
    static OnDevice<T> build(const Make& make, const Fn&... fn) {
        static_assert(sizeof...(Fn) == 0 || is_description<T, Fn...>(),
                      "nestra: a file has the counts of its root. Only a function of "
                      "(nestra::Fields&, T&) may follow");
        OnDevice<T> made;
        abi::HandleType type = handle_type<T>();
        const auto run = [&] {
            Call call;
            call.guards_counts = call.makes_image = call.is_portable = true;
            made.upload_ = static_cast<decltype(made.upload_)>(make(call, type));
        };
        [[maybe_unused]] const auto run_with = [&](const auto& describer) {
            using Describer = std::decay_t<decltype(describer)>;
            type.shape = &shape<T, Describer>, type.state = &describer;
            if constexpr (borrows<Describer>)
                keep_captures(made, describer);
            run();
        };
        if constexpr (is_layout<T>) {
            run();
            keep_counts(made);
        } else if constexpr (sizeof...(Fn) > 0) {
            const std::tuple<std::decay_t<const Fn&>...> kept(fn...);
            run_with(ByFunction<std::decay_t<const Fn&>...>{&std::get<0>(kept)});
        } else if constexpr (!std::is_pointer_v<T>) {
            run_with(ByType{});
        } else {
            StoredCounts counts;
            const auto all = std::tuple_cat(repeat<pointer_depth<T>()>(counts));
            using Counted = ArrayRoot<std::decay_t<decltype(all)>>;
            const Counted counted{&all};
            if constexpr (can_have_counts<T>(std::make_index_sequence<pointer_depth<T>()>{})) {
                type.stars = pointer_depth<T>(), type.counts = &counts;
                type.counted_shape = &shape<T, Counted>, type.counted_state = &counted;
            }
            if constexpr (std::is_void_v<RootProblem<T>>)
                run_with(ObjectRoot{});
            else
                run();
        }
        return made;
    }

    template <class T, class Container, abi::ListLayout layout>
    static OnDevice<Container> copy(const RowsOnDevice<T, Container, layout>& rows,
                                    const int* ordinal, Stream stream) {
        OnDevice<Container> made;
        made.counts_ = rows.counts_;
        const Call call(stream);
        made.upload_ =
            call.check(abi::nestra_abi2_rows_copy(&call, rows.require_upload(), ordinal));
        return made;
    }

  private:
    /// This is no part of `build`, since the handle of a layout has no `kept_`.
    template <class T, class Describer>
    static void keep_captures(OnDevice<T>& made, const Describer& describer) {
        made.kept_ = {StackCaptures(*describer.captured), true, nullptr, nullptr};
    }

    /// Lets restored rows take a `T**` of their own lengths.
    template <class T, class Container, abi::ListLayout layout>
    static void keep_counts(RowsOnDevice<T, Container, layout>& made) {
        made.counts_.rows = as_count(made.size());
        made.counts_.columns = as_count(made.info().columns);
        made.counts_.is_restored = true;
    }

    template <std::size_t N> static std::array<StoredCounts, N> repeat(const StoredCounts& counts) {
        std::array<StoredCounts, N> all;
        all.fill(counts);
        return all;
    }

    template <class P, std::size_t... I>
    static constexpr bool can_have_counts(std::index_sequence<I...>) {
        if constexpr (std::is_polymorphic_v<typename Innermost<P>::Type>)
            return false;
        else
            return std::is_void_v<RootProblem<P, decltype(I)...>>;
    }
};

} // namespace detail

template <class T> OnDevice<T> OnDevice<T>::clone(Stream stream) const {
    return detail::Copies::copy(*this, nullptr, stream);
}

template <class T> OnDevice<T> OnDevice<T>::copy_to(int ordinal, Stream stream) const {
    return detail::Copies::copy(*this, &ordinal, stream);
}

template <class T> template <class Out> void OnDevice<T>::save(Out&& out, Stream stream) const {
    detail::Copies::save<T>(require_upload(), out, stream);
}

template <class T> void OnDevice<T>::save_to_path(const std::string& path, Stream stream) const {
    detail::Copies::save<T>(require_upload(), nullptr, path, stream);
}

namespace detail {

template <class T, class Container, abi::ListLayout layout>
OnDevice<Container> RowsOnDevice<T, Container, layout>::clone(Stream stream) const {
    return Copies::copy(*this, nullptr, stream);
}

template <class T, class Container, abi::ListLayout layout>
OnDevice<Container> RowsOnDevice<T, Container, layout>::copy_to(int ordinal, Stream stream) const {
    return Copies::copy(*this, &ordinal, stream);
}

template <class T, class Container, abi::ListLayout layout>
template <class Out>
void RowsOnDevice<T, Container, layout>::save(Out&& out, Stream stream) const {
    Copies::save<Container>(require_upload(), out, stream);
}

template <class T, class Container, abi::ListLayout layout>
void RowsOnDevice<T, Container, layout>::save_to_path(const std::string& path,
                                                      Stream stream) const {
    Copies::save<Container>(require_upload(), nullptr, path, stream);
}

} // namespace detail

/// Reads one value that `save` has written from the `std::istream` `in`, and puts it on the current
/// device.
///
/// The file has the counts of a root that is a pointer. If the value was uploaded with a function
/// that describes it, pass that as `fn`. The file is not trusted: if it is cut short, damaged, of
/// another type or of a later version, the error has the kind `invalid_data` and says which.
template <class T, class In, class... Fn>
[[nodiscard]] OnDevice<T> restore(In&& in, const Fn&... fn) {
    using Source = std::remove_reference_t<In>;
    if (!in)
        throw Error(ErrorKind::backend,
                    "the file cannot be read: its stream is not open, or has failed");
    const auto read = [](void* state, std::uint8_t* bytes, std::size_t n,
                         const detail::abi::Call* call) noexcept {
        Source& source = *static_cast<Source*>(state);
        const auto get = [&] {
            detail::use_quietly(source, [&] { source.read(reinterpret_cast<char*>(bytes), n); });
            if (source.bad())
                throw Error(ErrorKind::backend, "the file cannot be read: its stream has failed");
        };
        return detail::run_callback(call, get) ? std::int64_t(source.gcount()) : -1;
    };
    const detail::abi::ByteStream bytes{std::addressof(in), read};
    const auto make = [&](const detail::Call& call, const detail::abi::HandleType& type) {
        return call.check(detail::abi::nestra_abi2_restore(&call, &type, &bytes));
    };
    return detail::Copies::build<T>(make, fn...);
}

} // namespace nestra
