// Signals: the crashes that no check saw coming, and the time limit.
#pragma once

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

#include <initializer_list>

#include "access.hpp"

namespace nestra::emulator {

inline void on_crash(int signal, siginfo_t* info, void*) {
    if (Report::walking)
        _longjmp(*Report::walking, 1);
    if (signal == SIGFPE)
        nestra_abort("divided an integer by zero, or the least one by -1");
    if (!Fiber::current || (signal != SIGSEGV && signal != SIGBUS))
        nestra_abort("trapped");
    if (info->si_code == SI_KERNEL)
        nestra_abort("made an illegal memory access, outside every allocation");
    uintptr_t address = uintptr_t(info->si_addr);
    if (Launch::current->module->image.holds(address))
        nestra_abort("made an illegal memory access: it wrote to a constant");
    // One frame can reach far below the stacks before its function is checked.
    constexpr size_t reach = 1 << 30;
    if (Range{Block::own->stacks().start - reach, reach}.holds(address) &&
        !is_host_address(address))
        report_stack_overflow();
    report_access("touched memory", address);
}

/// The alarm goes on ringing until it finds a thread running.
inline void on_alarm(int) {
    if (!Fiber::current || Report::writing || now() < Launch::current->deadline)
        return;
    Report& report = Report::begin();
    report.say("ran past the time limit of %g s", Launch::current->time_limit / 1e9).here();
    report.say(". NESTRA_EMULATOR_SECONDS sets the limit").send();
}

/// Rings after `nanoseconds`, or with 0 no more.
inline void set_alarm(long long nanoseconds) {
    long long micros = (nanoseconds + 999) / 1000;
    itimerval timer{{0, 1000}, {micros / 1000000, micros % 1000000}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

/// Whether this system thread hears the alarm.
inline void hear_alarm(bool hear) {
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(hear ? SIG_UNBLOCK : SIG_BLOCK, &alarm, nullptr);
}

/// Reports this system thread's signals, from a stack of their own.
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
    hear_alarm(false);
}

} // namespace nestra::emulator
