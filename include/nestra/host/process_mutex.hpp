// A lock that a forked child can take, although a thread of its parent held it at the fork.
#pragma once

#include <sched.h>

#include <atomic>

#include "abi.hpp"

namespace nestra::detail {

/// It is for short stretches of code, since a thread that waits for it only yields.
class ProcessMutex {
  public:
    void lock() noexcept {
        const std::uint32_t process = abi::nestra_abi2_process_id();
        std::uint32_t before;
        while ((before = holder_.exchange(process, std::memory_order_acquire)) == process)
            sched_yield();
        was_interrupted_ = before != 0;
    }

    void unlock() noexcept { holder_.store(0, std::memory_order_release); }

    /// Whether the last holder was a thread of the parent, whose work may be half done.
    bool was_interrupted() const noexcept { return was_interrupted_; }

  private:
    std::atomic<std::uint32_t> holder_{0};
    bool was_interrupted_ = false;
};

} // namespace nestra::detail
