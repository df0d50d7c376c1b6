// The emulator's child process: obeys the program's messages in order.
#include <malloc.h>

#include <map>
#include <vector>

#include <emulator/runner/hooks.hpp>
#include <emulator/runner/workers.hpp>

using namespace nestra::emulator;

static const char* map_memory(int file, uint64_t address, size_t bytes) {
    void* wanted = reinterpret_cast<void*>(address);
    void* got = mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    nestra_memory.range = {address, bytes};
    return got == wanted ? "" : "the device's addresses are not free";
}

static const char* map_marks(int file) {
    size_t bytes = nestra_memory.range.bytes / DeviceMemory::granule;
    void* marks = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
    nestra_memory.marks = static_cast<signed char*>(marks);
    return marks == MAP_FAILED ? strerror(errno) : "";
}

/// Without address randomisation, the runner's memory would lie just where the program's does, and
/// a host pointer could pass for a pointer into a module or a stack. So those addresses are taken
/// out of use, and all that comes later lies far from them.
static void shun_the_programs_addresses() {
    auto take = [](size_t bytes) {
        return mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    };
    void* fence = take(8ull << 40);
    // The gaps between the libraries.
    for (int pages = 0; pages < 4096 && take(4096) > fence; pages++) {
    }
    mallopt(M_MMAP_THRESHOLD, 0);
}

int main() {
    shun_the_programs_addresses();
    // Whether Ctrl-C ends the program is for the program to decide.
    signal(SIGINT, SIG_IGN);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    catch_signals();
    start_thread([](void*) -> void* { exit_with_the_program(); });

    std::map<uint64_t, Module> modules;
    std::vector<char> payload;
    size_t stack_limit = 1024;
    long long time_limit = 0;
    unsigned long long launches = 0;
    for (Message message;;) {
        int file = receive(&message, sizeof message);
        payload.resize(message.payload_bytes);
        receive(payload.data(), payload.size());
        const uint64_t* x = message.operands;
        switch (message.operation) {
        case Operation::map:
            reply(map_memory(file, x[0], x[1]));
            break;
        case Operation::map_marks:
            reply(map_marks(file));
            break;
        case Operation::load:
            reply((modules[x[0]] = {x[0], file}).load());
            break;
        case Operation::unload:
            modules[x[0]].unload();
            modules.erase(x[0]);
            break;
        case Operation::launch:
            Workers::all().run({&modules[x[0]], &modules[x[0]].kernels[x[1]],
                                Range{uintptr_t(payload.data()), payload.size()},
                                dim3(x[2], x[3], x[4]), dim3(x[5], x[6], x[7]), x[8], stack_limit,
                                time_limit, now() + time_limit, ++launches});
            fflush(stdout);
            break;
        case Operation::set_symbol:
            memcpy(modules[x[0]].symbols[x[1]], reinterpret_cast<void*>(x[2]), x[3]);
            break;
        case Operation::stack_limit:
            stack_limit = x[0];
            break;
        case Operation::time_limit:
            time_limit = x[0];
            break;
        case Operation::wait:
            reply("");
            break;
        }
    }
}
