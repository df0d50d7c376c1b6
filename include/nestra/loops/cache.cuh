// Where the blocks of a launch keep the index that they share, with no help from the host.
//
// An index depends on the rows' lengths alone, and those do not change while any thread is in a
// loop over them. So an index is up to date for as long as some block that *holds* it is in its
// loop, and is dead when the last one leaves. Two indexes of the same rows are equal, so losing one
// costs only time. Blocks wait only for *readers*, which are running and run no user code.
#pragma once

#include <nestra/loops/rows.cuh>

namespace nestra::detail::loops {

/// Which rows an index is of.
struct Key {
    u64 address, way, rows;
    /// A thread that is ended in a loop never lets go, so no index outlives such an end.
    u64 early_exits;
};

/// The weights of the rows, summed in a tree that has 32 children to a node.
struct Tree {
    static constexpr u32 most_leaves = 32 * 32 * 32;

    /// How many nodes of `middle` some block has taken on, and how many are complete.
    u32 taken, built;
    u64 top[32], middle[32 * 32], leaves[most_leaves];
};

class alignas(128) Slot {
  public:
    Tree tree;

    /// A quick look, without a branch, so that those at all slots overlap.
    __device__ bool may_fit(const Key& key) const {
        return (load(key_.address) == key.address) & (holders(load(state_)) > 0);
    }

    /// Makes the caller a reader and a holder, if this is a live index with that key.
    __device__ bool join(const Key& key, u32& generation) {
        u64 state = atomicAdd(&state_, reader);
        fence();
        bool fits = holders(state) > 0 && load(key_.address) == key.address &&
                    load(key_.way) == key.way && load(key_.rows) == key.rows &&
                    load(key_.early_exits) == key.early_exits;
        atomicAdd(&state_, fits ? holder : -reader);
        generation = state >> 32;
        return fits;
    }

    __device__ bool is_dead(const Key& now) const {
        return holders(load(state_)) == 0 || load(key_.early_exits) != now.early_exits;
    }

    /// Starts an empty index with the caller as its reader and holder, unless this one has readers.
    __device__ bool claim(const Key& key, u32& generation) {
        u64 state = load(state_);
        generation = (state >> 32) + 1;
        if (readers(state) > 0 ||
            atomicCAS(&state_, state, u64(generation) << 32 | reader) != state)
            return false;
        fence();
        store(key_.address, key.address);
        store(key_.way, key.way);
        store(key_.rows, key.rows);
        store(key_.early_exits, key.early_exits);
        store(tree.taken, 0);
        store(tree.built, 0);
        for (u64& sum : tree.top)
            store(sum, 0);
        add_after_all(state_, holder);
        return true;
    }

    __device__ void stop_reading() { add_after_all(state_, -reader); }

    /// A claim since then has forgotten the hold already.
    __device__ void stop_holding(u32 generation) {
        bool holds = atomicAdd(&state_, reader) >> 32 == generation;
        atomicAdd(&state_, -reader - (holds ? holder : 0));
    }

  private:
    /// Both count blocks that are running, of which a GPU has a few thousand at most.
    static constexpr u64 reader = 1, holder = 1 << 16;
    __device__ static u32 readers(u64 state) { return state & 0xffff; }
    __device__ static u32 holders(u64 state) { return state >> 16 & 0xffff; }

    /// From the top: how often the slot has been claimed, its holders and its readers.
    alignas(128) u64 state_;
    Key key_;
};

/// A block's place in a slot. One of its threads keeps it.
struct Hold {
    Slot* slot;
    u32 generation;
};

class Cache {
  public:
    /// Joins the index of some rows, or starts it. A template, so that only modules with a loop
    /// have the memory.
    template <class = void> static __device__ __noinline__ Hold enter(Identity of, u64 rows) {
        static Cache cache;
        const Key key{of.address, of.way, rows, load(early_exits())};
        Hold hold;
        for (Backoff backoff{1000}; !cache.join(key, hold); backoff.pause())
            if (try_lock(cache.lock_)) {
                bool entered = cache.join(key, hold) || cache.claim(key, hold);
                unlock(cache.lock_);
                if (entered)
                    break;
            }
        return hold;
    }

  private:
    static constexpr u32 slots = 8;

    __device__ bool join(const Key& key, Hold& hold) {
        u32 likely = 0;
        for (u32 i = 0; i < slots; i++)
            likely |= slots_[i].may_fit(key) << i;
        for (; likely; likely &= likely - 1)
            if (hold.slot = &slots_[__ffs(likely) - 1]; hold.slot->join(key, hold.generation))
                return true;
        return false;
    }

    __device__ bool claim(const Key& key, Hold& hold) {
        for (Slot& slot : slots_)
            if (slot.is_dead(key) && slot.claim(key, hold.generation))
                return hold.slot = &slot, true;
        hold.slot = &slots_[atomicAdd(&evictions_, 1u) % slots];
        return hold.slot->claim(key, hold.generation);
    }

    Slot slots_[slots];
    u32 lock_, evictions_;
};

} // namespace nestra::detail::loops
