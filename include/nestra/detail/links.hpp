// Keeps the `Link` of every translation unit filled in. This header is plain C++.
//
// A link is the device variable through which kernels find their fault record and their heap. In a
// program built with nvcc, each translation unit has its own link on each device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <type_traits>
#include <vector>

#include <nestra/host/abi.hpp>

namespace nestra::detail {

/// The translation units of the program, and the link that they must have on each open device.
class __attribute__((visibility("default"))) Links {
  public:
    /// The words of a `Link`. The first two belong to the fault record, and the rest to the heap.
    using Words = std::array<std::uint64_t, std::extent_v<abi::LinkWords>>;
    /// Writes the link of one translation unit. Returns null, or the text of the failure.
    using Writer = const char* (*)(int device, const Words&) noexcept;

    /// The one registry. It is never destroyed, because the static destructors that remove units
    /// run in any order.
    static Links& all() {
        static Links* links = new Links;
        return *links;
    }

    /// Registers a unit, and writes its link on each device that is already open. A unit may
    /// register that late if another file's initialisers have used nestra, or if the unit is in a
    /// library. If its link cannot be written, its kernels crash where they would have recorded a
    /// fault.
    void add(Writer unit) {
        std::lock_guard<std::mutex> held(mutex_);
        units_.push_back(unit);
        for (const auto& [device, words] : links_)
            unit(device, words);
    }

    void remove(Writer unit) {
        std::lock_guard<std::mutex> held(mutex_);
        units_.erase(std::find(units_.begin(), units_.end(), unit));
    }

    /// Sets the link of every unit on `device`. Returns null, or the text of the first failure.
    const char* link(int device, const abi::LinkWords& link) {
        Words words;
        std::copy(std::begin(link), std::end(link), words.begin());
        std::lock_guard<std::mutex> held(mutex_);
        return write(device, links_[device] = words);
    }

    /// Removes the heap from the links on `device`, and keeps the fault record. If the device is
    /// not `alive`, this writes nothing and forgets the device's link.
    void unlink_heap(int device, bool alive) noexcept {
        std::lock_guard<std::mutex> held(mutex_);
        auto found = links_.find(device);
        if (found != links_.end() && alive)
            write(device, found->second = {found->second[0], found->second[1]});
        else
            links_.erase(device);
    }

    /// The library calls this when it has opened a GPU, to link the fault record.
    static void opened(int device, const abi::LinkWords* link) noexcept {
        all().link(device, {(*link)[0], (*link)[1]});
    }

  private:
    const char* write(int device, const Words& words) noexcept {
        const char* first = nullptr;
        for (Writer unit : units_)
            if (const char* failure = unit(device, words); !first)
                first = failure;
        return first;
    }

    std::mutex mutex_;
    std::vector<Writer> units_;
    std::map<int, Words> links_;
};

} // namespace nestra::detail
