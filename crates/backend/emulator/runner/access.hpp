// Checks each memory access of a kernel, and explains those that are illegal.
#pragma once

#include "block.hpp"

namespace nestra::emulator {

/// The device's memory, and the shadow memory in which the parent records what is allocated.
struct DeviceMemory {
    /// Each granule of this many bytes has one shadow byte: the number of allocated 4-byte words at
    /// the granule's start, or `freed`. `src/emulator/shadow.rs` writes the shadow bytes.
    static constexpr size_t granule = 256;
    static constexpr signed char freed = -1;

    Range range;
    const volatile signed char* shadow;

    int shadow_byte(uintptr_t address) const { return shadow[(address - range.start) / granule]; }

    bool allocated(uintptr_t address) const {
        return range.contains(address) && int(address % granule / 4) < shadow_byte(address);
    }
};

/// `device/inline_checks.hpp` reads this variable from assembly, so the order of its fields is
/// fixed.
extern "C" {
inline DeviceMemory nestra_memory;
}

/// The shared memory of the blocks that this OS thread runs.
struct SharedMemory {
    /// All shared memory, and the part of the dynamic buffer that is beyond what the launch asked
    /// for.
    Range shared, unused_shared;

    /// Locates the current launch's shared memory, and fills it with poison.
    void prepare() {
        const Launch& launch = *Launch::current;
        void* library = launch.module->library;
        char *dynamic = static_cast<char*>(dlsym(library, "nestra_dynamic_shared")), *all;
        dlinfo(library, RTLD_DI_TLS_DATA, &all);
        char *unused = dynamic + launch.shared_bytes, *after = dynamic + max_shared_bytes;
        shared = {uintptr_t(all), launch.module->shared_bytes};
        unused_shared = {uintptr_t(unused), size_t(after - unused)};
        memset(all, char(poison), unused - all);
        memset(after, char(poison), all + shared.bytes - after);
    }
};
inline thread_local SharedMemory shared_memory;

/// Returns true if `address` is readable in the runner's parent, which is the user's program.
inline bool is_host_address(uintptr_t address) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", getppid());
    FILE* maps = fopen(path, "r");
    char readable;
    for (uintptr_t start, end;
         maps && fscanf(maps, "%lx-%lx %c%*[^\n]", &start, &end, &readable) == 3;)
        if (start <= address && address < end && readable == 'r')
            return true;
    return false;
}

[[noreturn]] inline void report_stack_overflow() {
    Report& report = Report::begin().append("overflowed its stack").at_running_thread();
    report.append(". The limit is %zu bytes; `set_stack_limit` raises it",
                  Launch::current->stack_limit);
    report.send();
}

[[noreturn]] inline void report_misaligned(uintptr_t address, size_t alignment, const char* what) {
    Report& report = Report::begin();
    report.append("made a misaligned access: %s needs a multiple of %zu, and is at %#lx", what,
                  alignment, address);
    report.at_running_thread().send();
}

/// Reports an illegal access to `address`, with its likely cause. `action` is a phrase such as
/// "read 4 bytes".
[[noreturn]] inline void report_access(const char* action, uintptr_t address) {
    constexpr size_t margin = 1 << 20;
    const auto& [shared, unused] = shared_memory;
    Report& report = Report::begin();
    report.append("made an illegal memory access: it %s at 0x%lx, ", action, address);
    const char* advice = "";
    if (address < margin) {
        report.append("through a null pointer");
    } else if (nestra_memory.range.contains(address)) {
        size_t past = 0;
        while (past < DeviceMemory::granule && !nestra_memory.allocated(address - past - 1))
            past++;
        if (past < DeviceMemory::granule)
            report.append("outside every allocation, %zu bytes after the end of one", past);
        else if (nestra_memory.shadow_byte(address) == DeviceMemory::freed)
            report.append("in an allocation that was freed");
        else
            report.append("outside every allocation");
    } else if (unused.contains(address)) {
        report.append("outside its shared memory, of which the launch made %zu bytes dynamic",
                      Launch::current->shared_bytes);
        advice = ". `Launch::shared_bytes` sets the size of `extern __shared__` arrays";
    } else if (Block::current->stacks().contains(address)) {
        report.append("outside its own stack");
        advice = ". A thread cannot use the local variables of another";
    } else if (is_host_address(address)) {
        report.append("through a host pointer");
        advice = ". A kernel can only reach what was uploaded";
    } else if (Range{shared.start - margin, shared.bytes + 2 * margin}.contains(address)) {
        report.append("outside its shared memory");
    } else {
        report.append("outside every allocation");
    }
    report.at_running_thread().append("%s", advice).send();
}

/// Returns true if `address` is in any loaded module. A kernel may be given the address of another
/// module's variable.
inline bool is_in_a_module(uintptr_t address) {
    Dl_info found;
    return dladdr(reinterpret_cast<void*>(address), &found) &&
           strncmp(found.dli_fname, Module::path_prefix, strlen(Module::path_prefix)) == 0;
}

/// Allows the rare legal accesses that `check_any` does not know, and reports all others.
[[gnu::noinline, gnu::cold]] inline void check_slow_path(uintptr_t address, size_t bytes,
                                                         bool writes) {
    if (Range{uintptr_t(&nestra_context), sizeof nestra_context}.contains(address, bytes) &&
        !writes)
        return;
    if (is_in_a_module(address) && is_in_a_module(address + bytes - 1))
        return;
    if (!Fiber::current->stack.contains(uintptr_t(__builtin_frame_address(0))))
        report_stack_overflow();
    // The report names the first byte that is out of bounds.
    for (; bytes > 1 && nestra_memory.allocated(address); bytes--)
        address++;
    if (shared_memory.shared.contains(address) && address < shared_memory.unused_shared.start &&
        bytes > shared_memory.unused_shared.start - address) {
        bytes -= shared_memory.unused_shared.start - address;
        address = shared_memory.unused_shared.start;
    }
    char action[48];
    snprintf(action, sizeof action, "%s %zu byte%s", writes ? "wrote" : "read", bytes,
             bytes == 1 ? "" : "s");
    report_access(action, address);
}

/// Checks an access of any size against the device's memory, the thread's stack, the shared memory,
/// the arguments and the module's variables.
[[gnu::noinline]] inline void check_any(uintptr_t address, size_t bytes, bool writes) {
    uintptr_t last = address + bytes - 1;
    if (nestra_memory.range.contains(address, bytes)) {
        // Allocations are never adjacent, so consecutive full granules belong to one allocation.
        uintptr_t end = address | (DeviceMemory::granule - 1);
        while (end < last && nestra_memory.allocated(end))
            end += DeviceMemory::granule;
        if (end >= last && nestra_memory.allocated(last))
            return;
    }
    // A module's static initialisers run outside any fiber, and are not checked.
    if (!Fiber::current || Fiber::current->stack.contains(address, bytes))
        return;
    const auto& [shared, unused] = shared_memory;
    if (shared.contains(address, bytes) && !unused.contains(address) && !unused.contains(last))
        return;
    const Launch& launch = *Launch::current;
    if (!launch.arguments.contains(address, bytes) &&
        !launch.module->image.contains(address, bytes))
        check_slow_path(address, bytes, writes);
}

/// Returns only if the running thread may access these bytes. `bytes` must be at least 1.
[[gnu::always_inline]] inline void check(const volatile void* pointer, size_t bytes, bool writes) {
    constexpr size_t granule = DeviceMemory::granule;
    size_t offset = uintptr_t(pointer) - nestra_memory.range.start;
    // This runs for every access, so it decides only the usual case inline: device memory within
    // one granule.
    if (__builtin_expect(offset >= nestra_memory.range.bytes || bytes > granule ||
                             long((offset % granule + bytes - 1) / 4) >=
                                 nestra_memory.shadow[offset / granule],
                         false))
        check_any(uintptr_t(pointer), bytes, writes);
}

} // namespace nestra::emulator
