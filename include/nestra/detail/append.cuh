// Lets many threads append to one list, which is only a pointer and a size.
//
// While they do, the size's upper bits count the warps that are writing, and hold a lock. The warp
// that finds the list full takes the lock, waits for the writers to leave, and moves the list.
#pragma once

#include <nestra/detail/owned.cuh>

namespace nestra::detail {

/// The two words of a list while threads append to it.
struct SharedList {
    static constexpr u64 writer = 1ull << 40, locked = 1ull << 63;

    u64 data, state;

    /// Moves the list to a block with more room, and unlocks it. All of `team` call it.
    /// @param room What the old block holds. Tickets beyond that are void.
    __device__ __noinline__ void enlarge(Peers team, u64 room, size_t element_bytes) {
        u64 size = 0, larger = 0;
        if (team.rank() == 0) {
            Backoff backoff{2000};
            while ((size = load(state) & ~locked) >= writer)
                backoff.pause();
            room = room == 0 ? size : room;
            u64 wanted = room + max(room, u64(team.count()));
            larger = u64(heap::allocate_owned(heap::product(wanted, element_bytes)));
        }
        room = __shfl_sync(team.mask, room, team.leader());
        larger = __shfl_sync(team.mask, larger, team.leader());
        fence();
        void* old = reinterpret_cast<void*>(load(data));
        if (larger != 0)
            heap::copy(global<char>(larger), old, room * element_bytes, team.rank(), team.count());
        fence();
        __syncwarp(team.mask);
        if (team.rank() == 0) {
            if (larger != 0)
                store(data, larger);
            add_after_all(state, room - size - locked);
            if (larger != 0)
                deallocate(old);
        }
        if (larger == 0)
            exit_thread();
    }

    /// Waits for another warp to move the list from `old`. If that found no memory, the thread
    /// ends.
    __device__ __noinline__ void await(u64 old) {
        for (Backoff backoff{20000}; load(state) & locked;)
            backoff.pause();
        if (load(data) == old && has_failed())
            exit_thread();
    }

    /// Moves `value` to the end, and returns its index.
    template <class T> __device__ size_t append(T& value) {
        for (;;) {
            u32 lanes = active_lanes();
            Peers team(lanes, u64(this));
            u64 block = 0, room = 0, first = 0;
            bool moves = false;
            if (team.rank() == 0) {
                bool open = !(atomicAdd(&state, writer) & locked);
                fence();
                block = load(data);
                // A list in an upload has no room to spare.
                if (open && heap::holds(reinterpret_cast<void*>(block))) {
                    room = heap::size_of(reinterpret_cast<void*>(block)) / sizeof(T);
                    first = atomicAdd(&state, u64(team.count())) % writer;
                }
                moves = open && first + team.count() > room && !(atomicOr(&state, locked) & locked);
            }
            block = __shfl_sync(lanes, block, team.leader());
            room = __shfl_sync(lanes, room, team.leader());
            u64 index = __shfl_sync(lanes, first, team.leader()) + team.rank();
            moves = __ballot_sync(lanes, moves) & team.mask;
            if (index < room)
                construct(reinterpret_cast<T*>(block) + index, nestra::move(value));
            __syncwarp(lanes);
            if (team.rank() == 0)
                add_after_all(state, -writer);
            if (moves)
                enlarge(team, room, sizeof(T));
            __syncwarp(lanes);
            if (index >= room && !moves)
                await(block);
            __syncwarp(lanes);
            if (index < room)
                return index;
        }
    }
};

} // namespace nestra::detail
