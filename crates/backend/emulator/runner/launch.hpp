// Loaded modules, and the parameters of one launch.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "../interface.hpp"

namespace nestra::emulator {

/// The pattern for values that CUDA leaves undefined, so that no kernel works by a lucky zero.
constexpr unsigned long long poison = 0xcdcdcdcdcdcdcdcd;

/// A range of addresses.
struct Range {
    uintptr_t start = 0;
    size_t bytes = 0;

    bool contains(uintptr_t address, size_t size = 1) const {
        return address - start < bytes && size <= bytes - (address - start);
    }
};

/// A shared object with kernels, loaded from a file descriptor.
struct Module {
    static constexpr char path_prefix[] = "/proc/self/fd/";

    uint64_t number;
    int file;
    void* library;
    const Kernel* kernels;
    void* const* symbols;
    /// The addresses of the module's code and variables.
    Range image;
    /// The size of the module's thread-local variables, which are its shared memory.
    size_t shared_bytes;

    /// Loads the module. Returns an error text, which is empty on success. The file stays open
    /// while the module is loaded, so that no other module gets the same path.
    const char* load() {
        if (file < 0)
            return "the emulator has too many modules loaded";
        char path[32];
        snprintf(path, sizeof path, "%s%d", path_prefix, file);
        library = dlopen(path, RTLD_NOW);
        if (!library) {
            close(file);
            return dlerror();
        }
        kernels = static_cast<const Kernel*>(dlsym(library, "nestra_kernels"));
        symbols = static_cast<void* const*>(dlsym(library, "nestra_symbols"));
        link_map* map;
        dlinfo(library, RTLD_DI_LINKMAP, &map);
        image.start = map->l_addr;
        dl_iterate_phdr(read_segments, this);
        return "";
    }

    void unload() {
        dlclose(library);
        close(file);
    }

  private:
    static int read_segments(dl_phdr_info* info, size_t, void* module) {
        Module& self = *static_cast<Module*>(module);
        if (info->dlpi_addr != self.image.start)
            return 0;
        for (int i = 0; i < info->dlpi_phnum; i++) {
            const auto& segment = info->dlpi_phdr[i];
            if (segment.p_type == PT_LOAD)
                self.image.bytes = segment.p_vaddr + segment.p_memsz;
            if (segment.p_type == PT_TLS)
                self.shared_bytes = segment.p_memsz;
        }
        return 1;
    }
};

struct Launch {
    const Module* module;
    const Kernel* kernel;
    Range arguments;
    dim3 grid, block;
    size_t shared_bytes;
    /// The bytes of stack that a GPU would give each thread.
    size_t stack_limit;
    /// How long the launch may run, or 0 for no limit, and the time at which that limit is reached.
    /// Both are in nanoseconds.
    long long time_limit, deadline;
    unsigned long long number;

    /// The launch that this OS thread is working on.
    static inline thread_local const Launch* current = nullptr;
};

/// Converts a linear index to coordinates within `size`. x varies fastest.
inline uint3 coordinates(unsigned long long index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y),
            unsigned(index / size.x / size.y)};
}

inline long long now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

} // namespace nestra::emulator
