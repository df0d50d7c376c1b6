// The device types of Rust's maps and sets, which are arrays of entries sorted by key. The host
// must sort by the same order, which its `Key` trait defines.
#pragma once

#include <nestra/containers.cuh>

namespace nestra {
namespace detail {

/// Borrowed text, which lets a kernel look up a `String` key without allocating one.
struct StringView {
    const char* start;
    size_t length;

    __device__ size_t size() const { return length; }
    __device__ const char* data() const { return start; }
};

/// The three-way comparison of keys. The result is negative if `a < b`, zero if the keys are equal,
/// and positive otherwise. Structs and sequences compare lexicographically.
struct Compare {
    template <class T> __device__ int operator()(const T& a, const T& b) const {
        if constexpr (__is_class(T))
            return parts(a, b);
        else
            return a < b ? -1 : b < a;
    }
    __device__ int operator()(char a, char b) const { return (unsigned char)a - (unsigned char)b; }
    __device__ int operator()(const String& a, const String& b) const { return elements(a, b); }
    __device__ int operator()(const String& a, const StringView& b) const { return elements(a, b); }

  private:
    template <class T> __device__ int parts(const T& a, const T& b) const {
        return a.nestra_order(*this, b);
    }
    template <class T> __device__ int parts(const Vec<T>& a, const Vec<T>& b) const {
        return elements(a, b);
    }
    template <class T, size_t N>
    __device__ int parts(const Array<T, N>& a, const Array<T, N>& b) const {
        if constexpr (N > 0)
            return elements(a, b);
        else
            return 0;
    }

    template <class A, class B> __device__ int elements(const A& a, const B& b) const {
        for (size_t i = 0; i < a.size() && i < b.size(); i++)
            if (int order = (*this)(a.data()[i], b.data()[i]))
                return order;
        return (*this)(a.size(), b.size());
    }
};

/// Enables an overload only if `K` is an integer type and `N` is a number type.
template <class K, class N> using IfNumbers = decltype(K() % 1 + N() * 1);

/// The base class of maps and sets. `Self::key_of` returns the key of an entry.
template <class Self, class K, class Entry> class SortedEntries {
  public:
    /// Returns the number of entries.
    __device__ size_t size() const { return entries_.size(); }
    /// Returns true if there are no entries.
    __device__ bool empty() const { return entries_.empty(); }

    /// Iterates over the entries in the order of their keys.
    __device__ const Entry* begin() const { return entries_.begin(); }
    __device__ const Entry* end() const { return entries_.end(); }

    /// Returns true if there is an entry for `key`, which may be anything that `find` accepts.
    __device__ bool contains(const K& key) const { return search(key) != nullptr; }
    template <class Char> __device__ bool contains(const Char* key) const {
        return search(key) != nullptr;
    }
    template <class N, class Key = K, class = IfNumbers<Key, N>>
    __device__ bool contains(N key) const {
        return search_number(key) != nullptr;
    }

    template <class Visit> __device__ void nestra_parts(Visit& visit) { visit(entries_); }

  protected:
    /// Returns the entry for `key` by binary search, or null.
    template <class Key> __device__ Entry* search(const Key& key) const {
        const Entry* first = begin();
        for (size_t count = size(); count > 0;) {
            const Entry* middle = first + count / 2;
            int order = Compare{}(Self::key_of(*middle), key);
            if (order == 0)
                return const_cast<Entry*>(middle);
            first = order < 0 ? middle + 1 : first;
            count = order < 0 ? count - count / 2 - 1 : count / 2;
        }
        return nullptr;
    }

    __device__ Entry* search(const char* text) const {
        size_t length = 0;
        while (text[length])
            length++;
        return search(StringView{text, length});
    }

    /// Searches for a number of another type. A number that `K` cannot represent matches no entry.
    /// The exception is a `char` for one-byte keys, which counts as a byte whatever its sign.
    template <class N> __device__ Entry* search_number(N number) const {
        using Integer = decltype(+number);
        static_assert(Integer(1) / 2 == 0, "the keys are integers; round this one first");
        K key = K(number);
        bool same = Integer(key) == number && (key > K(0)) == (number > N(0));
        return same || (is_same<N, char> && sizeof(K) == 1) ? search(key) : nullptr;
    }

    Vec<Entry> entries_;
};

} // namespace detail

/// One entry of a `Map`.
template <class K, class V> struct MapEntry {
    const K key;
    V value;

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        visit(const_cast<K&>(key));
        visit(value);
    }
};

/// A Rust `HashMap` or `BTreeMap`. A kernel can change the values, but not the keys.
/// @note Any number of threads may look up keys at once. They may share a value only if none writes
///       it, or if all use atomics.
template <class K, class V> class Map : public detail::SortedEntries<Map<K, V>, K, MapEntry<K, V>> {
    using Base = detail::SortedEntries<Map, K, MapEntry<K, V>>;

  public:
    /// Returns the value for `key`, or null if there is none. The pointer is not checked. A lookup
    /// takes about `log2(size())` comparisons. A map with `String` keys also accepts NUL-terminated
    /// text, and a map with integer keys accepts an integer of any type.
    __device__ V* find(const K& key) { return value_of(this->search(key)); }
    __device__ const V* find(const K& key) const { return value_of(this->search(key)); }
    template <class Char> __device__ V* find(const Char* key) {
        return value_of(this->search(key));
    }
    template <class Char> __device__ const V* find(const Char* key) const {
        return value_of(this->search(key));
    }
    template <class N, class Key = K, class = detail::IfNumbers<Key, N>> __device__ V* find(N key) {
        return value_of(this->search_number(key));
    }
    template <class N, class Key = K, class = detail::IfNumbers<Key, N>>
    __device__ const V* find(N key) const {
        return value_of(this->search_number(key));
    }

    using Base::begin;
    using Base::end;
    __device__ MapEntry<K, V>* begin() { return this->entries_.begin(); }
    __device__ MapEntry<K, V>* end() { return this->entries_.end(); }

  private:
    friend Base;
    __device__ static const K& key_of(const MapEntry<K, V>& entry) { return entry.key; }
    __device__ static V* value_of(MapEntry<K, V>* entry) { return entry ? &entry->value : nullptr; }
};

/// A Rust `HashSet` or `BTreeSet`. A kernel cannot change the keys.
template <class K> class Set : public detail::SortedEntries<Set<K>, K, K> {
  public:
    /// Returns the set's own copy of `key`, or null if there is none. It accepts the same keys as
    /// `Map::find`.
    __device__ const K* find(const K& key) const { return this->search(key); }
    template <class Char> __device__ const K* find(const Char* key) const {
        return this->search(key);
    }
    template <class N, class Key = K, class = detail::IfNumbers<Key, N>>
    __device__ const K* find(N key) const {
        return this->search_number(key);
    }

  private:
    friend detail::SortedEntries<Set, K, K>;
    __device__ static const K& key_of(const K& key) { return key; }
};

} // namespace nestra
