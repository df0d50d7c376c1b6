// The runner's end of the socket to its parent. `src/emulator/runner/protocol.rs` describes the
// messages.
#pragma once

#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace nestra::emulator {

constexpr int channel = STDIN_FILENO;

enum class Operation : uint64_t {
    map_memory,
    load,
    unload,
    launch,
    set_symbol,
    stack_limit,
    wait,
    map_shadow,
    time_limit
};

struct Message {
    Operation operation;
    uint64_t payload_bytes;
    uint64_t operands[10];
};

/// Fills `buffer` from the socket. Returns the file descriptor that was attached, or -1. Exits if
/// the parent has gone.
inline int receive(void* buffer, size_t bytes) {
    int file = -1;
    for (iovec rest{buffer, bytes}; rest.iov_len > 0;) {
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof file)];
        msghdr header{};
        header.msg_iov = &rest;
        header.msg_iovlen = 1;
        header.msg_control = control;
        header.msg_controllen = sizeof control;
        ssize_t got = recvmsg(channel, &header, 0);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            _exit(0);
        if (cmsghdr* attached = CMSG_FIRSTHDR(&header))
            memcpy(&file, CMSG_DATA(attached), sizeof file);
        rest = {static_cast<char*>(rest.iov_base) + got, rest.iov_len - got};
    }
    return file;
}

/// Sends the error text `failure` to the parent. An empty text means success.
inline void reply(const char* failure) {
    uint64_t bytes = strlen(failure);
    send(channel, &bytes, sizeof bytes, MSG_NOSIGNAL);
    send(channel, failure, bytes, MSG_NOSIGNAL);
}

/// Blocks until the parent has gone, then ends the process, even if a kernel is in an endless loop.
/// Watching the socket is not enough, because a fork of the parent may hold it open.
[[noreturn]] inline void exit_with_parent() {
    pollfd watched[] = {{channel, POLLRDHUP, 0},
                        {int(syscall(SYS_pidfd_open, getppid(), 0)), POLLIN, 0}};
    while (poll(watched, 2, -1) <= 0) {
    }
    _exit(0);
}

} // namespace nestra::emulator
