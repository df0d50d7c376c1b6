// Turns a crash in a description into an exception, while the description runs on a copy.
//
// A description is the user's code. On a copy of the device's data it may follow a pointer that is
// still a device address, or index by an element's address, or trust a number that a kernel has
// damaged. The handler for such faults is installed only while a call into the library needs it.
#pragma once

#include <setjmp.h>

#include <atomic>
#include <mutex>

#include "abi.hpp"
#include "process_mutex.hpp"

namespace nestra::detail {

class __attribute__((visibility("default"))) FaultGuard {
  public:
    /// Each call into the library holds a `Use`. When the last one ends, the program gets its own
    /// signal handlers back.
    struct Use {
        Use() noexcept { ++uses_; }
        Use(const Use&) = delete;
        ~Use() {
            if (--uses_ == 0 && is_installed_)
                uninstall();
        }
    };

    /// Runs `body(guard)`, and returns false if that touched memory which is not there. The
    /// destructors of its variables have then not run.
    template <class Body> [[gnu::noinline]] static bool run(const Body& body) {
        if (!is_installed_)
            install();
        FaultGuard guard;
        if (sigsetjmp(guard.target_, 0) != 0)
            return false;
        guard.set_armed(true);
        body(guard);
        return true;
    }

    /// The guard is disarmed while the library runs, whose frames must not be jumped over.
    void set_armed(bool is_armed) noexcept {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        is_armed_ = is_armed;
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }

  private:
    FaultGuard() noexcept : outer_(innermost()) { innermost() = this; }
    ~FaultGuard() { innermost() = outer_; }

    static FaultGuard*& innermost() noexcept {
        static thread_local FaultGuard* guard = nullptr;
        return guard;
    }

    static void on_fault() {
        if (FaultGuard* guard = innermost(); guard && guard->is_armed_)
            siglongjmp(guard->target_, 1);
    }

    [[gnu::noinline]] static void install() {
        const std::lock_guard<ProcessMutex> held(mutex_);
        if (is_installed_)
            return;
        abi::nestra_abi2_catch_faults(on_fault);
        is_installed_ = true;
    }

    [[gnu::noinline]] static void uninstall() noexcept {
        const std::lock_guard<ProcessMutex> held(mutex_);
        // The flag is cleared first, so a call that begins now either is seen here or installs
        // anew.
        if (!is_installed_.exchange(false))
            return;
        if (uses_ > 0) {
            is_installed_ = true;
            return;
        }
        abi::nestra_abi2_release_faults();
    }

    static inline std::atomic<int> uses_{0};
    static inline std::atomic<bool> is_installed_{false};
    static inline ProcessMutex mutex_;

    sigjmp_buf target_;
    FaultGuard* const outer_;
    volatile bool is_armed_ = false;
};

} // namespace nestra::detail
