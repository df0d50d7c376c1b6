// Runs the threads of one block as fibers of one OS thread.
//
// A fiber runs one CUDA thread after another until one of them has to wait, and only then is a
// second fiber started. So a kernel that never waits pays for no context switches.
#pragma once

#include <sched.h>

#include "report.hpp"
#include "warp.hpp"

namespace nestra::emulator {

/// Starts one more block beside those that are running, if any is left. `workers.hpp` defines this.
inline void start_another_block();

class Block {
  public:
    /// The block of this OS thread.
    static inline thread_local Block* current = nullptr;

    /// Gets ready to run blocks of the current launch.
    void prepare() {
        const Launch& launch = *Launch::current;
        threads_ = launch.block.x * launch.block.y * launch.block.z;
        if (!fibers_.prepare(threads_, launch.stack_limit, [] { current->fiber_main(); }))
            Report::begin().append("found no host memory for its threads' stacks").send();
        for (unsigned i = 0; i < threads_; i++)
            thread_indices_[i] = coordinates(i, launch.block);
    }

    /// Runs every thread of the block with this linear index to its end.
    void run(unsigned long long index) {
        const Launch& launch = *Launch::current;
        nestra_context = {{}, coordinates(index, launch.grid), launch.block, launch.grid};
        nestra_context.shared_bytes = launch.shared_bytes;
        nestra_context.launch = launch.number;
        live_ = threads_;
        started_ = polls_ = 0;
        for (unsigned i = 0; i < warp_count(); i++)
            warps_[i].reset(threads_ - 32 * i);
        for (unsigned i = 0; started_ < threads_; i++)
            fibers_[i].resume();
        while (live_ > 0)
            if (!run_round())
                release_barrier();
    }

    /// Implements `nestra_barrier`.
    int barrier(int site, bool vote) {
        if (barrier_.threads++ == 0) {
            barrier_.site = site;
            barrier_.first = Fiber::current;
        } else if (site != barrier_.site) {
            report_two_barriers();
        }
        barrier_.votes += vote;
        suspend();
        return votes_;
    }

    /// Implements `nestra_warp`.
    long long warp_collective(WarpOperation operation, unsigned mask, long long value,
                              unsigned source) {
        unsigned number = Fiber::current->thread % 32;
        if (!(mask >> number & 1)) {
            Report& report = Report::begin();
            report.append("gave a warp operation the mask 0x%08x, ", mask);
            report.append("which leaves out its own lane %u", number).at_running_thread().send();
        }
        warp().lanes[number] = {Fiber::current, operation, mask, source, value, 0};
        return wait(&Warp::in_collective);
    }

    unsigned active_lanes() { return wait(&Warp::in_activemask); }

    /// Lets the block's other threads run. If nothing changes for many calls, the block is waiting
    /// for another block, which may need this core or may not have started yet.
    void yield(bool changed) {
        polls_ = changed ? 0 : polls_ + 1;
        if (polls_ % 2048 == 2047)
            sched_yield();
        if (polls_ % 65536 == 65535)
            start_another_block();
        wait(&Warp::ready);
    }

    [[noreturn]] void exit_thread() { _longjmp(Fiber::current->exit, 1); }

    Range stacks() const { return fibers_.stacks(); }

  private:
    struct Barrier {
        unsigned threads;
        int votes, site;
        const Fiber* first;
    };

    unsigned warp_count() const { return (threads_ + 31) / 32; }
    Warp& warp() { return warps_[Fiber::current->thread / 32]; }

    /// Adds the running lane to the warp's mask `state`, suspends it, and returns the result that
    /// it is given.
    long long wait(unsigned Warp::* state) {
        unsigned number = Fiber::current->thread % 32;
        Warp& own_warp = warp();
        own_warp.*state |= 1u << number;
        suspend();
        return own_warp.lanes[number].result;
    }

    void suspend() {
        Fiber& fiber = *Fiber::current;
        warp().lanes[fiber.thread % 32].fiber = &fiber;
        fiber.suspend();
        nestra_context.thread = thread_indices_[fiber.thread];
    }

    /// Runs each ready thread until it waits again. Returns false if no thread was ready.
    bool run_round() {
        bool ran = false;
        for (unsigned i = 0; i < warp_count(); i++) {
            Warp& warp = warps_[i];
            warp.wake_lanes();
            for (unsigned lane : Lanes{warp.ready}) {
                warp.ready &= ~(1u << lane);
                warp.lanes[lane].fiber->resume();
                ran = true;
            }
        }
        return ran;
    }

    /// Releases the threads at the barrier. No thread is ready by now, so one that still waits in a
    /// warp operation is deadlocked.
    void release_barrier() {
        for (unsigned i = 0; i < warp_count(); i++) {
            if (warps_[i].in_collective)
                report_deadlock(warps_[i]);
            warps_[i].ready = warps_[i].live;
        }
        votes_ = barrier_.votes;
        barrier_ = {};
    }

    /// The entry function of a fiber, which is reused for many blocks and launches.
    [[noreturn]] void fiber_main() {
        if (_setjmp(Fiber::current->exit) != 0)
            end_thread();
        for (Fiber& fiber = *Fiber::current;; fiber.suspend())
            while (started_ < threads_) {
                const Launch& launch = *Launch::current;
                fiber.thread = started_++;
                fiber.call_stack.depth = 0;
                nestra_context.thread = thread_indices_[fiber.thread];
                launch.kernel->run(reinterpret_cast<const char*>(launch.arguments.start));
                end_thread();
            }
    }

    void end_thread() {
        warp().live &= ~(1u << Fiber::current->thread % 32);
        live_--;
        polls_ = 0;
    }

    [[noreturn]] void report_two_barriers() const {
        Report& report = Report::begin();
        report.append("has a barrier that only some threads reach")
            .at_waiting_thread(*barrier_.first)
            .append(". ");
        report.append("Meanwhile ")
            .thread(Fiber::current->thread)
            .append(" waits at another barrier");
        report.source_location(Fiber::current->call_stack);
        report.append(". All threads of a block that have not ended must reach the same one")
            .send();
    }

    [[noreturn]] static void report_deadlock(const Warp& warp) {
        const Lane& stuck = warp.lanes[*Lanes{warp.in_collective}];
        unsigned number = *Lanes{stuck.mask & warp.live & ~warp.partners(stuck)};
        const Lane& missing = warp.lanes[number];
        Report& report = Report::begin();
        report.append("has a warp operation that only some threads reach")
            .at_waiting_thread(*stuck.fiber);
        report.append(". Its mask 0x%08x names lane %u, but ", stuck.mask, number);
        report.thread(missing.fiber->thread);
        if (warp.in_collective >> number & 1)
            report.append(" waits at another one with the mask 0x%08x", missing.mask);
        else
            report.append(" waits at a barrier");
        report.source_location(missing.fiber->call_stack).send();
    }

    unsigned threads_ = 0, started_ = 0, live_ = 0, polls_ = 0;
    Barrier barrier_{};
    int votes_ = 0;
    uint3 thread_indices_[1024];
    Warp warps_[32];
    Fibers fibers_;
};

} // namespace nestra::emulator
