// Describes an aggregate that has no `describe`, member by member.
//
// A structured binding names the members of most. One with a base or an anonymous union cannot be
// bound, so a sample object is initialised from probes instead, and sentinels show where its
// members are.
#pragma once
#pragma GCC system_header

#include "shape.hpp"

namespace nestra::detail::reflect {

/// Describes the member at `part`, or a base of the aggregate at `part`.
using DescribePart = void (*)(Reporter to, void* part);

/// The members and bases of an aggregate that need a call.
struct Parts {
    /// The `bytes` of each field is an index into `members`.
    Findings found;
    std::vector<DescribePart> members, bases;
};

/// The parts that the thread's probes add to.
inline thread_local Parts* probed_parts = nullptr;

/// Returns an M with a sentinel in its first word, by which the member is later found in the sample
/// object.
template <class M> M located() {
    M value{};
    const std::uint64_t sentinel = sentinel_tag | kind_pointer | probed_parts->members.size();
    probed_parts->members.push_back(
        [](Reporter to, void* at) { ByType::member(to, *static_cast<M*>(at)); });
    write_sentinel(std::addressof(value), sentinel);
    return value;
}

template <class T, class Base> void describe_base(Reporter to, void* at) {
    ByType::member(to, static_cast<Base&>(*static_cast<T*>(at)));
}

/// Converts to each member or base of T, and adds those that need a call to `probed_parts`.
template <class T> struct PartProbe : Uncopyable {
    template <class M, std::enable_if_t<has_default<M>, int> = 0> operator M() && {
        if constexpr (needs_no_call<M>() || sizeof(M) < sizeof sentinel_tag) {
            return M();
        } else if constexpr (std::is_base_of_v<M, T>) {
            auto& bases = probed_parts->bases;
            if (std::find(bases.begin(), bases.end(), describe_base<T, M>) == bases.end())
                bases.push_back(describe_base<T, M>);
            return M();
        } else {
            return located<M>();
        }
    }
};

/// The same for a `std::optional`, which takes no `PartProbe`.
struct OptionalPartProbe {
    template <class V> operator std::optional<V>() && {
        if constexpr (sizeof(std::optional<V>) < sizeof sentinel_tag)
            return std::nullopt;
        else
            return located<std::optional<V>>();
    }
    template <class M, std::enable_if_t<has_constructors<M> && !is_optional<M>, int> = 0>
    operator M() && = delete;
};

/// The parts of T, which the first call finds.
template <class T> const Parts& parts() {
    static const Parts* const made = [] {
        auto* found = probed_parts = new Parts;
        MemberList unused;
        probe<T, PartProbe<T>, OptionalPartProbe>(found->found, unused);
        return found;
    }();
    return *made;
}

template <class T> void describe_members(Reporter to, T& value) {
    constexpr bool ends_at_its_size = !has_short_tail<T>();
    static_assert(ends_at_its_size,
                  "nestra: this struct ends in an array of one element. If more follow, make it a "
                  "pointer and use f.array; if not, name each member in a describe");
    if constexpr (is_bindable<T>()) {
        visit_members(value, [&](const auto&... members) { (ByType::member(to, members), ...); });
    } else {
        const Parts& all = parts<T>();
        char* const at = reinterpret_cast<char*>(std::addressof(value));
        for (const DescribePart describe : all.bases)
            describe(to, at);
        for (const Field& member : all.found.fields)
            all.members[member.bytes](to, at + member.offset);
    }
}

} // namespace nestra::detail::reflect
