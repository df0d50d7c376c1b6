// Implements `Vec::atomic_push_back`, which lets many threads append to one `Vec`.
//
// A `Vec` is only a pointer and a size, so the upper bits of the size serve as a readers-writer
// lock while threads append. They count the warps that are writing elements, and hold a lock bit.
// The warp that finds the `Vec` full sets the lock bit, waits for the writers to leave, and moves
// the elements to a larger block.
#pragma once

#include <nestra/detail/owned.cuh>

namespace nestra::detail {

/// The two words of a `Vec` while threads append to it.
struct ConcurrentVec {
    /// In `state`, bits 0 to 39 are the size, bits 40 to 62 count the writers, and bit 63 is the
    /// lock.
    static constexpr u64 writer = 1ull << 40, locked = 1ull << 63;

    u64 data, state;

    /// Moves the elements to a larger block and releases the lock. If the heap is out of memory,
    /// the calling threads exit.
    /// @pre The leader of `peers` holds the lock, and all of `peers` make this call.
    /// @param capacity The capacity of the old block, or 0 if the elements are in an upload.
    ///        Indices that threads have reserved beyond it are discarded.
    __device__ __noinline__ void grow(Peers peers, u64 capacity, size_t element_bytes) {
        u64 size = 0, larger = 0;
        if (peers.rank() == 0) {
            Backoff backoff{2000};
            while ((size = load(state) & ~locked) >= writer)
                backoff.pause();
            capacity = capacity == 0 ? size : capacity;
            u64 wanted = capacity + max(capacity, u64(peers.count()));
            larger = u64(heap::allocate_owned(heap::saturating_mul(wanted, element_bytes)));
        }
        capacity = __shfl_sync(peers.mask, capacity, peers.leader());
        larger = __shfl_sync(peers.mask, larger, peers.leader());
        fence();
        void* old = reinterpret_cast<void*>(load(data));
        if (larger != 0)
            heap::copy(global<char>(larger), old, capacity * element_bytes, peers.rank(),
                       peers.count());
        fence();
        __syncwarp(peers.mask);
        if (peers.rank() == 0) {
            if (larger != 0)
                store(data, larger);
            atomic_add_release(state, capacity - size - locked);
            if (larger != 0)
                deallocate(old);
        }
        if (larger == 0)
            exit_thread();
    }

    /// Waits until another warp has moved the elements away from the address `old`. If that warp
    /// ran out of memory, this thread exits too.
    __device__ __noinline__ void wait_for_growth(u64 old) {
        for (Backoff backoff{20000}; load(state) & locked;)
            backoff.pause();
        if (load(data) == old && is_out_of_memory())
            exit_thread();
    }

    /// Moves `value` to the end and returns its index. Lanes that append to the same `Vec` reserve
    /// their indices together, and those whose index is beyond the capacity try again.
    template <class T> __device__ size_t append(T& value) {
        for (;;) {
            u32 lanes = active_lanes();
            Peers peers(lanes, u64(this));
            u64 block = 0, capacity = 0, first = 0;
            bool must_grow = false;
            if (peers.rank() == 0) {
                bool unlocked = !(atomicAdd(&state, writer) & locked);
                fence();
                block = load(data);
                // Elements in an upload have no spare capacity.
                if (unlocked && heap::contains(reinterpret_cast<void*>(block))) {
                    capacity = heap::size_of(reinterpret_cast<void*>(block)) / sizeof(T);
                    first = atomicAdd(&state, u64(peers.count())) % writer;
                }
                must_grow = unlocked && first + peers.count() > capacity &&
                            !(atomicOr(&state, locked) & locked);
            }
            block = __shfl_sync(lanes, block, peers.leader());
            capacity = __shfl_sync(lanes, capacity, peers.leader());
            u64 index = __shfl_sync(lanes, first, peers.leader()) + peers.rank();
            must_grow = __ballot_sync(lanes, must_grow) & peers.mask;
            if (index < capacity)
                construct(reinterpret_cast<T*>(block) + index, nestra::move(value));
            __syncwarp(lanes);
            if (peers.rank() == 0)
                atomic_add_release(state, -writer);
            if (must_grow)
                grow(peers, capacity, sizeof(T));
            __syncwarp(lanes);
            if (index >= capacity && !must_grow)
                wait_for_growth(block);
            __syncwarp(lanes);
            if (index < capacity)
                return index;
        }
    }
};

} // namespace nestra::detail
