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

struct SnapshotFunctions;

/// A map in a snapshot. Its entries have been downloaded, and its nodes are made after the walk.
struct SnapshotMap {
    char* at;
    const SnapshotFunctions* functions;
};

/// What the descriptions of one call have asked for. Any thread of the call may use it.
class Attachments {
  public:
    /// The addresses of the entries of a host map, in the order in which views search them, and a
    /// hash of the keys.
    struct Entries {
        std::vector<const void*> addresses;
        std::uint64_t key_hash = 0;
    };
    /// The entries of the map at the address `map`. Only the first request in a call runs `list()`.
    template <class List> const Entries& entries(const void* map, const List& list) {
        Shard& shard = shards_[reinterpret_cast<std::uintptr_t>(map) / 4096 % shard_count];
        const std::lock_guard<std::mutex> held(shard.mutex);
        if (const auto found = shard.entries.find(map); found != shard.entries.end())
            return found->second;

        return shard.entries.emplace(map, list()).first->second;
    }

    /// Guards the members that follow.
    std::mutex mutex;
    /// The uploads that `f.resident` has named, each with a host pointer that stands for it, and
    /// their device pointers.
    std::map<std::pair<const abi::Upload*, const void*>, abi::DeviceAddress> residents;
    /// The memory of each large `f.growable`, by the host address of its pointer.
    std::map<const void*, Reservation> reservations;
    /// The attachments of the upload that is being updated, whose reservations can be used again.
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
