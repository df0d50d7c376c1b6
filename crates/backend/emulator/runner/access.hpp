// Which memory a thread may touch, and what to say of the rest.
#pragma once

#include "block.hpp"

namespace nestra::emulator {

/// The device's memory, and the marks by which the program says what is allocated in it.
struct DeviceMemory {
    /// Each stretch of this many bytes has a mark: the number of 4-byte words at its start that are
    /// allocated, or `freed`. `marks.rs` writes them.
    static constexpr size_t granule = 256;
    static constexpr signed char freed = -1;

    Range range;
    const volatile signed char* marks;

    int mark(uintptr_t address) const { return marks[(address - range.start) / granule]; }

    bool allocated(uintptr_t address) const {
        return range.holds(address) && int(address % granule / 4) < mark(address);
    }
};

/// `device/shortcut.hpp` reads it too.
extern "C" {
inline DeviceMemory nestra_memory;
}

/// What this system thread's blocks may touch besides the device's memory and their stacks.
struct Surroundings {
    /// All shared memory, and the part of it that is dynamic but beyond what the launch asked for.
    Range shared, unused_shared;

    /// Looks for the current launch's shared memory, and fills it with poison.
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
inline thread_local Surroundings surroundings;

/// Whether the program, which is the runner's parent, has `address` mapped.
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
    Report& report = Report::begin().say("overflowed its stack").here();
    report.say(". The limit is %zu bytes; `set_stack_limit` raises it",
               Launch::current->stack_limit);
    report.send();
}

[[noreturn]] inline void report_misaligned(uintptr_t address, size_t alignment, const char* what) {
    Report& report = Report::begin();
    report.say("made a misaligned access: %s needs a multiple of %zu, and is at %#lx", what,
               alignment, address);
    report.here().send();
}

/// Explains `deed`, such as "read 4 bytes", at an `address` that is out of bounds.
[[noreturn]] inline void report_access(const char* deed, uintptr_t address) {
    constexpr size_t near = 1 << 20;
    const auto& [shared, unused] = surroundings;
    Report& report = Report::begin();
    report.say("made an illegal memory access: it %s at 0x%lx, ", deed, address);
    const char* advice = "";
    if (address < near) {
        report.say("through a null pointer");
    } else if (nestra_memory.range.holds(address)) {
        size_t past = 0;
        while (past < DeviceMemory::granule && !nestra_memory.allocated(address - past - 1))
            past++;
        if (past < DeviceMemory::granule)
            report.say("outside every allocation, %zu bytes after the end of one", past);
        else if (nestra_memory.mark(address) == DeviceMemory::freed)
            report.say("in an allocation that was freed");
        else
            report.say("outside every allocation");
    } else if (unused.holds(address)) {
        report.say("outside its shared memory, of which the launch made %zu bytes dynamic",
                   Launch::current->shared_bytes);
        advice = ". `Launch::shared_bytes` sets the size of `extern __shared__` arrays";
    } else if (Block::own->stacks().holds(address)) {
        report.say("outside its own stack");
        advice = ". A thread cannot use the local variables of another";
    } else if (is_host_address(address)) {
        report.say("through a host pointer");
        advice = ". A kernel can only reach what was uploaded";
    } else if (Range{shared.start - near, shared.bytes + 2 * near}.holds(address)) {
        report.say("outside its shared memory");
    } else {
        report.say("outside every allocation");
    }
    report.here().say("%s", advice).send();
}

/// Whether `address` is a variable of any module: their addresses may travel between kernels.
inline bool is_in_a_module(uintptr_t address) {
    Dl_info found;
    return dladdr(reinterpret_cast<void*>(address), &found) &&
           strncmp(found.dli_fname, Module::folder, strlen(Module::folder)) == 0;
}

[[gnu::noinline, gnu::cold]] inline void check_rare(uintptr_t address, size_t bytes, bool writes) {
    if (Range{uintptr_t(&nestra_place), sizeof nestra_place}.holds(address, bytes) && !writes)
        return;
    if (is_in_a_module(address) && is_in_a_module(address + bytes - 1))
        return;
    if (!Fiber::current->stack.holds(uintptr_t(__builtin_frame_address(0))))
        report_stack_overflow();
    // The blame goes to the first byte that is out of bounds.
    for (; bytes > 1 && nestra_memory.allocated(address); bytes--)
        address++;
    if (surroundings.shared.holds(address) && address < surroundings.unused_shared.start &&
        bytes > surroundings.unused_shared.start - address) {
        bytes -= surroundings.unused_shared.start - address;
        address = surroundings.unused_shared.start;
    }
    char deed[48];
    snprintf(deed, sizeof deed, "%s %zu byte%s", writes ? "wrote" : "read", bytes,
             bytes == 1 ? "" : "s");
    report_access(deed, address);
}

[[gnu::noinline]] inline void check_any(uintptr_t address, size_t bytes, bool writes) {
    uintptr_t last = address + bytes - 1;
    if (nestra_memory.range.holds(address, bytes)) {
        // Allocations do not touch, so a run of whole granules is within one.
        uintptr_t end = address | (DeviceMemory::granule - 1);
        while (end < last && nestra_memory.allocated(end))
            end += DeviceMemory::granule;
        if (end >= last && nestra_memory.allocated(last))
            return;
    }
    // A module's initialisers run on no fiber.
    if (!Fiber::current || Fiber::current->stack.holds(address, bytes))
        return;
    const auto& [shared, unused] = surroundings;
    if (shared.holds(address, bytes) && !unused.holds(address) && !unused.holds(last))
        return;
    const Launch& launch = *Launch::current;
    if (!launch.arguments.holds(address, bytes) && !launch.module->image.holds(address, bytes))
        check_rare(address, bytes, writes);
}

/// Returns only if the running thread may touch these bytes, of which there is at least one.
[[gnu::always_inline]] inline void check(const volatile void* pointer, size_t bytes, bool writes) {
    constexpr size_t granule = DeviceMemory::granule;
    size_t offset = uintptr_t(pointer) - nestra_memory.range.start;
    // This runs for every load, so it settles only the usual case: device memory, in one granule.
    if (__builtin_expect(offset >= nestra_memory.range.bytes || bytes > granule ||
                             long((offset % granule + bytes - 1) / 4) >=
                                 nestra_memory.marks[offset / granule],
                         false))
        check_any(uintptr_t(pointer), bytes, writes);
}

} // namespace nestra::emulator
