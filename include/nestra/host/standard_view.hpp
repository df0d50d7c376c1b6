// How kernels read the standard library's strings, slices, optionals, variants, tuples and maps.
#pragma once

#include "error.hpp"
#include "members.hpp"
#include "standard_layout.hpp"
#include "view.hpp"

// Code that calls the user's comparison or hash is marked `__device__` only, and not `__host__`.
// nvcc then refuses a host function there, where it would otherwise drop the call with a warning.
#ifdef __CUDACC__
#define NESTRA_DETAIL_DEVICE __device__
#else
#define NESTRA_DETAIL_DEVICE
#endif

namespace nestra {

namespace detail {

/// A `To` that is const if `From` is.
template <class To, class From>
using ConstLike = std::conditional_t<std::is_const_v<From>, const To, To>;

/// The `To` at an offset in `object`.
template <class To, class From>
NESTRA_DETAIL_HOST_DEVICE ConstLike<To, From>* part_at(From& object, std::size_t offset) {
    return reinterpret_cast<ConstLike<To, From>*>(
        &reinterpret_cast<ConstLike<char, From>&>(object) + offset);
}

template <class To = std::size_t, class From>
NESTRA_DETAIL_HOST_DEVICE To word_at(const From& object, std::size_t number) {
    return load_words<To>(part_at<char>(object, 8 * number));
}

template <bool condition> using Where = std::enable_if_t<condition, int>;

} // namespace detail

/// The characters of a `std::string` or a `std::string_view`, with all that a `View` has.
template <class C> class StringView : public View<C> {
    using Text = StringView<const std::remove_const_t<C>>;

  public:
    NESTRA_DETAIL_HOST_DEVICE StringView(C* start, std::size_t size) : View<C>(start, size) {}
    /// Text that ends in NUL, such as a literal.
    NESTRA_DETAIL_HOST_DEVICE StringView(C* text) : View<C>(text, length(text)) {}
    template <class D, detail::Where<std::is_same_v<const D, C>> = 0>
    NESTRA_DETAIL_HOST_DEVICE StringView(const StringView<D>& other)
        : View<C>(other.data(), other.size()) {}

    /// Negative, zero or positive, as this text sorts before, with or after `other`.
    NESTRA_DETAIL_HOST_DEVICE int compare(Text other) const {
        using Code = std::conditional_t<sizeof(C) == 1, unsigned char, C>;
        for (std::size_t i = 0; i < this->size() && i < other.size(); ++i)
            if (const Code a = this->data()[i], b = other.data()[i]; a != b)
                return a < b ? -1 : 1;
        return (this->size() > other.size()) - (this->size() < other.size());
    }

  private:
    NESTRA_DETAIL_HOST_DEVICE static std::size_t length(const C* text) {
        std::size_t size = 0;
        while (text[size])
            ++size;
        return size;
    }
};

#define NESTRA_DETAIL_COMPARE_STRINGS(op)                                                          \
    template <class C, class D>                                                                    \
    NESTRA_DETAIL_HOST_DEVICE bool operator op(StringView<C> a, StringView<D> b) {                 \
        return a.compare(b) op 0;                                                                  \
    }                                                                                              \
    template <class C>                                                                             \
    NESTRA_DETAIL_HOST_DEVICE bool operator op(StringView<C> a, const std::remove_const_t<C>* b) { \
        return a.compare(b) op 0;                                                                  \
    }                                                                                              \
    template <class C>                                                                             \
    NESTRA_DETAIL_HOST_DEVICE bool operator op(const std::remove_const_t<C>* a, StringView<C> b) { \
        return 0 op b.compare(a);                                                                  \
    }
NESTRA_DETAIL_COMPARE_STRINGS(==)
NESTRA_DETAIL_COMPARE_STRINGS(!=)
NESTRA_DETAIL_COMPARE_STRINGS(<)
#undef NESTRA_DETAIL_COMPARE_STRINGS

/// The characters of a string. Kernels may change them, unless the string is const.
template <class S, detail::Where<detail::is_string<std::remove_const_t<S>>> = 0>
NESTRA_DETAIL_HOST_DEVICE auto view(S& string) {
    using C = detail::ConstLike<typename S::value_type, S>;
    using Layout = detail::layout::String<typename S::value_type>;
    C* const inside = detail::part_at<C>(string, Layout::inline_offset);
    const unsigned first_byte = *detail::part_at<unsigned char>(string, 0);
    if (detail::layout::is_libcxx && first_byte % 2 == 0)
        return StringView<C>(inside, first_byte / 2);
    C* const data = detail::word_at<C*>(string, Layout::data_word);
    return StringView<C>(data ? data : inside, detail::word_at(string, Layout::size_word));
}

template <class C, class Traits>
NESTRA_DETAIL_HOST_DEVICE StringView<const C> view(const std::basic_string_view<C, Traits>& text) {
    using Layout = detail::layout::Slice<std::basic_string_view<C, Traits>>;
    return {detail::word_at<const C*>(text, Layout::data_word),
            detail::word_at(text, Layout::size_word)};
}

template <class C> NESTRA_DETAIL_HOST_DEVICE StringView<C> view(const StringView<C>& other) {
    return other;
}

#ifdef __cpp_lib_span
template <class T, std::size_t N>
NESTRA_DETAIL_HOST_DEVICE View<T> view(const std::span<T, N>& span) {
    return {detail::word_at<T*>(span, 0), N == SIZE_MAX ? detail::word_at(span, 1) : N};
}
#endif

template <class T, std::size_t N> NESTRA_DETAIL_HOST_DEVICE View<T> view(std::array<T, N>& array) {
    return {detail::part_at<T>(array, 0), N};
}
template <class T, std::size_t N>
NESTRA_DETAIL_HOST_DEVICE View<const T> view(const std::array<T, N>& array) {
    return {detail::part_at<T>(array, 0), N};
}

namespace detail {

/// Names the protected members of a Thrust vector. Device code reads those, because `data()` and
/// `size()` are host functions in the Thrust of CUDA 12.0.
template <class V> struct ThrustMembers : V::vector_base {
    using Base = typename V::vector_base;
    using Base::m_size;
    using Base::m_storage;
};

template <class V, class = void> inline constexpr bool is_thrust_vector = false;
template <class V>
inline constexpr bool is_thrust_vector<V, std::void_t<typename V::vector_base>> = true;

} // namespace detail

/// The elements of a `thrust::device_vector`, or of any class whose `data()` gives such a pointer
/// class.
template <class V, class Pointer = decltype(std::declval<V&>().data().get())>
NESTRA_DETAIL_HOST_DEVICE View<std::remove_pointer_t<Pointer>> view(V& vector) {
    if constexpr (detail::is_thrust_vector<V>) {
        using Members = detail::ThrustMembers<std::remove_const_t<V>>;
        return {(vector.*&Members::m_storage).data().get(), vector.*&Members::m_size};
    } else {
        return {vector.data().get(), vector.size()};
    }
}

/// The pointer in a `std::shared_ptr`, which may be null.
template <class T> NESTRA_DETAIL_HOST_DEVICE T* view(const std::shared_ptr<T>& shared) {
    return detail::word_at<T*>(shared, 0);
}

/// A pointer to the value of a `std::optional`, or null.
template <class O, detail::Where<detail::is_optional<std::remove_const_t<O>>> = 0>
NESTRA_DETAIL_HOST_DEVICE auto* view(O& optional) {
    const bool has_value = *detail::part_at<char>(optional, detail::layout::optional_flag<O>);
    return has_value ? detail::part_at<typename O::value_type>(optional, 0) : nullptr;
}

/// The value of a `std::variant`. V may be const.
template <class V> class VariantView {
    using Variant = std::remove_const_t<V>;

  public:
    NESTRA_DETAIL_HOST_DEVICE explicit VariantView(V& variant) : variant_(&variant) {}

    /// The number of the alternative that the variant holds.
    NESTRA_DETAIL_HOST_DEVICE std::size_t index() const {
        return *detail::part_at<unsigned char>(*variant_, detail::layout::variant_index<Variant>);
    }

    /// A pointer to the alternative with the number I, or null if the variant holds another.
    template <std::size_t I> NESTRA_DETAIL_HOST_DEVICE auto* get_if() const {
        using T = std::variant_alternative_t<I, Variant>;
        return index() == I ? detail::part_at<T>(*variant_, 0) : nullptr;
    }

    /// The same for the alternative of the type T.
    template <class T, std::size_t I = 0> NESTRA_DETAIL_HOST_DEVICE auto* get_if() const {
        static_assert(I < std::variant_size_v<Variant>,
                      "nestra: the variant has no such alternative");
        if constexpr (std::is_same_v<T, std::variant_alternative_t<I, Variant>>)
            return get_if<I>();
        else
            return get_if<T, I + 1>();
    }

  private:
    V* variant_;
};

template <class V, detail::Where<detail::is_variant<std::remove_const_t<V>>> = 0>
NESTRA_DETAIL_HOST_DEVICE VariantView<V> view(V& variant) {
    return VariantView<V>(variant);
}

/// The elements of a `std::tuple`. T may be const.
template <class T> class TupleView {
    using Tuple = std::remove_const_t<T>;

  public:
    NESTRA_DETAIL_HOST_DEVICE explicit TupleView(T& tuple) : tuple_(&tuple) {}

    template <std::size_t I> NESTRA_DETAIL_HOST_DEVICE auto& get() const {
        return *detail::part_at<std::tuple_element_t<I, Tuple>>(
            *tuple_, detail::layout::tuple_offset<Tuple, I>);
    }

  private:
    T* tuple_;
};

template <class T, detail::Where<detail::is_tuple<std::remove_const_t<T>>> = 0>
NESTRA_DETAIL_HOST_DEVICE TupleView<T> view(T& tuple) {
    return TupleView<T>(tuple);
}

namespace detail {

template <class T> inline constexpr bool is_view = false;
template <class T> inline constexpr bool is_view<View<T>> = true;

template <class A, class B> NESTRA_DETAIL_DEVICE int compare_keys(const A& a, const B& b);

template <std::size_t I, class T>
NESTRA_DETAIL_DEVICE int compare_elements(const T& a, const T& b) {
    if constexpr (I == std::tuple_size_v<T>)
        return 0;
    else if (const int order = compare_keys(view(a).template get<I>(), view(b).template get<I>()))
        return order;
    else
        return compare_elements<I + 1>(a, b);
}

/// Negative, zero or positive, as `std::less` would sort `a` before, with or after `b`.
template <class A, class B> NESTRA_DETAIL_DEVICE int compare_keys(const A& a, const B& b) {
    if constexpr (is_string<A> || is_string_view<A>) {
        if constexpr (std::is_class_v<B>)
            return view(a).compare(view(b));
        else
            return view(a).compare(b);
    } else if constexpr (is_pair<A>) {
        const int order = compare_keys(a.first, b.first);
        return order ? order : compare_keys(a.second, b.second);
    } else if constexpr (is_tuple<A>) {
        return compare_elements<0>(a, b);
    } else if constexpr (is_vector<A> || is_fixed_array<A> || is_view<A>) {
        const auto x = view(a);
        const auto y = view(b);
        for (std::size_t i = 0; i < x.size() && i < y.size(); ++i)
            if (const int order = compare_keys(x.data()[i], y.data()[i]))
                return order;
        return (x.size() > y.size()) - (x.size() < y.size());
    } else {
        return (b < a) - (a < b);
    }
}

using layout::is_scalar_key;

template <class T> inline constexpr bool is_number_tuple = false;
template <class A, class B>
inline constexpr bool is_number_tuple<std::pair<A, B>> = is_scalar_key<A> && is_scalar_key<B>;
template <class... E>
inline constexpr bool is_number_tuple<std::tuple<E...>> = (is_scalar_key<E> && ...);

/// A pair or a tuple of numbers that a kernel writes in braces. Their own constructors are host
/// functions.
template <class Key> class BracedKey {
  public:
    NESTRA_DETAIL_HOST_DEVICE BracedKey(const Key& key) {
        __builtin_memcpy(bytes_, &key, sizeof key);
    }
    template <class A, class B>
    NESTRA_DETAIL_HOST_DEVICE BracedKey(const std::pair<A, B>& key)
        : BracedKey(key.first, key.second) {}
    template <class... E,
              Where<sizeof...(E) == std::tuple_size_v<Key> && (is_scalar_key<E> && ...)> = 0>
    NESTRA_DETAIL_HOST_DEVICE BracedKey(E... elements) {
        store<0>(elements...);
    }

    NESTRA_DETAIL_HOST_DEVICE operator const Key&() const { return *part_at<Key>(bytes_, 0); }

  private:
    template <std::size_t I, class First, class... Rest>
    NESTRA_DETAIL_HOST_DEVICE void store(First first, Rest... rest) {
        const std::tuple_element_t<I, Key> element = first;
        if constexpr (is_pair<Key>)
            __builtin_memcpy(bytes_ + (I == 0 ? 0 : offsetof(Key, second)), &element,
                             sizeof element);
        else
            __builtin_memcpy(bytes_ + layout::tuple_offset<Key, I>, &element, sizeof element);
        if constexpr (sizeof...(Rest) > 0)
            store<I + 1>(rest...);
    }

    alignas(Key) unsigned char bytes_[sizeof(Key)];
};

template <class... M> constexpr bool have_no_address(Types<M...>) {
    return ((is_plain<M>() || layout::has_known_order<M>) && ...);
}

/// Whether the order or the hash of a K may depend on an address, which is another on the device.
template <class K> constexpr bool may_hold_address() {
    if constexpr (have_no_address(Types<K>{}))
        return false;
    else if constexpr (!is_described<K> && reflect::is_bindable<K>())
        return !have_no_address(reflect::MemberTypes<K>{});
    else
        return true;
}

/// An entry of a map. Unlike a `std::pair`, it can be bound to two names in a kernel.
template <class K, class V> struct [[gnu::may_alias]] StdMapEntry {
    const K first;
    V second;
};

/// What differs between a set and a map: the type of an entry, its key, and what `find` returns.
template <class M, bool = is_set<std::remove_const_t<M>>> struct MapParts {
    using Entry = const typename M::key_type;
    NESTRA_DETAIL_HOST_DEVICE static Entry& key(Entry& entry) { return entry; }
    NESTRA_DETAIL_HOST_DEVICE static Entry* found(Entry* entry) { return entry; }
};
template <class M> struct MapParts<M, false> {
    using Entry = ConstLike<StdMapEntry<typename M::key_type, typename M::mapped_type>, M>;
    NESTRA_DETAIL_HOST_DEVICE static auto& key(Entry& entry) { return entry.first; }
    NESTRA_DETAIL_HOST_DEVICE static auto* found(Entry* entry) {
        return entry ? &entry->second : nullptr;
    }
};

} // namespace detail

/// The entries of a map or a set, ordered or not, on the device. M may be const.
template <class M> class MapView {
    using Map = std::remove_const_t<M>;
    using Key = typename M::key_type;
    using Parts = detail::MapParts<M>;
    using Layout = detail::layout::Map<Map>;
    using KeyArgument =
        std::conditional_t<detail::is_number_tuple<Key>, detail::BracedKey<Key>, Key>;

  public:
    /// A key for a set, and else a struct of `first` and `second`.
    using value_type = typename Parts::Entry;

    struct Iterator {
        NESTRA_DETAIL_HOST_DEVICE value_type& operator*() const { return **at; }
        NESTRA_DETAIL_HOST_DEVICE value_type* operator->() const { return *at; }
        NESTRA_DETAIL_HOST_DEVICE Iterator& operator++() { return ++at, *this; }
        NESTRA_DETAIL_HOST_DEVICE bool operator==(Iterator other) const { return at == other.at; }
        NESTRA_DETAIL_HOST_DEVICE bool operator!=(Iterator other) const { return at != other.at; }

        value_type* const* at;
    };

    NESTRA_DETAIL_HOST_DEVICE explicit MapView(M& map)
        : entries_(detail::word_at<value_type* const*>(map, 0)),
          size_(detail::word_at(map, Layout::size_word)) {
#ifndef __CUDA_ARCH__
        if (detail::word_at(map, 1) >> Layout::tag_shift != Layout::tag)
            throw Error(ErrorKind::invalid_argument,
                        "a view of a map or a set works only in a kernel; "
                        "on the host, use the container's own members");
#endif
    }

    NESTRA_DETAIL_HOST_DEVICE std::size_t size() const { return size_; }
    NESTRA_DETAIL_HOST_DEVICE bool empty() const { return size_ == 0; }
    /// The iterators. Those of an ordered container have its order.
    NESTRA_DETAIL_HOST_DEVICE Iterator begin() const { return {entries_}; }
    NESTRA_DETAIL_HOST_DEVICE Iterator end() const { return {entries_ + size_}; }

    /// A pointer to the value for `key`, or to the key in a set, or null. It takes a binary search.
    NESTRA_DETAIL_HOST_DEVICE auto* find(const KeyArgument& key) const {
        return Parts::found(entry<Key>(key));
    }
    NESTRA_DETAIL_HOST_DEVICE bool contains(const KeyArgument& key) const {
        return entry<Key>(key);
    }

    template <class Like> NESTRA_DETAIL_HOST_DEVICE auto& operator[](const Like&) const {
        static_assert(
            detail::always_false<Like>,
            "nestra: use find(key), which gives a pointer or null. A kernel cannot add a key");
        return *Parts::found(*entries_);
    }

    /// The same for keys that kernels cannot make: a literal or a view stands for a string or a
    /// vector.
    template <class Like, class K = Key,
              detail::Where<detail::is_string<K> || detail::is_string_view<K> ||
                            detail::is_vector<K>> = 0>
    NESTRA_DETAIL_HOST_DEVICE auto* find(const Like& key) const {
        return Parts::found(entry(key));
    }
    template <class Like, class K = Key,
              detail::Where<detail::is_string<K> || detail::is_string_view<K> ||
                            detail::is_vector<K>> = 0>
    NESTRA_DETAIL_HOST_DEVICE bool contains(const Like& key) const {
        return entry(key);
    }

  private:
    template <class Like>
    NESTRA_DETAIL_HOST_DEVICE value_type* entry([[maybe_unused]] const Like& key) const {
#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
        return nullptr; // The constructor has thrown.
#else
        std::size_t low = 0, high = size_;
        while (low < high) {
            const std::size_t middle = low + (high - low) / 2;
            if (order(Parts::key(*entries_[middle]), key) < 0)
                low = middle + 1;
            else
                high = middle;
        }
        for (; low < size_ && order(Parts::key(*entries_[low]), key) == 0; ++low)
            if (is_equal(Parts::key(*entries_[low]), key))
                return entries_[low];
        // The entries are in the order that they had with the host's addresses.
        if constexpr (may_hold_address)
            for (value_type& other : *this)
                if (order(Parts::key(other), key) == 0 && is_equal(Parts::key(other), key))
                    return &other;
        return nullptr;
#endif
    }

    template <class Like> NESTRA_DETAIL_DEVICE static int order(const Key& a, const Like& b) {
        using detail::layout::is_functor;
        if constexpr (by_hash)
            return detail::compare_keys(typename M::hasher{}(a), typename M::hasher{}(b));
        else if constexpr (detail::is_unordered<Map>)
            return detail::compare_keys(a, b);
        else if constexpr (is_functor<typename M::key_compare, std::less, Key>)
            return detail::compare_keys(a, b);
        else if constexpr (is_functor<typename M::key_compare, std::greater, Key>)
            return -detail::compare_keys(a, b);
        else
            return typename M::key_compare{}(b, a) - typename M::key_compare{}(a, b);
    }

    /// Tells apart keys that have the same place in the order, as those of one hash do.
    template <class Like>
    NESTRA_DETAIL_DEVICE static bool is_equal([[maybe_unused]] const Key& a,
                                              [[maybe_unused]] const Like& b) {
        if constexpr (!by_hash)
            return true;
        else if constexpr (detail::layout::is_functor<typename M::key_equal, std::equal_to, Key>)
            return a == b;
        else
            return typename M::key_equal{}(a, b);
    }

    static constexpr bool by_hash = detail::layout::is_sorted_by_hash<Map>();
    static constexpr bool may_hold_address = detail::may_hold_address<Key>();

    value_type* const* entries_;
    std::size_t size_;
};

template <class M, detail::Where<detail::is_map<std::remove_const_t<M>>> = 0>
NESTRA_DETAIL_HOST_DEVICE MapView<M> view(M& map) {
    return MapView<M>(map);
}

template <class T> NESTRA_DETAIL_HOST_DEVICE auto view(T* const& pointer) {
    static_assert(detail::always_false<T>,
                  "nestra: write view(*p), since a view is of a container and not of a pointer");
    return view(*pointer);
}

} // namespace nestra
