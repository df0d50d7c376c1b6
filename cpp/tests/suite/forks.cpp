// What a child can do after `fork`.
#include "support.hpp"

#include <nestra/heap/host.hpp>

#include <sys/wait.h>
#include <unistd.h>

namespace forks {

/// Whether `body` returns true in a forked child. A child that hangs is ended after a minute.
bool in_child(const std::function<bool()>& body) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(body() ? 0 : 1);
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

bool says_fork(const std::function<void()>& call) {
    try {
        call();
    } catch (const nestra::Error& error) {
        return error.kind() == nestra::ErrorKind::invalid_argument &&
               std::string(error.what()).find("fork") != std::string::npos;
    }
    return false;
}

TEST(a_child_can_neither_use_nor_free_what_its_parent_has_on_the_device) {
    const std::vector<int> ones(1000, 1);
    auto heap = std::make_unique<nestra::Heap>();
    auto d = nestra::upload(ones);
    REQUIRE(in_child([&] {
        const bool is_refused =
            says_fork([&] { d.download(); }) && says_fork([&] { d.update(ones); });
        d.reset();
        heap.reset();
        return is_refused;
    }));
    REQUIRE(*d.download() == ones);
    REQUIRE(heap->live_bytes() == 0);
}

TEST(a_child_gets_an_emulator_of_its_own_and_an_error_from_a_gpu) {
    const std::vector<int> ones(1000, 1), twos(1000, 2);
    auto d = nestra::upload(ones);
    const auto uploads = [&] {
#ifdef __CUDACC__
        return says_fork([&] { (void)nestra::upload(twos); });
#else
        return *nestra::upload(twos).download() == twos;
#endif
    };
    REQUIRE(in_child(uploads));
    REQUIRE(*d.download() == ones);
}

#ifndef __CUDACC__
TEST(a_child_does_not_wait_for_a_thread_of_its_parent) {
    nestra::detail::ProcessMutex mutex;
    const std::lock_guard<nestra::detail::ProcessMutex> held(mutex);
    REQUIRE(!mutex.was_interrupted());
    REQUIRE(in_child([&] { return mutex.lock(), mutex.was_interrupted(); }));
}
#endif

} // namespace forks
