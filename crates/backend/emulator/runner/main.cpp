// The runner: the emulator's child process, which executes the commands of its parent in order. The
// parent is the user's program.
//
// The headers beside this file may use `interface.hpp` and the system's headers. Each includes only
// those before it in this list: channel, launch, fiber, warp, report, block, access, hooks,
// signals, workers.
#include <malloc.h>

#include <map>
#include <vector>

#include <emulator/runner/hooks.hpp>
#include <emulator/runner/workers.hpp>

using namespace nestra::emulator;

/// Maps the device's memory at `address`. Returns an error text, which is empty on success.
static const char* map_memory(int file, uint64_t address, size_t bytes) {
    void* wanted = reinterpret_cast<void*>(address);
    void* got = mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    nestra_memory.range = {address, bytes};
    return got == wanted ? "" : "the device's addresses are not free";
}

/// Maps the shadow memory. Returns an error text, which is empty on success.
static const char* map_shadow(int file) {
    size_t bytes = nestra_memory.range.bytes / DeviceMemory::granule;
    void* shadow = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
    nestra_memory.shadow = static_cast<signed char*>(shadow);
    return shadow == MAP_FAILED ? strerror(errno) : "";
}

/// Without address randomisation, the runner's memory would lie at the same addresses as its
/// parent's, and a host pointer could pass for a pointer into a module or a stack. So this function
/// makes those addresses inaccessible, and every later mapping lies far from them.
static void reserve_parent_addresses() {
    auto reserve = [](size_t bytes) {
        return mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    };
    void* reserved = reserve(8ull << 40);
    // Fill the gaps between the shared libraries too.
    for (int pages = 0; pages < 4096 && reserve(4096) > reserved; pages++) {
    }
    mallopt(M_MMAP_THRESHOLD, 0);
}

int main() {
    reserve_parent_addresses();
    // The parent decides whether Ctrl-C ends the program.
    signal(SIGINT, SIG_IGN);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    catch_signals();
    start_thread([](void*) -> void* { exit_with_parent(); });

    std::map<uint64_t, Module> modules;
    std::vector<char> payload;
    size_t stack_limit = 1024;
    long long time_limit = 0;
    unsigned long long launches = 0;
    for (Message message;;) {
        int file = receive(&message, sizeof message);
        payload.resize(message.payload_bytes);
        receive(payload.data(), payload.size());
        const uint64_t* operands = message.operands;
        switch (message.operation) {
        case Operation::map_memory:
            reply(map_memory(file, operands[0], operands[1]));
            break;
        case Operation::map_shadow:
            reply(map_shadow(file));
            break;
        case Operation::load:
            reply((modules[operands[0]] = {operands[0], file}).load());
            break;
        case Operation::unload:
            modules[operands[0]].unload();
            modules.erase(operands[0]);
            break;
        case Operation::launch:
            Workers::all().run({&modules[operands[0]], &modules[operands[0]].kernels[operands[1]],
                                Range{uintptr_t(payload.data()), payload.size()},
                                dim3(operands[2], operands[3], operands[4]),
                                dim3(operands[5], operands[6], operands[7]), operands[8],
                                stack_limit, time_limit, now() + time_limit, ++launches});
            fflush(stdout);
            break;
        case Operation::set_symbol:
            memcpy(modules[operands[0]].symbols[operands[1]], reinterpret_cast<void*>(operands[2]),
                   operands[3]);
            break;
        case Operation::stack_limit:
            stack_limit = operands[0];
            break;
        case Operation::time_limit:
            time_limit = operands[0];
            break;
        case Operation::wait:
            reply("");
            break;
        }
    }
}
