// What descriptions need besides the value, for as long as a call lasts or an upload lives.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "abi.hpp"

namespace nestra::detail {

/// The device memory of a large `f.growable`, and the host's elements that are to be written there.
struct Reservation {
    std::shared_ptr<abi::Reserved> memory;
    abi::DeviceAddress address;
    std::size_t capacity_bytes;
    const void* elements;
    std::size_t used_bytes;
};

/// A map in a snapshot. Its entries have been downloaded, and its nodes are made after the walk.
struct SnapshotMap {
    struct Functions {
        /// Makes the host object at `at`. Each entry's value is copied as bytes, and `moved` is
        /// told.
        void (*build)(void* at, void (*moved)(void* state, char* from, char* to, std::size_t bytes),
                      void* state);
        void (*relocate)(void* from, void* to);
        /// A `std::shared_ptr` in a key that has these `counts` is not counted there.
        void (*destroy)(void* at, std::uintptr_t counts);
    };

    char* at;
    const Functions* functions;
};

/// What the descriptions of one call have asked for. Any thread of the call may use it.
class Attachments {
  public:
    /// The addresses of the entries of the host's `map`, which `list` gives once for each call.
    struct Entries {
        std::vector<const void*> addresses;
        std::uint64_t key_hash = 0;
    };
    template <class List> const Entries& entries(const void* map, const List& list) {
        Shard& shard = shards_[reinterpret_cast<std::uintptr_t>(map) / 4096 % shard_count];
        const std::lock_guard<std::mutex> held(shard.mutex);
        if (const auto found = shard.entries.find(map); found != shard.entries.end())
            return found->second;

        return shard.entries.emplace(map, list()).first->second;
    }

    /// Guards the members that follow.
    std::mutex mutex;
    /// The uploads that `f.resident` has named, each with its device pointer.
    std::map<const abi::Upload*, abi::DeviceAddress> residents;
    /// By the address of the pointer on the host.
    std::map<const void*, Reservation> reservations;
    /// Those of the upload that is being updated, whose memory can be used again.
    const Attachments* earlier = nullptr;
    /// The maps that the walk with the number `walk` has met. Each comes before those that it
    /// holds.
    std::vector<SnapshotMap> maps;
    std::uint64_t walk = 0;

  private:
    static constexpr std::size_t shard_count = 16;
    struct Shard {
        std::mutex mutex;
        std::unordered_map<const void*, Entries> entries;
    } shards_[shard_count];
};

} // namespace nestra::detail
