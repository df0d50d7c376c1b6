// The system threads that run blocks, one at a time each. The main thread is one of them.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "crash.hpp"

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

    /// Puts one more worker on the launch. Only a busy one may call it.
    void add() {
        pthread_mutex_lock(&mutex_);
        if (busy_ < most && __atomic_load_n(&next_, __ATOMIC_RELAXED) < blocks_) {
            if (__atomic_add_fetch(&busy_, 1, __ATOMIC_RELAXED) > started_) {
                start_thread([](void*) -> void* { all().help(); });
                started_++;
            }
            sem_post(&wanted_);
        }
        pthread_mutex_unlock(&mutex_);
    }

  private:
    /// How many blocks can wait for each other.
    static constexpr unsigned most = 256;

    Workers() {
        cpu_set_t cores;
        int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
        // At least two, so that races between blocks show on any machine.
        cores_ = count < 2 ? 2 : count;
        sem_init(&wanted_, 0, 0);
        sem_init(&finished_, 0, 0);
        Block::own = new Block;
    }

    [[noreturn]] void help() {
        catch_signals();
        for (Block::own = new Block;;)
            if (sem_wait(&wanted_) == 0)
                work();
    }

    void work() {
        Launch::current = launch_;
        Block::own->prepare();
        surroundings.prepare();
        if (launch_->time_limit)
            hear_alarm(true);
        for (bool left = false; !left;) {
            unsigned long long index = __atomic_fetch_add(&next_, 1, __ATOMIC_RELAXED);
            if (index < blocks_)
                Block::own->run(index);
            // Workers beyond the cores came only for blocks that were being waited for.
            if (index >= blocks_ || __atomic_load_n(&busy_, __ATOMIC_RELAXED) > cores_)
                left = leave(index >= blocks_);
        }
    }

    /// Leaves the launch if it is `exhausted` or has too many workers.
    bool leave(bool exhausted) {
        pthread_mutex_lock(&mutex_);
        bool leaves = exhausted || busy_ > cores_;
        if (leaves) {
            if (launch_->time_limit)
                hear_alarm(false);
            Launch::current = nullptr;
            if (__atomic_sub_fetch(&busy_, 1, __ATOMIC_RELAXED) == 0)
                sem_post(&finished_);
        }
        pthread_mutex_unlock(&mutex_);
        return leaves;
    }

    pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
    sem_t wanted_, finished_;
    /// There are as many helpers as busy workers, since the main thread may leave a launch early.
    unsigned cores_, busy_ = 0, started_ = 0;
    const Launch* launch_ = nullptr;
    unsigned long long blocks_ = 0, next_ = 0;
};

inline void start_another_block() { Workers::all().add(); }

} // namespace nestra::emulator
