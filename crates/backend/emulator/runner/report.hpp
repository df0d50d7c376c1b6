// The crash report: the runner's last message, which says what a kernel did wrong and where.
//
// A position in the code is sent as `\1MODULE OFFSET...\1`, innermost call first. The parent turns
// that into a file name and a line number.
#pragma once

#include <stdarg.h>
#include <unwind.h>

#include "channel.hpp"
#include "fiber.hpp"

namespace nestra::emulator {

class Report {
  public:
    /// Where to jump if unwinding crashes, as it can when the kernel has damaged the stack. It is
    /// null unless the stack is being unwound.
    static inline thread_local jmp_buf* unwinding = nullptr;

    /// True if this OS thread has begun the report.
    static inline thread_local volatile bool writing = false;

    /// Begins the report with the kernel's name. Other threads that fail meanwhile block here
    /// forever.
    static Report& begin() {
        if (writing)
            _exit(1);
        writing = true;
        static bool begun = false;
        while (__atomic_exchange_n(&begun, true, __ATOMIC_SEQ_CST))
            pause();
        static Report report;
        const Launch* launch = Launch::current;
        return launch ? report.append("kernel `%s` ", launch->kernel->name)
                      : report.append("the emulator ");
    }

    [[gnu::format(printf, 2, 3)]] Report& append(const char* format, ...) {
        va_list arguments;
        va_start(arguments, format);
        size_t used = strlen(text_);
        vsnprintf(text_ + used, sizeof text_ - used, format, arguments);
        va_end(arguments);
        return *this;
    }

    /// Appends the coordinates of the thread with this index in the block.
    Report& thread(unsigned number) {
        auto [x, y, z] = coordinates(number, nestra_context.block_size);
        return append("thread (%u,%u,%u)", x, y, z);
    }

    /// Appends where a waiting thread is in the code.
    Report& source_location(const CallStack& call_stack) {
        append("\1%lx", Launch::current->module->number).append_address(call_stack.site - 1);
        for (unsigned i = call_stack.kept(); i-- > 0;)
            append_address(call_stack.calls[i] - 1);
        return append("\1");
    }

    /// Appends where the waiting thread of `fiber` is, in the code and in the launch.
    Report& at_waiting_thread(const Fiber& fiber) {
        return source_location(fiber.call_stack).block().thread(fiber.thread);
    }

    /// Appends where the running thread is, in the code and in the launch.
    Report& at_running_thread() {
        if (!Fiber::current)
            return *this;
        append("\1%lx", Launch::current->module->number);
        jmp_buf damaged;
        unwinding = &damaged;
        if (_setjmp(damaged) == 0)
            _Unwind_Backtrace(visit_frame, this);
        unwinding = nullptr;
        return append("\1").block().thread(Fiber::current->thread);
    }

    /// Sends the report, and ends the process.
    [[noreturn]] void send() {
        reply(text_);
        _exit(1);
    }

  private:
    static _Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* report) {
        Report& self = *static_cast<Report*>(report);
        int interrupted = 0;
        uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
        self.append_address(interrupted ? address : address - 1);
        return ++self.frames_ < 64 ? _URC_NO_REASON : _URC_END_OF_STACK;
    }

    void append_address(uintptr_t address) {
        Range image = Launch::current->module->image;
        if (image.contains(address))
            append(" %lx", address - image.start);
    }

    Report& block() {
        auto [x, y, z] = nestra_context.block;
        return append(", in block (%u,%u,%u), ", x, y, z);
    }

    char text_[16 << 10];
    int frames_;
};

} // namespace nestra::emulator
