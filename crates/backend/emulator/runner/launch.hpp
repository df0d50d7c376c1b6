// Loaded modules, and what there is to know about one launch.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "../interface.hpp"

namespace nestra::emulator {

/// Fills what CUDA leaves undefined, so that no kernel gets by on a lucky zero.
constexpr unsigned long long poison = 0xcdcdcdcdcdcdcdcd;

struct Range {
    uintptr_t start = 0;
    size_t bytes = 0;

    bool holds(uintptr_t address, size_t size = 1) const {
        return address - start < bytes && size <= bytes - (address - start);
    }
};

struct Module {
    static constexpr char folder[] = "/proc/self/fd/";

    uint64_t number;
    int file;
    void* library;
    const Kernel* kernels;
    void* const* symbols;
    /// Its code and its variables.
    Range image;
    /// The size of its thread-local variables, which are its shared memory.
    size_t shared_bytes;

    /// Gives what went wrong, or an empty text. The file stays open while the module is loaded, so
    /// that no other module gets its path.
    const char* load() {
        if (file < 0)
            return "the emulator has too many modules loaded";
        char path[32];
        snprintf(path, sizeof path, "%s%d", folder, file);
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
        dl_iterate_phdr(measure, this);
        return "";
    }

    void unload() {
        dlclose(library);
        close(file);
    }

  private:
    static int measure(dl_phdr_info* info, size_t, void* module) {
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
    /// How long it may run, if not 0, and the time at which that is over. In nanoseconds.
    long long time_limit, deadline;
    unsigned long long number;

    /// The launch that this system thread works on.
    static inline thread_local const Launch* current = nullptr;
};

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
