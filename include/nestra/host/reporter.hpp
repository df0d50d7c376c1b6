// Passes the calls of one running description to the library.
#pragma once

#include <cstring>
#include <string>

#include "call.hpp"
#include "row_batch.hpp"

namespace nestra::detail {

/// Runs the user's code inside a callback, which no exception may leave. Returns false if the code
/// threw, after storing the exception in `call`.
template <class Body> bool run_callback(const abi::Call* call, const Body& body) noexcept {
    try {
        body();
        return true;
    } catch (const StopDescribe&) {
    } catch (...) {
        Call::store_exception(call);
    }
    return false;
}

[[noreturn, gnu::noinline]] inline void throw_fault(std::string_view type, bool is_on_host) {
    const std::string start = "the description of a `" + std::string(type) + "` crashed";
    if (is_on_host)
        throw Error(ErrorKind::invalid_argument,
                    start + ", most likely since a variable that it refers to is gone. Give "
                            "`update` the counts or the function anew");
    throw Error(ErrorKind::invalid_data,
                start +
                    " on nestra's copy of the device's data. Either a kernel has damaged the "
                    "value, or the description looks behind a pointer that it has not described "
                    "yet, or it uses an element's address: take the index from `f.each` instead");
}

/// Where a value that is being described lies.
enum class Memory {
    /// In the program's own value.
    host,
    /// In the copy that `download_into` has verified. Its pointers lead into the copy, and what
    /// stays on the host has the host's bytes.
    copy,
    /// In a host mirror, which has the device's bytes. A pointer leads into the mirror once it has
    /// been reported. Nothing else has been checked.
    mirror,
};

class Class;

/// What the calls for one value share.
struct Scope {
    explicit Scope(PatternVisitor* visitor) noexcept : visitor(visitor) {}

    Scope(abi::Visitor* visitor, const void* value) noexcept : visitor(visitor) {
        const abi::Walk& walk = *visitor->walk;
        is_recorded = walk.is_recorded;
        if (reinterpret_cast<std::uintptr_t>(value) - walk.copy_start < walk.copy_bytes)
            memory = walk.is_mirror ? Memory::mirror : Memory::copy;
    }

    /// The call into the library. A walk over a mirror may have none.
    const Call* call() const noexcept { return static_cast<const Call*>(visitor->call); }

    /// Whether the struct of this `type` at `address` has been described before, as a virtual base
    /// is by each class that derives from it.
    bool is_repeated(const void* address, const void* type) noexcept {
        for (std::size_t i = 0; i < std::min(struct_count, std::size(structs)); ++i)
            if (structs[i].address == address && structs[i].type == type)
                return true;
        structs[struct_count++ % std::size(structs)] = {address, type};
        return false;
    }

    abi::Visitor* visitor;
    Memory memory = Memory::host;
    /// Whether the library keeps these calls, and replays them in later walks.
    bool is_recorded = false;
    FaultGuard* guard = nullptr;
    /// The innermost object with virtual functions that is being described, and its class.
    const char* object = nullptr;
    const Class* object_class = nullptr;
    /// The latest structs in such objects for which `f.member` was called.
    struct {
        const void *address, *type;
    } structs[32];
    std::size_t struct_count = 0;
};

inline constexpr std::size_t word_bytes = sizeof(void*);

/// The pointer-sized word with this number, counted from `object`.
inline std::uintptr_t load_word(const void* object, std::size_t number = 0) noexcept {
    std::uintptr_t word;
    std::memcpy(&word, static_cast<const char*>(object) + number * word_bytes, sizeof word);
    return word;
}

inline void store_word(void* object, std::size_t number, std::uintptr_t word) noexcept {
    std::memcpy(static_cast<char*>(object) + number * word_bytes, &word, sizeof word);
}

/// What a pointer leads to.
struct Target {
    const abi::Shape* shape = nullptr;
    const void* state = nullptr;
    std::int64_t count = 0;
    bool is_const = false;
    /// `abi::FieldCall` documents these two.
    std::int64_t shift = 0;
    abi::CountVariable variable = {};
};

/// The target of a pointer to device memory that the value does not own.
inline constexpr Target outside_value{nullptr, nullptr, 0, true};

/// Reports fields under one name. Each call ends the `describe` if the library refuses it.
struct Reporter {
    using Kind = abi::FieldKind;

    [[gnu::always_inline]] void report(Kind kind, const void* field, std::size_t bytes,
                                       const Target& to = {}) const {
        const abi::FieldCall call{kind,        to.is_const, const_cast<void*>(field),
                                  bytes,       to.count,    to.shift,
                                  to.variable, to.shape,    to.state,
                                  name};
        if (is_in_batch()) {
            if (!static_cast<PatternVisitor*>(scope.visitor)->accept(call))
                throw StopDescribe{};
            return;
        }
        if (scope.guard)
            scope.guard->set_armed(false);
        if (!scope.visitor->on_field(scope.visitor, &call))
            throw StopDescribe{};
        if (scope.guard)
            scope.guard->set_armed(true);
    }

    /// Reports the bytes of `object` from the offset `start` up to `end`, if there are any.
    void report_bytes(Kind kind, const void* object, std::size_t start, std::size_t end) const {
        if (start < end)
            report(kind, static_cast<const char*>(object) + start, end - start);
    }

    /// Reports a pointer-sized field that is `word` on the device.
    void report_constant(const void* field, std::uintptr_t word) const {
        report(Kind::constant, field, word_bytes, {nullptr, nullptr, std::int64_t(word)});
    }

    /// Fails the walk with an error that has the path of `field`.
    [[noreturn, gnu::noinline]] void refuse(const void* field, const std::string& reason) const {
        report(Kind::refused, field, SIZE_MAX, {nullptr, reason.c_str(), !is_on_host()});
        throw StopDescribe{};
    }

    /// Refuses `field`, which holds `what`, if the value is to leave its device.
    void refuse_if_portable(const void* field, std::string_view what,
                            std::string_view name = {}) const {
        if (!scope.call() || !scope.call()->is_portable)
            return;
        const std::string reason = "it holds " + std::string(what) +
                                   (name.empty() ? "" : " `" + std::string(name) + "`") +
                                   ", whose address means something only to this program on this "
                                   "device. Use a std::variant or a tag in its place";
        report(Kind::refused, field, SIZE_MAX, {nullptr, reason.c_str()});
        throw StopDescribe{};
    }

    /// Whether the value is one of a batch (row_batch.hpp), which has neither a call nor a walk.
    bool is_in_batch() const noexcept { return !scope.visitor->on_field; }
    /// Ends the `describe` of such a value, which the library then describes by itself.
    void leave_batch() const {
        if (is_in_batch())
            throw StopDescribe{};
    }

    bool is_on_host() const noexcept { return scope.memory == Memory::host; }
    bool is_on_mirror() const noexcept { return scope.memory == Memory::mirror; }
    /// Whether the walk lists the value's arrays for a clone, a file or a message.
    bool makes_image() const noexcept { return scope.call() && scope.call()->makes_image; }
    const abi::Walk& walk() const noexcept { return *scope.visitor->walk; }

    Scope& scope;
    const abi::FieldName* name;
};

} // namespace nestra::detail
