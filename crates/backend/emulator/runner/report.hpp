// The runner's last message, which says what a kernel did wrong and where.
//
// A place in the code is sent as `\1MODULE OFFSET...\1`, innermost call first. The program turns
// that into a file and a line.
#pragma once

#include <stdarg.h>
#include <unwind.h>

#include "channel.hpp"
#include "fiber.hpp"

namespace nestra::emulator {

class Report {
  public:
    /// Set while the stack is being walked, which can crash if the kernel has damaged it.
    static inline thread_local jmp_buf* walking = nullptr;

    /// Whether this system thread has begun the report.
    static inline thread_local volatile bool writing = false;

    /// Begins the report. Other threads that fail meanwhile stop here.
    static Report& begin() {
        if (writing)
            _exit(1);
        writing = true;
        static bool begun = false;
        while (__atomic_exchange_n(&begun, true, __ATOMIC_SEQ_CST))
            pause();
        static Report report;
        const Launch* launch = Launch::current;
        return launch ? report.say("kernel `%s` ", launch->kernel->name)
                      : report.say("the emulator ");
    }

    [[gnu::format(printf, 2, 3)]] Report& say(const char* format, ...) {
        va_list arguments;
        va_start(arguments, format);
        size_t used = strlen(text_);
        vsnprintf(text_ + used, sizeof text_ - used, format, arguments);
        va_end(arguments);
        return *this;
    }

    Report& thread(unsigned number) {
        auto [x, y, z] = coordinates(number, nestra_place.block_size);
        return say("thread (%u,%u,%u)", x, y, z);
    }

    /// Says where a waiting thread is in the code.
    Report& place(const Path& path) {
        say("\1%lx", Launch::current->module->number).call(path.site - 1);
        for (unsigned i = path.kept(); i-- > 0;)
            call(path.calls[i] - 1);
        return say("\1");
    }

    /// Says where the waiting thread of `fiber` is in the code and in the launch.
    Report& there(const Fiber& fiber) { return place(fiber.path).block().thread(fiber.thread); }

    /// Says the same of the running thread.
    Report& here() {
        if (!Fiber::current)
            return *this;
        say("\1%lx", Launch::current->module->number);
        jmp_buf damaged;
        walking = &damaged;
        if (_setjmp(damaged) == 0)
            _Unwind_Backtrace(visit, this);
        walking = nullptr;
        return say("\1").block().thread(Fiber::current->thread);
    }

    [[noreturn]] void send() {
        reply(text_);
        _exit(1);
    }

  private:
    static _Unwind_Reason_Code visit(_Unwind_Context* frame, void* report) {
        Report& self = *static_cast<Report*>(report);
        int interrupted = 0;
        uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
        self.call(interrupted ? address : address - 1);
        return ++self.frames_ < 64 ? _URC_NO_REASON : _URC_END_OF_STACK;
    }

    void call(uintptr_t address) {
        Range image = Launch::current->module->image;
        if (image.holds(address))
            say(" %lx", address - image.start);
    }

    Report& block() {
        auto [x, y, z] = nestra_place.block;
        return say(", in block (%u,%u,%u), ", x, y, z);
    }

    char text_[16 << 10];
    int frames_;
};

} // namespace nestra::emulator
