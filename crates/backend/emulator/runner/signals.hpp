// The signal handlers, which report the crashes that no check caught, and enforce the time limit.
#pragma once

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include <initializer_list>

#include "access.hpp"

namespace nestra::emulator {

inline void on_crash(int signal, siginfo_t* info, void*) {
    // A crash while unwinding a damaged stack only cuts the backtrace short.
    if (Report::unwinding)
        _longjmp(*Report::unwinding, 1);
    if (signal == SIGFPE)
        nestra_abort("divided an integer by zero, or the least one by -1");
    if (!Fiber::current || (signal != SIGSEGV && signal != SIGBUS))
        nestra_abort("trapped");
    if (info->si_code == SI_KERNEL)
        nestra_abort("made an illegal memory access, outside every allocation");
    uintptr_t address = uintptr_t(info->si_addr);
    if (Launch::current->module->image.contains(address))
        nestra_abort("made an illegal memory access: it wrote to a constant");
    // One large frame can reach far below the stacks before its function's entry hook runs.
    constexpr size_t reach = 1 << 30;
    if (Range{Block::current->stacks().start - reach, reach}.contains(address) &&
        !is_host_address(address))
        report_stack_overflow();
    report_access("touched memory", address);
}

/// Reports a launch that is past its deadline. The alarm repeats until it interrupts a running
/// fiber, so that the report can name a thread and a line.
inline void on_alarm(int) {
    if (!Fiber::current || Report::writing || now() < Launch::current->deadline)
        return;
    Report& report = Report::begin();
    report.append("ran past the time limit of %g s", Launch::current->time_limit / 1e9)
        .at_running_thread();
    report.append(". NESTRA_EMULATOR_SECONDS sets the limit").send();
}

/// Raises the alarm after `nanoseconds`, and every millisecond from then on. 0 cancels it.
inline void set_alarm(long long nanoseconds) {
    long long micros = (nanoseconds + 999) / 1000;
    itimerval timer{{0, 1000}, {micros / 1000000, micros % 1000000}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

/// Unblocks or blocks the alarm signal on the calling OS thread.
inline void receive_alarm(bool enabled) {
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(enabled ? SIG_UNBLOCK : SIG_BLOCK, &alarm, nullptr);
}

/// Installs the handlers, and gives the calling OS thread a separate stack for them.
inline void catch_signals() {
    constexpr size_t bytes = 128 << 10;
    stack_t stack{malloc(bytes), 0, bytes};
    sigaltstack(&stack, nullptr);
    struct sigaction crash{}, alarm{};
    crash.sa_sigaction = on_crash;
    crash.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT})
        sigaction(signal, &crash, nullptr);
    alarm.sa_handler = on_alarm;
    alarm.sa_flags = SA_ONSTACK | SA_RESTART;
    sigaction(SIGALRM, &alarm, nullptr);
    receive_alarm(false);
}

} // namespace nestra::emulator
