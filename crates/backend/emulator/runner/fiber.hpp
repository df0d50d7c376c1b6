// Stacks that take turns on one system thread.
//
// Fibers start through `ucontext` and switch with `_longjmp`, which makes no system call. Their
// stacks share one mapping with no guards between them: `hooks.hpp` checks each call instead.
#pragma once

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "launch.hpp"

namespace nestra::emulator {

/// Where a thread is in its kernel: the calls that led there, outermost first.
struct Path {
    /// Deeper calls are counted, and not kept.
    static constexpr unsigned most = 14;

    unsigned depth;
    /// Where the thread last waited.
    uintptr_t site;
    uintptr_t calls[most];

    unsigned kept() const { return depth < most ? depth : most; }

    /// Negative if this comes before `other` in the code, and 0 if they are one place.
    intptr_t compare(const Path& other) const {
        for (unsigned i = 0;; i++) {
            uintptr_t own = i < kept() ? calls[i] : site;
            uintptr_t theirs = i < other.kept() ? other.calls[i] : other.site;
            if (own != theirs || i >= kept() || i >= other.kept())
                return own - theirs;
        }
    }
};

class Fiber {
  public:
    /// The fiber that this system thread is on, if any.
    static inline thread_local Fiber* current = nullptr;

    Range stack;
    Path path;
    /// The thread that it runs, numbered within the block.
    unsigned thread;

    /// Makes the next `resume` call `life` on `memory`.
    void reset(Range memory, void (*life)()) {
        stack = memory;
        life_ = life;
    }

    /// Runs the fiber until it suspends.
    [[gnu::noinline]] void resume() {
        if (_setjmp(scheduler_) != 0)
            return;
        if (!life_)
            _longjmp(suspended_, 1);
        ucontext_t fresh;
        getcontext(&fresh);
        fresh.uc_stack = {reinterpret_cast<void*>(stack.start), 0, stack.bytes};
        fresh.uc_link = nullptr;
        makecontext(&fresh, life_, 0);
        life_ = nullptr;
        current = this;
        setcontext(&fresh);
    }

    [[gnu::noinline]] void suspend() {
        current = nullptr;
        if (_setjmp(suspended_) == 0)
            _longjmp(scheduler_, 1);
        current = this;
    }

    /// Where a thread that ends early goes.
    jmp_buf exit;

  private:
    static inline thread_local jmp_buf scheduler_;
    jmp_buf suspended_;
    void (*life_)();
};

/// The fibers of one system thread.
class Fibers {
  public:
    /// The end of each stack is kept for `printf` and for the runner's own calls.
    static constexpr size_t reserve = 64 << 10;

    /// Gives at least `count` fibers a stack fit for `limit`. False if there is no memory.
    bool prepare(unsigned count, size_t limit, void (*life)()) {
        // Host frames are larger than a GPU's, and a GPU has 512 KiB for frames that do not recur.
        // The odd size keeps the tops of the stacks out of each other's cache lines.
        size_t stride = ((8 * limit + (512 << 10) + reserve) & ~0xffful) + 0x1140;
        if (stride == stride_ && count <= count_)
            return true;
        if (all_.bytes)
            munmap(reinterpret_cast<void*>(all_.start), all_.bytes);
        size_t bytes = count * stride;
        void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED)
            return false;
        madvise(memory, bytes, MADV_NOHUGEPAGE);
        all_ = {reinterpret_cast<uintptr_t>(memory), bytes};
        stride_ = stride;
        count_ = count;
        // The first gets the highest stack, so that a lone thread overflows onto unused ones.
        for (unsigned i = 0; i < count; i++)
            fibers_[i].reset({all_.start + (count - 1 - i) * stride, stride}, life);
        return true;
    }

    Fiber& operator[](unsigned i) { return fibers_[i]; }
    Range stacks() const { return all_; }

  private:
    Range all_;
    size_t stride_ = 0;
    unsigned count_ = 0;
    Fiber fibers_[1024];
};

} // namespace nestra::emulator
