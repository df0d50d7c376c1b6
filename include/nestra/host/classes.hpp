// Classes with virtual functions: the list of those that can be uploaded, and their table pointers.
//
// Such an object is copied like any other, except that its table pointers are the device's there.
// By the Itanium C++ ABI, a table pointer is the first word of each polymorphic part of an object.
// The two words before the table are that part's negated offset, and the `type_info` of the whole
// object.
#pragma once

#include <cstdlib>
#include <typeinfo>

#include "device_code.hpp"
#include "shape.hpp"

/// Lists a base class, and then the classes that a pointer to it can lead to. Each that is not
/// abstract needs a `describe` or a NESTRA_PLAIN. Write it outside any class or function, in the
/// file that has the kernels.
#define NESTRA_DERIVED(...)                                                                        \
    [[maybe_unused]] static const bool NESTRA_DETAIL_JOIN(nestra_derived_, __COUNTER__) =          \
        ::nestra::detail::list_classes<__VA_ARGS__>()
#define NESTRA_DETAIL_JOIN(a, b) NESTRA_DETAIL_JOIN_TOKENS(a, b)
#define NESTRA_DETAIL_JOIN_TOKENS(a, b) a##b

namespace nestra::detail {

extern "C" char* __cxa_demangle(const char*, char*, std::size_t*, int*);

/// A list to which one thread at a time adds, while others read. Its items are never freed.
template <class Item> class GrowingList {
  public:
    template <class Test> const Item* find(const Test& test) const {
        for (const Node* node = first_.load(std::memory_order_acquire); node; node = node->next)
            if (test(node->item))
                return &node->item;
        return nullptr;
    }

    const Item& add(Item item) {
        first_.store(new Node{std::move(item), first_.load()}, std::memory_order_release);
        return first_.load()->item;
    }

  private:
    struct Node {
        Item item;
        const Node* next;
    };
    std::atomic<const Node*> first_{nullptr};
};

/// Held while anything is added to a list of this file.
inline std::mutex code_mutex;

/// A class or a function, and its addresses on each device that has been asked for them.
class DeviceCode {
  public:
    using Pointers = std::vector<CodePointer>;

    /// The pointers for the device of `walk`, or null if no upload has needed them.
    const Pointers* find(const abi::Walk& walk) const {
        const auto* found = devices_.find([&](const auto& it) { return it.first == walk.device; });
        return found ? &found->second : nullptr;
    }

    /// Asks the device for its version of the host's `pointers`. The emulator runs the host's code.
    const Pointers& learn(Reporter to, const void* field, const std::string& what,
                          Pointers pointers) {
        std::unique_lock<std::mutex> held(code_mutex);
        if (const Pointers* known = find(to.walk()))
            return *known;
        const std::string problem =
            to.walk().ordinal < 0 ? std::string()
            : is_ambiguous_ ? "several files name it, and the kernels of each have their own. "
                              "Compile them all with -rdc=true, or keep the kernels that make the "
                              "calls in the one file that names it"
            : reader_       ? reader_(to.walk().ordinal, pointers)
                            : "no file that nvcc has compiled names it";
        if (problem.empty())
            return devices_.add({to.walk().device, std::move(pointers)}).second;
        held.unlock();
        to.refuse(field, "it needs the device's " + what + ", but " + problem);
    }

    /// Notes that the translation unit `unit` has this code. Unless it `is_relocatable`, only the
    /// unit's own kernels can call its copy.
    void add_unit(CodeReader reader, const void* unit, bool is_relocatable) {
        const std::lock_guard<std::mutex> held(code_mutex);
        is_ambiguous_ |= unit_ && unit_ != unit && !is_relocatable;
        reader_ = reader, unit_ = unit;
    }

  private:
    CodeReader reader_ = nullptr;
    const void* unit_ = nullptr;
    bool is_ambiguous_ = false;
    GrowingList<std::pair<std::size_t, Pointers>> devices_;
};

/// A class with virtual functions. The members are set once NESTRA_DERIVED has listed the class.
class Class : public DeviceCode {
  public:
    const std::type_info* type = nullptr;
    const abi::Shape* shape = nullptr;
    /// Throws `object` as a pointer to this class, so that a handler can convert it to a base.
    void (*throw_pointer)(void* object) = nullptr;
};

template <class T> inline Class class_of;
inline GrowingList<Class*> listed_classes;

/// The address of this variable identifies the translation unit.
[[maybe_unused]] static char this_unit = 0;
#ifdef __CUDACC_RDC__
[[maybe_unused]] static constexpr bool is_relocatable = true;
#else
[[maybe_unused]] static constexpr bool is_relocatable = false;
#endif

template <class T, class Base> static void list_class() {
    static_assert(std::is_polymorphic_v<Base> && std::is_base_of_v<Base, T>,
                  "nestra: NESTRA_DERIVED takes a class with virtual functions, and then classes "
                  "that derive from it");
    // A base that has no description may be one that is never made by itself.
    if constexpr (!std::is_abstract_v<T> &&
                  (!std::is_same_v<T, Base> || is_described<T> || is_marked_plain<T>)) {
        Class& listed = class_of<T>;
#ifdef __CUDACC__
        listed.add_unit(read_tables<T, Base>, &this_unit, is_relocatable);
#endif
        const std::lock_guard<std::mutex> held(code_mutex);
        if (!listed.type)
            listed_classes.add(&listed);
#ifdef __GXX_RTTI
        listed.type = &typeid(T);
#else
        static_assert(always_false<T>,
                      "nestra: NESTRA_DERIVED needs RTTI; build without -fno-rtti");
#endif
        listed.shape = &shape<T, ByType>;
        listed.throw_pointer = [](void* object) { throw static_cast<T*>(object); };
    }
}

template <class Base, class... Derived> static bool list_classes() {
    (list_class<Base, Base>(), ..., list_class<Derived, Base>());
    return true;
}

/// The class of an object that has this virtual `table` on the host.
inline const std::type_info* type_of(std::uintptr_t table) {
    return reinterpret_cast<const std::type_info* const*>(table)[-1];
}
/// The offset in that object of the part that has the `table`.
inline std::ptrdiff_t offset_of(std::uintptr_t table) {
    return -reinterpret_cast<const std::ptrdiff_t*>(table)[-2];
}

inline std::string name_of_class(std::uintptr_t table) {
    const std::unique_ptr<char, void (*)(void*)> name(
        __cxa_demangle(type_of(table)->name(), nullptr, nullptr, nullptr), std::free);
    return name ? name.get() : type_of(table)->name();
}

[[noreturn]] inline void refuse_unlisted(Reporter to, const void* field, std::uintptr_t table) {
    const std::string name = name_of_class(table);
    to.refuse(field, "`" + name +
                         "` has virtual functions, so it must be listed: write NESTRA_DERIVED(" +
                         "its base, " + name + ") in the file that has the kernels");
}

/// The table pointers of a host object. All tables of a class lie just behind its first, so only a
/// word that points there is dereferenced.
[[gnu::no_sanitize_address]] inline DeviceCode::Pointers table_pointers(const char* object,
                                                                        std::size_t bytes) {
    constexpr std::size_t max_table_bytes = 16 << 10;
    DeviceCode::Pointers found;
    const std::uintptr_t first = load_word(object);
    for (std::size_t offset = 0; offset < bytes; offset += word_bytes) {
        const std::uintptr_t word = load_word(object + offset);
        if (word - first < max_table_bytes && word % word_bytes == 0 &&
            reinterpret_cast<const std::type_info* const*>(word)[-1] == type_of(first) &&
            offset_of(word) == std::ptrdiff_t(offset))
            found.push_back({offset, word, word});
    }
    return found;
}

/// Refuses a host object that is described as a `name`, but is only a part of something else.
[[gnu::noinline]] inline void check_whole(Reporter to, const char* object, const Class& of,
                                          std::string_view name) {
    const std::uintptr_t table = load_word(object);
    if (of.type ? *of.type == *type_of(table) : false)
        return;
    if (!of.type && !listed_classes.find([&](Class* it) { return *it->type == *type_of(table); }))
        refuse_unlisted(to, object, table);
    to.refuse(object,
              "it is a `" + name_of_class(table) + "`, of which only the `" + std::string(name) +
                  "` would be copied. Upload a pointer to it, or describe one with `f.object`");
}

[[gnu::noinline]] inline const DeviceCode::Pointers&
learn_tables(Reporter to, const char* object, Class& of, std::string_view name) {
    if (!to.is_on_host())
        to.refuse(object, "no upload has put a `" + std::string(name) + "` on this device");
    check_whole(to, object, of, name);
    return of.learn(to, object,
                    "virtual table of `" + std::string(name) + "` from its NESTRA_DERIVED",
                    table_pointers(object, of.shape->ty->size));
}

/// Reports the table pointers of an object. In a mirror it puts the host's in their place.
struct TablesRule {
    template <class T> void operator()(const Reporter& to, T& value) const {
        static constexpr std::string_view name = name_of<T>();
        describe(to, reinterpret_cast<char*>(std::addressof(value)), class_of<T>, name);
    }

    static void describe(const Reporter& to, char* object, Class& of,
                         const std::string_view& name) {
        if (to.is_on_mirror())
            to.refuse_if_portable(object, "the virtual table of a", name);
        const auto* known = of.find(to.walk());
        for (const CodePointer& pointer : known ? *known : learn_tables(to, object, of, name)) {
            auto* const slot = reinterpret_cast<std::uintptr_t*>(object + pointer.offset);
            if (!to.is_on_mirror()) {
                if (*slot != pointer.host && pointer.offset == 0)
                    check_whole(to, object, of, name);
                to.report_constant(slot, pointer.device);
            } else if (*slot == pointer.device || *slot == pointer.host) {
                // Another thread may be reading the word, to find the class behind a pointer.
                __atomic_store_n(slot, pointer.host, __ATOMIC_RELAXED);
            } else {
                to.refuse(object, "its virtual table is not that of a `" + std::string(name) + "`");
            }
        }
    }
};

/// Whether `part` is a base of the object that is being described, whose table pointers it shares.
inline bool is_base_part(const Reporter& to, const void* part) {
    const auto* pointers = to.scope.object ? to.scope.object_class->find(to.walk()) : nullptr;
    return pointers && std::any_of(pointers->begin(), pointers->end(), [&](const CodePointer& it) {
               return to.scope.object + it.offset == part;
           });
}

/// The classes that pointers to one base have been found to lead to.
class DerivedClasses {
  public:
    /// A class, one of its host tables, and the offset of the base that has this table.
    struct Derived {
        const Class* of;
        std::uintptr_t table;
        std::ptrdiff_t offset;
    };
    /// Gives the base's part of an object of a class, or null if it has no such part.
    using Upcast = const void* (*)(const Class& of, void* object);

    /// The class of the object whose base `field` points to. The pointer is not null.
    const Derived& resolve(const Reporter& to, const void* field, Upcast upcast) {
        const std::uintptr_t table = __atomic_load_n(
            reinterpret_cast<const std::uintptr_t*>(load_word(field)), __ATOMIC_RELAXED);
        const Derived* found = slot_of(table).load(std::memory_order_acquire);
        if (!found || found->table != table)
            found = known_.find([&](const Derived& it) { return it.table == table; });
        return found               ? *found
               : to.is_on_mirror() ? on_device(to, field, table, upcast)
                                   : on_host(to, field, table);
    }

  private:
    const Derived& add(const Derived& derived) {
        const std::lock_guard<std::mutex> held(code_mutex);
        const auto* known =
            known_.find([&](const Derived& it) { return it.table == derived.table; });
        if (!known)
            slot_of(derived.table).store(known = &known_.add(derived), std::memory_order_release);
        return *known;
    }

    std::atomic<const Derived*>& slot_of(std::uintptr_t table) {
        return slots_[table / word_bytes % std::size(slots_)];
    }

    [[gnu::noinline]] const Derived& on_host(Reporter to, const void* field, std::uintptr_t table) {
        const auto* listed =
            listed_classes.find([&](Class* it) { return *it->type == *type_of(table); });
        if (!listed)
            refuse_unlisted(to, field, table);
        return add({*listed, table, offset_of(table)});
    }

    static const CodePointer* pointer_to(const Class& of, const abi::Walk& walk,
                                         std::uintptr_t table) {
        if (const auto* pointers = of.find(walk))
            for (const CodePointer& pointer : *pointers)
                if (pointer.device == table || pointer.host == table)
                    return &pointer;
        return nullptr;
    }

    const Derived& on_device(Reporter to, const void* field, std::uintptr_t table, Upcast upcast) {
        const CodePointer* pointer = nullptr;
        const auto has_table = [&](const Class* of) {
            return pointer = pointer_to(*of, to.walk(), table);
        };
        if (const Derived* known = known_.find(
                [&](const Derived& it) { return has_table(it.of) && pointer->host == it.table; }))
            return *known;
        // A kernel may have stored a pointer to any object. Its class must have the base at this
        // place.
        if (const auto* listed = listed_classes.find(has_table)) {
            const Class& of = **listed;
            std::vector<std::uintptr_t> specimen(of.shape->ty->size / word_bytes);
            for (const CodePointer& each : *of.find(to.walk()))
                specimen[each.offset / word_bytes] = each.host;
            if (upcast(of, specimen.data()) == &specimen[pointer->offset / word_bytes])
                return add({&of, pointer->host, std::ptrdiff_t(pointer->offset)});
        }
        to.refuse(field, "it points to no object of a class that an upload has put on this device");
    }

    GrowingList<Derived> known_;
    /// Most of the known classes, by their tables. A search of the list would take a branch for
    /// each object, which the processor cannot predict where the classes are mixed.
    std::atomic<const Derived*> slots_[256] = {};
};

template <class Base> inline DerivedClasses derived_from;

template <class Base> const void* upcast(const Class& of, void* object) {
    try {
        of.throw_pointer(object);
    } catch (Base* base) {
        return base;
    } catch (...) {
    }
    return nullptr;
}

/// Describes a pointer to one E that is the first word of its field, of the kind `object` or
/// `unique_ptr`.
template <class E, abi::FieldKind kind> struct ObjectRule {
    // A copy of the reporter would stall the processor, which has only just stored its halves.
    template <class P> void operator()(const Reporter& to, P& pointer) const {
        using Value = Unqualified<E>;
        const void* const field = const_cast<Unqualified<P>*>(std::addressof(pointer));
        Target target{nullptr, nullptr, 1, std::is_const_v<E>};
        if constexpr (!std::is_polymorphic_v<Value>) {
            target.shape = &shape<Value, ByType>;
        } else {
            target.shape = &plain_shape<char>;
            // As an alias, the pointer is checked and made to lead into the mirror.
            if (to.is_on_mirror())
                to.report(Reporter::Kind::alias, field, word_bytes, target);
            if (load_word(field)) {
                const auto& derived = derived_from<Value>.resolve(to, field, upcast<Value>);
                target.shape = derived.of->shape;
                target.shift = derived.offset;
            }
        }
        to.report(kind, field, word_bytes, target);
    }
};

template <auto function> inline DeviceCode code_of;
#ifdef __CUDACC__
template <auto function>
static const bool has_reader =
    (code_of<function>.add_unit(read_function<function>, &this_unit, is_relocatable), true);
#endif

/// Describes a pointer to one of `functions`, or null.
template <auto... functions> struct FunctionRule {
    template <class P> void operator()(Reporter to, P& pointer) const {
        // A kernel may store any of the functions there.
        if (to.is_on_host())
            (learn<functions>(to, pointer), ...);
        if (pointer && to.is_on_mirror())
            to.refuse_if_portable(&pointer, "a function");
        if (!pointer)
            to.report_constant(&pointer, 0);
        else if (!(describe<functions>(to, pointer) || ...))
            to.refuse(&pointer, "it points to a function that `f.function` does not list");
    }

    template <auto function, class P>
    static const DeviceCode::Pointers& learn(Reporter to, P& pointer) {
#ifdef __CUDACC__
        (void)&has_reader<function>;
#endif
        if (const auto* known = code_of<function>.find(to.walk()))
            return *known;
        const P host = function;
        const std::uintptr_t word = load_word(&host);
        return code_of<function>.learn(to, &pointer, "address of a function", {{0, word, word}});
    }

    template <auto function, class P> static bool describe(Reporter to, P& pointer) {
        const P host = function;
        if (to.is_on_mirror()) {
            const auto* known = code_of<function>.find(to.walk());
            if (known && load_word(&pointer) == (*known)[0].device)
                pointer = host;
        } else if (pointer == host) {
            to.report_constant(&pointer, learn<function>(to, pointer)[0].device);
        }
        return pointer == host;
    }
};

} // namespace nestra::detail
