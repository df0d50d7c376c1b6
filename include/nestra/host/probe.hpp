// Finds the pointers in a type by reflection, so that the library can refuse a `describe` that
// forgets one.
//
// An aggregate is initialised from probes, which convert to any type. A probe gives a sentinel
// value to a pointer, and zero to a number, so the sentinels in the resulting object show the
// pointers' offsets. A union or a class with constructors cannot be probed. It gets a sentinel that
// marks it as hidden, and the library scans the program's values there, and only there.
#pragma once
// Partial initialisers draw warnings that would be noise in the user's build.
#pragma GCC system_header

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <new>

#include "outline.hpp"
#include "tails.hpp"

#ifdef __has_builtin
#define NESTRA_DETAIL_HAS_BUILTIN(name) __has_builtin(name)
#else
#define NESTRA_DETAIL_HAS_BUILTIN(name) 0
#endif

namespace nestra::detail::reflect {

/// A sentinel is this tag, with a `Field`'s kinds and its size in the low bits.
inline constexpr std::uint64_t sentinel_tag = 0xA5C3'F00D'5800'0000, max_field_bytes = 0xFF'FFFF;
inline constexpr std::uint64_t kind_pointer = 1 << 24, kind_hidden = 2 << 24, kind_union = 4 << 24;
inline constexpr std::uint64_t all_kinds = kind_pointer | kind_hidden | kind_union;

/// Some bytes of a type that a description must mention (`kind_pointer`), or whose values are
/// scanned (`kind_hidden`), or both.
struct Field {
    std::size_t offset, bytes;
    std::uint64_t kinds;
};

struct Findings {
    /// Sorted by offset.
    std::vector<Field> fields;
    /// Objects that hold sentinels. They are never destroyed, because a destructor would take a
    /// sentinel for a real pointer.
    std::vector<void*> leaked_objects;
    /// What `member_outline` gives.
    std::string outline;

    bool has_unsized_array = false;
    /// Whether the type, or the struct that is its last member, ends in an array of one element
    /// that holds no known pointer.
    bool has_short_tail = false;
    /// Whether some member may hold a pointer that no probe has reached.
    bool is_incomplete = false;

    bool has_pointer() const {
        const auto is_pointer = [](const Field& it) { return it.kinds & kind_pointer; };
        return std::any_of(fields.begin(), fields.end(), is_pointer);
    }
};

template <class T> const Findings& findings();

/// Overwrites a word of a sample object. A member's initialiser may have allocated what the word
/// pointed to, so the word is kept where a leak checker finds it.
[[gnu::noinline]] inline void write_sentinel(void* at, std::uint64_t sentinel) {
    struct Kept {
        std::uint64_t word;
        const Kept* next;
    };
    static std::atomic<const Kept*> all{nullptr};
    std::uint64_t word;
    std::memcpy(&word, at, sizeof word);
    std::memcpy(at, &sentinel, sizeof sentinel);
    if (word != 0) {
        auto* kept = new Kept{word, nullptr};
        kept->next = all.exchange(kept);
    }
}

/// Writes a sentinel to the start of each field of the T at `object`.
template <class T> void write_sentinels(void* object) {
    for (auto [offset, bytes, kinds] : findings<T>().fields) {
        const std::uint64_t sentinel = sentinel_tag | kinds | std::min(bytes, max_field_bytes);
        write_sentinel(static_cast<char*>(object) + offset, sentinel);
    }
}

template <class T> T with_sentinels() {
    T value{};
    write_sentinels<T>(std::addressof(value));
    return value;
}

/// Whether a T is a union that can be made from bytes. An anonymous union can be made in no other
/// way, since it can be neither copied nor moved.
template <class T>
inline constexpr bool is_made_from_bytes =
    NESTRA_DETAIL_HAS_BUILTIN(__builtin_bit_cast) &&
    std::conjunction_v<std::is_union<T>, std::is_trivially_copyable<T>>;

/// Whether `T()` makes a T. The condition names unions because GCC can construct an anonymous
/// union, although its `is_default_constructible` says otherwise.
template <class T, class = void> inline constexpr bool has_default = false;
template <class T>
inline constexpr bool has_default<T, decltype(void(T()))> =
    std::is_default_constructible_v<T> || std::is_union_v<T>;

template <class T> constexpr bool may_hold_pointers();

/// Set by a probe that has left a member without the sentinels that it should have.
inline thread_local bool has_missed_member = false;

/// What is known of the member, or the element of an array, that a probe has initialised last.
inline thread_local const Findings* last_probed = nullptr;

/// Converts to the type of whichever member it initialises.
struct Probe : Uncopyable {
    template <class T, std::enable_if_t<has_default<T> || is_made_from_bytes<T>, int> = 0>
    operator T() && {
        [[maybe_unused]] const bool is_marked = probed_members->add<Unqualified<T>>();
        if constexpr (is_record<T> || is_pointer<T>)
            last_probed = &findings<Unqualified<T>>();
        else
            last_probed = nullptr;
        if constexpr (is_pointer<T>) {
            return reinterpret_cast<T>(sentinel_tag | kind_pointer | sizeof(T) | is_marked);
        } else if constexpr (MemberList::is_markable<Unqualified<T>>) {
            Unqualified<T> number{};
            std::memcpy(&number, &is_marked, 1);
            return number;
#if NESTRA_DETAIL_HAS_BUILTIN(__builtin_bit_cast)
        } else if constexpr (is_made_from_bytes<T>) {
            std::array<unsigned char, sizeof(T)> bytes{};
            write_sentinels<T>(bytes.data());
            return __builtin_bit_cast(T, bytes);
#endif
        } else if constexpr ((is_record<T> || std::is_member_function_pointer_v<T>) &&
                             std::is_move_constructible_v<T>) {
            return with_sentinels<T>();
        } else {
            has_missed_member |= may_hold_pointers<T>() && alignof(T) >= alignof(void*);
            return T();
        }
    }
};

/// A `std::optional` takes no `Probe`, since its own constructor could convert that just as well.
struct OptionalProbe {
    template <class T, std::enable_if_t<std::is_move_constructible_v<T>, int> = 0>
    operator std::optional<T>() && {
        probed_members->add<std::optional<T>>();
        last_probed = &findings<std::optional<T>>();
        return with_sentinels<std::optional<T>>();
    }
    template <class M, std::enable_if_t<has_constructors<M> && !is_optional<M>, int> = 0>
    operator M() && = delete;
};

/// Appends the sentinels of `object` whose offsets are greater than those in `fields`.
[[gnu::noinline]] inline void collect_sentinels(const void* object, std::size_t size,
                                                std::size_t step, std::vector<Field>& fields) {
    for (std::size_t at = 0; at + sizeof sentinel_tag <= size; at += step) {
        std::uint64_t word;
        std::memcpy(&word, static_cast<const char*>(object) + at, sizeof word);
        if ((word & ~(all_kinds | max_field_bytes)) == sentinel_tag &&
            (fields.empty() || fields.back().offset < at))
            fields.push_back({at, word & max_field_bytes, word & all_kinds});
    }
}

/// Makes a T at `object` from N probes of the type P, which follow K skipped members.
template <class T, class P, std::size_t K, std::size_t N> void initialize(void* object) {
    Initializers<K, T, P, N>::template make<T, P>(object, std::make_index_sequence<N>{});
}

/// Whether the member of T that has not taken probe N is an array of length 0. In a C struct, the
/// only other such member has a constructor that takes any type, and so takes a zero.
template <class T, class Probe, std::size_t K, std::size_t N> constexpr bool is_next_empty_array() {
    if constexpr (K == 0 && N < max_probes && std::is_trivial_v<T> &&
                  has_more_members<T, Probe, K, N>)
        return !next_takes_zero<T, Probe, 0, N>;
    else
        return false;
}

/// Probes the members of T from member K on. If one initialiser cannot reach the last member, this
/// goes on from member K + 1.
template <class T, class Probe, class OptionalProbe, std::size_t K = 0>
void probe(Findings& found, MemberList& members) {
    constexpr std::size_t n = count_probes<T, Probe, K>(), probes = std::max<std::size_t>(n, 1);
    using P = std::conditional_t<n == 0, OptionalProbe, Probe>;
    constexpr bool is_probed = accepts_probes<T, P, K, probes>,
                   has_more = has_more_members<T, Probe, K, n>;
    found.is_incomplete |= has_more && (!is_probed || K + 1 == max_skipped);
    if constexpr (is_probed) {
        void* object = ::operator new(sizeof(T), std::align_val_t{alignof(T)});
        std::memset(object, 0, sizeof(T));
        const bool had_missed = std::exchange(has_missed_member, false);
        const std::size_t known = found.fields.size();
        MemberList* const outer = std::exchange(probed_members, &members);
        initialize<T, P, K, probes>(object);
        if constexpr (!has_more) {
            // If the element holds pointers, the check for forgotten pointers makes a description
            // name it.
            constexpr bool is_short = has_short_tail<T>();
            found.has_short_tail = (is_short && !(last_probed && last_probed->has_pointer())) ||
                                   (last_probed && last_probed->has_short_tail);
        }
        collect_sentinels(object, sizeof(T), std::min(alignof(T), sizeof sentinel_tag),
                          found.fields);
        if constexpr (K == 0 && !has_more && std::is_trivially_destructible_v<T>)
            members.find_offsets(object, sizeof(T), initialize<T, P, K, probes>);
        members.end_initializer(n == max_probes && has_more, n == 0);
        probed_members = outer;
        // If the probes have run out in an array of pointers, that array may go on.
        found.is_incomplete |= std::exchange(has_missed_member, had_missed) ||
                               (has_more && found.fields.size() - known >= max_probes / 2);
        if (std::is_trivially_destructible_v<T> && std::is_trivially_default_constructible_v<T>)
            ::operator delete(object, std::align_val_t{alignof(T)});
        else
            found.leaked_objects.push_back(object);
    }
    if constexpr (has_more && (!is_probed || K + 1 == max_skipped))
        members.lose_track();
    if constexpr (is_next_empty_array<T, Probe, K, n>())
        found.has_unsized_array = true;
    else if constexpr (K + 1 < max_skipped && has_more)
        probe<T, Probe, OptionalProbe, K + 1>(found, members);
    else if constexpr (K == 0 && !is_probed)
        found.is_incomplete = true;
}

/// Has the values scanned in all of an aggregate of `size` bytes where the probes have found
/// nothing.
[[gnu::noinline]] inline void hide_gaps(std::vector<Field>& fields, std::size_t size) {
    constexpr std::size_t word = sizeof(void*);
    std::size_t at = 0;
    fields.push_back({size, 0, 0});
    for (const Field& next : std::exchange(fields, {})) {
        if (at + word <= next.offset)
            fields.push_back({at, next.offset - at, kind_hidden});
        if (next.kinds)
            fields.push_back(next);
        at = (next.offset + next.bytes + word - 1) / word * word;
    }
}

/// A union beside nothing but pointers has no tag, so not even the program can tell from the struct
/// whether it holds a pointer. Such a union counts as one.
[[gnu::noinline]] inline void suspect_untagged_unions(std::vector<Field>& fields,
                                                      std::size_t size) {
    std::size_t bytes = 0;
    std::uint64_t kinds = 0;
    for (const Field& field : fields)
        if (field.kinds & (kind_pointer | kind_union))
            bytes += field.bytes, kinds |= field.kinds;
    for (Field& field : fields)
        if (bytes == size && (kinds & kind_pointer) && (field.kinds & kind_union))
            field.kinds |= kind_pointer;
}

template <class Member> void add_member(Findings& found, std::size_t at) {
    const Findings& member = findings<Unqualified<Member>>();
    for (auto [offset, bytes, kinds] : member.fields)
        found.fields.push_back({at + offset, bytes, kinds});
    found.has_unsized_array |= member.has_unsized_array;
}

/// Whether reflection has anything to say about a T.
template <class T> constexpr bool may_hold_pointers() {
    if constexpr (is_fixed_array<T>)
        return may_hold_pointers<typename FixedArray<T>::Element>();
    else if constexpr (is_optional<T>)
        return may_hold_pointers<Unqualified<typename T::value_type>>();
    else if constexpr (is_record<T>)
        return !is_known_plain(name_of<T>());
    else
        return is_pointer<T> || std::is_member_function_pointer_v<T>;
}

template <class T> void find(Findings& found) {
    constexpr bool can_hide = alignof(T) >= alignof(void*);
    if constexpr (!may_hold_pointers<T>()) {
    } else if constexpr (is_fixed_array<T>) {
        using Element = typename FixedArray<T>::Element;
        if (!findings<Element>().fields.empty())
            for (std::size_t at = 0; at + sizeof(Element) <= sizeof(T); at += sizeof(Element))
                add_member<Element>(found, at);
    } else if constexpr (is_pair<T>) {
        add_member<typename T::first_type>(found, 0);
        add_member<typename T::second_type>(found, offsetof(T, second));
    } else if constexpr (std::is_class_v<T> && std::is_aggregate_v<T>) {
        // nvcc's device pass does not need the probes, and can crash on a flexible array member.
#ifndef __CUDA_ARCH__
        MemberList members;
        // A reference would be bound to a temporary, whose destructor would meet a sentinel.
        if constexpr (may_have_reference<T>)
            found.is_incomplete = true;
        else if constexpr (sizeof(T) >= sizeof(void*) || std::is_trivially_copyable_v<T>)
            probe<T, Probe, OptionalProbe>(found, members);
        found.outline = members.text();
#endif
        if (can_hide && found.is_incomplete)
            hide_gaps(found.fields, sizeof(T));
        if constexpr (is_described<T>)
            suspect_untagged_unions(found.fields, sizeof(T));
    } else if constexpr (is_optional<T> && !is_opaque<T>()) {
        if (can_hide && !findings<Unqualified<typename T::value_type>>().fields.empty())
            found.fields.push_back({0, sizeof(T), kind_hidden});
    } else if constexpr (sizeof(T) < sizeof(void*)) {
    } else if constexpr (is_pointer<T> || is_container<T>) {
        found.fields.push_back({0, sizeof(T), kind_pointer});
    } else if constexpr (is_opaque<T>()) {
        found.fields.push_back({0, sizeof(T), kind_pointer | (can_hide ? kind_hidden : 0)});
    } else if constexpr (can_hide) {
        found.fields.push_back({0, sizeof(T), kind_hidden | (std::is_union_v<T> ? kind_union : 0)});
    }
}

/// What reflection finds in a T.
template <class T> const Findings& findings() {
    // This is never destroyed, because a global handle may be downloaded while the program ends.
    static const Findings* const made = [] {
        auto found = std::make_unique<Findings>();
        find<T>(*found);
        return found.release();
    }();
    return *made;
}

template <class T> const std::string& member_outline() { return findings<T>().outline; }

} // namespace nestra::detail::reflect
