// The emulator's child process: obeys the program's messages in order, and spreads the blocks of
// each launch over the cores.
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

#include <map>
#include <vector>

#include "emulator/block.hpp"
#include "emulator/channel.hpp"
#include "emulator/crash.hpp"

using namespace nestra::emulator;

extern "C" {
__thread Place nestra_place{};
Tally nestra_barrier(bool vote) { return Block::running->barrier(vote); }
void nestra_yield() { Block::running->yield(); }
}

namespace {

/// Each may map 1,024 stacks, and a process may have 65,530 mappings.
constexpr int max_workers = 16;

void start_thread(void* (*run)(void*), void* argument) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run, argument) != 0)
        nestra_abort("cannot start a thread");
}

/// The system threads that run blocks. The main thread is one of them.
class Workers {
  public:
    Workers() {
        cpu_set_t cores;
        int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
        // At least two, so that races between blocks show on any machine.
        count = count < 2 ? 2 : count > max_workers ? max_workers : count;
        pthread_barrier_init(&gate_, nullptr, count);
        for (int i = 1; i < count; i++)
            start_thread([](void* self) { return static_cast<Workers*>(self)->help(); }, this);
    }

    void run(const Launch& launch) {
        launch_ = launch;
        blocks_ = 1ull * launch.grid.x * launch.grid.y * launch.grid.z;
        next_ = 0;
        if (blocks_ == 1)
            return own_.run(launch_, 0);
        work(own_);
    }

  private:
    [[noreturn]] void* help() {
        catch_crashes();
        for (Block* block = new Block;;)
            work(*block);
    }

    void work(Block& block) {
        pthread_barrier_wait(&gate_);
        for (unsigned long long i; (i = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED)) < blocks_;)
            block.run(launch_, i);
        pthread_barrier_wait(&gate_);
    }

    pthread_barrier_t gate_;
    Launch launch_{};
    unsigned long long blocks_ = 0, next_ = 0;
    Block own_;
};

struct Module {
    int file;
    void* library;
    const Kernel* kernels;
    void* const* symbols;
};

/// Host frames are larger than a GPU's, and `printf` needs room too.
size_t host_stack_bytes(size_t device_limit) { return (8 * device_limit + (256 << 10)) & ~0xffful; }

const char* map_memory(int file, uint64_t address, size_t bytes) {
    void* wanted = reinterpret_cast<void*>(address);
    void* got = mmap(wanted, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return got == wanted ? "" : "the device's addresses are not free";
}

/// The file stays open while the module is loaded, so that no other module gets its path.
const char* load(Module& module, int file) {
    if (file < 0)
        return "the emulator has too many modules loaded";
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    void* library = dlopen(path, RTLD_NOW);
    if (!library) {
        close(file);
        return dlerror();
    }
    module = {file, library, static_cast<const Kernel*>(dlsym(library, "nestra_kernels")),
              static_cast<void* const*>(dlsym(library, "nestra_symbols"))};
    return "";
}

} // namespace

int main() {
    // Whether Ctrl-C ends the program is for the program to decide.
    signal(SIGINT, SIG_IGN);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    catch_crashes();
    start_thread([](void*) -> void* { exit_with_the_program(); }, nullptr);

    static Workers workers;
    std::map<uint64_t, Module> modules;
    std::vector<char> payload;
    size_t stack_bytes = host_stack_bytes(1024);
    for (Message message;;) {
        int file = receive(&message, sizeof message);
        payload.resize(message.payload_bytes);
        receive(payload.data(), payload.size());
        const uint64_t* x = message.operands;
        switch (message.operation) {
        case Operation::map:
            reply(map_memory(file, x[0], x[1]));
            break;
        case Operation::load:
            reply(load(modules[x[0]], file));
            break;
        case Operation::unload:
            dlclose(modules[x[0]].library);
            close(modules[x[0]].file);
            modules.erase(x[0]);
            break;
        case Operation::launch:
            workers.run({&modules[x[0]].kernels[x[1]], payload.data(), dim3(x[2], x[3], x[4]),
                         dim3(x[5], x[6], x[7]), stack_bytes});
            fflush(stdout);
            break;
        case Operation::set_symbol:
            memcpy(modules[x[0]].symbols[x[1]], reinterpret_cast<void*>(x[2]), x[3]);
            break;
        case Operation::stack_limit:
            stack_bytes = host_stack_bytes(x[0]);
            break;
        case Operation::wait:
            reply("");
            break;
        }
    }
}
