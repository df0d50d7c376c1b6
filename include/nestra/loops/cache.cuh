// A cache in device memory for the weight indexes that the blocks of a launch share. It needs no
// help from the host.
//
// An index depends only on the lengths of the rows, and those do not change while any thread is in
// a loop over them. A block is a *holder* of an index until it leaves its loop. So an index is up
// to date while it has a holder, and is dead once the last holder leaves. Two indexes of the same
// rows are equal, so evicting one costs only time.
//
// A block is also a *reader* while it builds or searches the index, and a slot with readers cannot
// be evicted. Blocks wait only for readers, which are running and run no user code, so every wait
// ends.
#pragma once

#include <nestra/loops/rows.cuh>

namespace nestra::detail::loops {

/// Says which rows an index describes: their `RowsId` and their number.
struct IndexKey {
    u64 address, stride, rows;
    /// The value of `early_exits()` when the index was made. A thread that exits inside a loop
    /// never stops being a holder, so any such exit invalidates all indexes.
    u64 early_exits;
};

/// The weights of the rows, summed in a tree of three levels with 32 children for each node.
struct WeightTree {
    static constexpr u32 max_leaves = 32 * 32 * 32;

    /// The number of `middle` nodes that blocks have taken to fill, and the number that are
    /// complete.
    u32 taken, built;
    u64 top[32], middle[32 * 32], leaves[max_leaves];
};

/// One entry of the cache.
class alignas(128) CacheSlot {
  public:
    WeightTree tree;

    /// A quick test that `join` must confirm. It has no branch, so the loads for all slots overlap.
    __device__ bool may_match(const IndexKey& key) const {
        const bool has_address = load(key_.address) == key.address;
        const bool is_held = holders(load(state_)) > 0;
        return has_address && is_held;
    }

    /// Makes the caller a reader and a holder, if the slot has a live index for `key`. Returns true
    /// if it does.
    __device__ bool join(const IndexKey& key, u32& generation) {
        u64 state = atomicAdd(&state_, reader);
        fence();
        bool matches = holders(state) > 0 && load(key_.address) == key.address &&
                       load(key_.stride) == key.stride && load(key_.rows) == key.rows &&
                       load(key_.early_exits) == key.early_exits;
        atomicAdd(&state_, matches ? holder : -reader);
        generation = state >> 32;
        return matches;
    }

    __device__ bool is_dead(const IndexKey& now) const {
        return holders(load(state_)) == 0 || load(key_.early_exits) != now.early_exits;
    }

    /// Starts an empty index for `key`, with the caller as its only reader and holder. Returns
    /// false if the slot has readers.
    __device__ bool claim(const IndexKey& key, u32& generation) {
        u64 state = load(state_);
        generation = (state >> 32) + 1;
        if (readers(state) > 0 ||
            atomicCAS(&state_, state, u64(generation) << 32 | reader) != state)
            return false;
        fence();
        store(key_.address, key.address);
        store(key_.stride, key.stride);
        store(key_.rows, key.rows);
        store(key_.early_exits, key.early_exits);
        store(tree.taken, 0);
        store(tree.built, 0);
        for (u64& sum : tree.top)
            store(sum, 0);
        atomic_add_release(state_, holder);
        return true;
    }

    __device__ void stop_reading() { atomic_add_release(state_, -reader); }

    /// Removes the caller as a holder, unless the slot has been claimed again since `generation`.
    /// That claim has already reset the count.
    __device__ void stop_holding(u32 generation) {
        bool holds = atomicAdd(&state_, reader) >> 32 == generation;
        atomicAdd(&state_, -reader - (holds ? holder : 0));
    }

  private:
    /// Each count has 16 bits. Both count running blocks, of which a GPU has a few thousand at
    /// most.
    static constexpr u64 reader = 1, holder = 1 << 16;
    __device__ static u32 readers(u64 state) { return state & 0xffff; }
    __device__ static u32 holders(u64 state) { return state >> 16 & 0xffff; }

    /// The high half is the generation, which counts the claims of this slot. Bits 16 to 31 count
    /// the holders, and bits 0 to 15 the readers.
    alignas(128) u64 state_;
    IndexKey key_;
};

/// A block's reference to a slot. One thread of the block keeps it.
struct SlotRef {
    CacheSlot* slot;
    u32 generation;
};

class IndexCache {
  public:
    /// Joins the index of some rows, or starts a new one. The function is a template so that only
    /// modules that use a loop contain the cache's memory.
    template <class = void> static __device__ __noinline__ SlotRef enter(RowsId of, u64 rows) {
        static IndexCache cache;
        const IndexKey key{of.address, of.stride, rows, load(early_exits())};
        SlotRef ref;
        for (Backoff backoff{1000}; !cache.join(key, ref); backoff.pause())
            if (try_lock(cache.lock_)) {
                bool entered = cache.join(key, ref) || cache.claim(key, ref);
                unlock(cache.lock_);
                if (entered)
                    break;
            }
        return ref;
    }

  private:
    static constexpr u32 slots = 8;

    __device__ bool join(const IndexKey& key, SlotRef& ref) {
        u32 likely = 0;
        for (u32 i = 0; i < slots; i++)
            likely |= slots_[i].may_match(key) << i;
        for (; likely; likely &= likely - 1)
            if (ref.slot = &slots_[__ffs(likely) - 1]; ref.slot->join(key, ref.generation))
                return true;
        return false;
    }

    __device__ bool claim(const IndexKey& key, SlotRef& ref) {
        for (CacheSlot& slot : slots_)
            if (slot.is_dead(key) && slot.claim(key, ref.generation))
                return ref.slot = &slot, true;
        ref.slot = &slots_[atomicAdd(&evictions_, 1u) % slots];
        return ref.slot->claim(key, ref.generation);
    }

    CacheSlot slots_[slots];
    u32 lock_, evictions_;
};

} // namespace nestra::detail::loops
