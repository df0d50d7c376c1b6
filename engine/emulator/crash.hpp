// Turns a kernel's crash into a last message to the program.
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include <initializer_list>

#include "block.hpp"
#include "channel.hpp"

extern "C" void nestra_abort(const char* cause) {
    static bool reported = false;
    while (__atomic_exchange_n(&reported, true, __ATOMIC_SEQ_CST))
        pause();

    using nestra::emulator::Block;
    const auto& [thread, block, block_size, grid_size] = nestra_place;
    static char text[4096];
    if (Block::running)
        snprintf(text, sizeof text, "kernel `%s` %s, in block (%u,%u,%u), thread (%u,%u,%u)",
                 Block::running->kernel_name(), cause, block.x, block.y, block.z, thread.x,
                 thread.y, thread.z);
    else
        snprintf(text, sizeof text, "the emulator %s", cause);
    nestra::emulator::reply(text);
    _exit(1);
}

namespace nestra::emulator {

inline void on_crash(int signal, siginfo_t* info, void*) {
    char cause[128];
    if (signal == SIGFPE)
        nestra_abort("divided an integer by zero");
    if (signal != SIGSEGV && signal != SIGBUS)
        nestra_abort("trapped");
    if (Block::running && Block::running->guards(info->si_addr))
        nestra_abort("overflowed its stack (`set_stack_limit` raises the limit)");
    snprintf(cause, sizeof cause, "made an illegal memory access at %#lx",
             reinterpret_cast<unsigned long>(info->si_addr));
    nestra_abort(cause);
}

/// Reports this thread's crashes, from a stack of their own.
inline void catch_crashes() {
    constexpr size_t bytes = 128 << 10;
    stack_t stack{malloc(bytes), 0, bytes};
    sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT})
        sigaction(signal, &action, nullptr);
}

} // namespace nestra::emulator
