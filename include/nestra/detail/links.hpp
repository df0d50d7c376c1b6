// In a program built with nvcc, each translation unit has its own link on each device. This keeps
// them all filled in. It is plain C++.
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

class __attribute__((visibility("default"))) Links {
  public:
    /// The words of a `Link`.
    using Words = std::array<std::uint64_t, std::extent_v<abi::LinkWords>>;
    /// Writes the link of one unit, and gives null or what went wrong.
    using Writer = const char* (*)(int device, const Words&) noexcept;

    /// It is never destroyed, since units leave in any order.
    static Links& all() {
        static Links* links = new Links;
        return *links;
    }

    /// A unit may come late: from another file's initialisers, or a library. If its link cannot be
    /// written, its kernels crash where they would have recorded a fault.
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

    /// Gives null, or the first thing that went wrong.
    const char* link(int device, const abi::LinkWords& link) {
        Words words;
        std::copy(std::begin(link), std::end(link), words.begin());
        std::lock_guard<std::mutex> held(mutex_);
        return write(device, links_[device] = words);
    }

    /// Takes the heap out of the links, and leaves the fault record if the device is `alive`.
    void unlink_heap(int device, bool alive) noexcept {
        std::lock_guard<std::mutex> held(mutex_);
        auto found = links_.find(device);
        if (found != links_.end() && alive)
            write(device, found->second = {found->second[0], found->second[1]});
        else
            links_.erase(device);
    }

    /// What the library calls when it has opened a GPU.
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
