// The pool of OS threads that run a launch. Each worker runs one block at a time, and the main
// thread is one of the workers.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "signals.hpp"

namespace nestra::emulator {

inline void start_thread(void* (*run)(void*)) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run, nullptr) != 0)
        nestra_abort("found no host thread to run on");
}

class Workers {
  public:
    static Workers& all() {
        static Workers workers;
        return workers;
    }

    /// Runs every block of `launch`, and returns when all have ended.
    void run(const Launch& launch) {
        launch_ = &launch;
        blocks_ = 1ull * launch.grid.x * launch.grid.y * launch.grid.z;
        next_ = 0;
        busy_ = 1;
        if (launch.time_limit)
            set_alarm(launch.time_limit);
        for (unsigned i = 1; i < cores_ && i < blocks_; i++)
            add();
        work();
        while (sem_wait(&finished_) != 0) {
        }
        if (launch.time_limit)
            set_alarm(0);
    }

    /// Adds one more worker to the launch, if a block is left for it. Only a busy worker may call
    /// this.
    void add() {
        pthread_mutex_lock(&mutex_);
        if (busy_ < max_workers && __atomic_load_n(&next_, __ATOMIC_RELAXED) < blocks_) {
            if (__atomic_add_fetch(&busy_, 1, __ATOMIC_RELAXED) > started_) {
                start_thread([](void*) -> void* { all().worker_main(); });
                started_++;
            }
            sem_post(&wanted_);
        }
        pthread_mutex_unlock(&mutex_);
    }

  private:
    /// The most blocks that run at once, and so the most that can wait for each other.
    static constexpr unsigned max_workers = 256;

    Workers() {
        cpu_set_t cores;
        int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
        // Use at least two workers, so that races between blocks show on any machine.
        cores_ = count < 2 ? 2 : count;
        sem_init(&wanted_, 0, 0);
        sem_init(&finished_, 0, 0);
        Block::current = new Block;
    }

    [[noreturn]] void worker_main() {
        catch_signals();
        for (Block::current = new Block;;)
            if (sem_wait(&wanted_) == 0)
                work();
    }

    /// Runs blocks of the current launch until this worker leaves it.
    void work() {
        Launch::current = launch_;
        Block::current->prepare();
        shared_memory.prepare();
        if (launch_->time_limit)
            receive_alarm(true);
        for (bool left = false; !left;) {
            unsigned long long index = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED);
            if (index < blocks_)
                Block::current->run(index);
            // Workers beyond the number of cores were added only to run blocks that others were
            // waiting for, so they leave as soon as they can.
            if (index >= blocks_ || __atomic_load_n(&busy_, __ATOMIC_RELAXED) > cores_)
                left = leave(index >= blocks_);
        }
    }

    /// Leaves the launch if its blocks are `exhausted` or it has too many workers. Returns true if
    /// the worker has left.
    bool leave(bool exhausted) {
        pthread_mutex_lock(&mutex_);
        bool leaves = exhausted || busy_ > cores_;
        if (leaves) {
            if (launch_->time_limit)
                receive_alarm(false);
            Launch::current = nullptr;
            if (__atomic_sub_fetch(&busy_, 1, __ATOMIC_RELAXED) == 0)
                sem_post(&finished_);
        }
        pthread_mutex_unlock(&mutex_);
        return leaves;
    }

    pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
    sem_t wanted_, finished_;
    /// `started_` counts the threads besides the main one. It grows to `busy_`, not to one less,
    /// because the main thread may leave a launch early.
    unsigned cores_, busy_ = 0, started_ = 0;
    const Launch* launch_ = nullptr;
    unsigned long long blocks_ = 0, next_ = 0;
};

inline void start_another_block() { Workers::all().add(); }

} // namespace nestra::emulator
