// Runs the threads of one block as fibers of one system thread.
//
// A fiber runs one thread after another until one of them has to wait; only then is a second
// fiber started. So a kernel without barriers pays for no switches. Fibers start through
// `ucontext` and switch with `_longjmp`, which makes no system call.
#pragma once

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "interface.hpp"

namespace nestra::emulator {

struct Launch {
    const Kernel* kernel;
    const char* arguments;
    dim3 grid, block;
    size_t stack_bytes;
};

inline uint3 coordinates(unsigned long long index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y),
            unsigned(index / size.x / size.y)};
}

class Block {
  public:
    /// The block that this system thread is in the middle of.
    static inline thread_local Block* running = nullptr;

    void run(const Launch& launch, unsigned long long index) {
        launch_ = &launch;
        threads_ = launch.block.x * launch.block.y * launch.block.z;
        started_ = used_ = 0;
        tally_ = {};
        nestra_place = {{}, coordinates(index, launch.grid), launch.block, launch.grid};
        running = this;
        while (started_ < threads_)
            start(fibers_[used_++]);
        for (bool live = true; live;)
            live = step();
        running = nullptr;
    }

    Tally barrier(bool vote) {
        tally_.threads++;
        tally_.yes += vote;
        suspend(State::waiting);
        return released_;
    }

    void yield() { suspend(State::ready); }

    const char* kernel_name() const { return launch_->kernel->name; }

    /// Whether `address` is just past the end of the running fiber's stack.
    bool guards(const void* address) const {
        return current_ && size_t(static_cast<const char*>(address) - current_->memory) < guard;
    }

  private:
    static constexpr size_t guard = 1 << 20;

    enum class State { idle, ready, waiting };

    struct Fiber {
        jmp_buf resume;
        char* memory = nullptr;
        size_t stack_bytes = 0;
        State state = State::idle;
    };

    /// Gives every ready fiber a turn, or else opens the barrier. False when all have ended.
    bool step() {
        bool ran = false;
        for (unsigned i = 0; i < used_; i++)
            if (fibers_[i].state == State::ready) {
                enter(fibers_[i], nullptr);
                ran = true;
            }
        if (ran || tally_.threads == 0)
            return ran;
        released_ = tally_;
        tally_ = {};
        for (unsigned i = 0; i < used_; i++)
            if (fibers_[i].state == State::waiting)
                fibers_[i].state = State::ready;
        return true;
    }

    void start(Fiber& fiber) {
        if (fiber.stack_bytes == launch_->stack_bytes)
            return enter(fiber, nullptr);
        if (fiber.memory)
            munmap(fiber.memory, guard + fiber.stack_bytes);
        fiber.stack_bytes = launch_->stack_bytes;
        void* memory = mmap(nullptr, guard + fiber.stack_bytes, PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        fiber.memory = static_cast<char*>(memory);
        if (memory == MAP_FAILED ||
            mprotect(fiber.memory + guard, fiber.stack_bytes, PROT_READ | PROT_WRITE) != 0)
            nestra_abort("found no host memory for its threads' stacks");
        ucontext_t fresh;
        getcontext(&fresh);
        fresh.uc_stack = {fiber.memory + guard, 0, fiber.stack_bytes};
        makecontext(&fresh, [] { running->serve(); }, 0);
        enter(fiber, &fresh);
    }

    [[gnu::noinline]] void enter(Fiber& fiber, ucontext_t* fresh) {
        current_ = &fiber;
        if (_setjmp(scheduler_) != 0)
            return;
        if (fresh)
            setcontext(fresh);
        _longjmp(fiber.resume, 1);
    }

    [[gnu::noinline]] void suspend(State state) {
        uint3 thread = nestra_place.thread;
        current_->state = state;
        if (_setjmp(current_->resume) == 0)
            _longjmp(scheduler_, 1);
        nestra_place.thread = thread;
    }

    /// The life of a fiber, which lasts for many blocks and launches.
    [[noreturn]] void serve() {
        for (;;) {
            while (started_ < threads_) {
                nestra_place.thread = coordinates(started_++, launch_->block);
                launch_->kernel->run(launch_->arguments);
            }
            suspend(State::idle);
        }
    }

    const Launch* launch_ = nullptr;
    unsigned threads_ = 0, started_ = 0, used_ = 0;
    Tally tally_{}, released_{};
    jmp_buf scheduler_;
    Fiber* current_ = nullptr;
    Fiber fibers_[1024];
};

} // namespace nestra::emulator
