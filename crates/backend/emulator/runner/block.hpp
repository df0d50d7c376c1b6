// Runs the threads of one block as fibers of one system thread.
//
// A fiber runs one thread after another until one of them has to wait; only then is a second
// fiber started. So a kernel that never waits pays for no switches.
#pragma once

#include <sched.h>

#include "report.hpp"
#include "warp.hpp"

namespace nestra::emulator {

/// Starts one more block beside those that are running, if there is one.
inline void start_another_block();

class Block {
  public:
    /// The one of this system thread.
    static inline thread_local Block* own = nullptr;

    /// Gets ready to run blocks of the current launch.
    void prepare() {
        const Launch& launch = *Launch::current;
        threads_ = launch.block.x * launch.block.y * launch.block.z;
        if (!fibers_.prepare(threads_, launch.stack_limit, [] { own->serve(); }))
            Report::begin().say("found no host memory for its threads' stacks").send();
        for (unsigned i = 0; i < threads_; i++)
            places_[i] = coordinates(i, launch.block);
    }

    void run(unsigned long long index) {
        const Launch& launch = *Launch::current;
        nestra_place = {{}, coordinates(index, launch.grid), launch.block, launch.grid};
        nestra_place.shared_bytes = launch.shared_bytes;
        nestra_place.launch = launch.number;
        live_ = threads_;
        started_ = polls_ = 0;
        for (unsigned i = 0; i < warp_count(); i++)
            warps_[i].reset(threads_ - 32 * i);
        for (unsigned i = 0; started_ < threads_; i++)
            fibers_[i].resume();
        while (live_ > 0)
            if (!take_turns())
                open_barrier();
    }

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

    long long meet(WarpOperation operation, unsigned mask, long long value, unsigned source) {
        unsigned number = Fiber::current->thread % 32;
        if (!(mask >> number & 1)) {
            Report& report = Report::begin();
            report.say("gave a warp operation the mask 0x%08x, ", mask);
            report.say("which leaves out its own lane %u", number).here().send();
        }
        warp().lanes[number] = {Fiber::current, operation, mask, source, value, 0};
        return wait(&Warp::meeting);
    }

    unsigned active_lanes() { return wait(&Warp::gathering); }

    /// A block in which nothing changes is waiting for another, which may need this core or may
    /// not have started yet.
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

    long long wait(unsigned Warp::* state) {
        unsigned number = Fiber::current->thread % 32;
        Warp& own = warp();
        own.*state |= 1u << number;
        suspend();
        return own.lanes[number].result;
    }

    void suspend() {
        Fiber& fiber = *Fiber::current;
        warp().lanes[fiber.thread % 32].fiber = &fiber;
        fiber.suspend();
        nestra_place.thread = places_[fiber.thread];
    }

    /// Runs each thread that can run until it waits again. False if none can.
    bool take_turns() {
        bool ran = false;
        for (unsigned i = 0; i < warp_count(); i++) {
            Warp& warp = warps_[i];
            warp.settle();
            for (unsigned lane : Lanes{warp.ready}) {
                warp.ready &= ~(1u << lane);
                warp.lanes[lane].fiber->resume();
                ran = true;
            }
        }
        return ran;
    }

    void open_barrier() {
        for (unsigned i = 0; i < warp_count(); i++) {
            if (warps_[i].meeting)
                report_deadlock(warps_[i]);
            warps_[i].ready = warps_[i].live;
        }
        votes_ = barrier_.votes;
        barrier_ = {};
    }

    /// The life of a fiber, which lasts for many blocks and launches.
    [[noreturn]] void serve() {
        if (_setjmp(Fiber::current->exit) != 0)
            end_thread();
        for (Fiber& fiber = *Fiber::current;; fiber.suspend())
            while (started_ < threads_) {
                const Launch& launch = *Launch::current;
                fiber.thread = started_++;
                fiber.path.depth = 0;
                nestra_place.thread = places_[fiber.thread];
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
        report.say("has a barrier that only some threads reach").there(*barrier_.first).say(". ");
        report.say("Meanwhile ").thread(Fiber::current->thread).say(" waits at another barrier");
        report.place(Fiber::current->path);
        report.say(". All threads of a block that have not ended must reach the same one").send();
    }

    [[noreturn]] static void report_deadlock(const Warp& warp) {
        const Lane& stuck = warp.lanes[*Lanes{warp.meeting}];
        unsigned number = *Lanes{stuck.mask & warp.live & ~warp.partners(stuck)};
        const Lane& missing = warp.lanes[number];
        Report& report = Report::begin();
        report.say("has a warp operation that only some threads reach").there(*stuck.fiber);
        report.say(". Its mask 0x%08x names lane %u, but ", stuck.mask, number);
        report.thread(missing.fiber->thread);
        if (warp.meeting >> number & 1)
            report.say(" waits at another one with the mask 0x%08x", missing.mask);
        else
            report.say(" waits at a barrier");
        report.place(missing.fiber->path).send();
    }

    unsigned threads_ = 0, started_ = 0, live_ = 0, polls_ = 0;
    Barrier barrier_{};
    int votes_ = 0;
    uint3 places_[1024];
    Warp warps_[32];
    Fibers fibers_;
};

} // namespace nestra::emulator
