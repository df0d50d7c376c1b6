// Where a `Part` is, and the way to find it again after an update.
#pragma once

#include <vector>

#include "call.hpp"

namespace nestra::detail {

/// A device address in an upload, with the pointers that lead there from the root.
class PartPlace {
  public:
    /// The place of the root.
    PartPlace(abi::Upload* upload, Stream stream) noexcept
        : upload(upload), stream(stream), updates_(abi::nestra_abi2_updates(upload)),
          address_(abi::nestra_abi2_root(upload, abi::Given::nothing)) {}

    /// The address as it is now. If an update may have moved it, the pointers are read again.
    abi::DeviceAddress address() const {
        if (updates_ == abi::nestra_abi2_updates(upload))
            return address_;
        if (steps_.size() > max_steps)
            refuse("it lies behind too many pointers to be found again");
        abi::DeviceAddress start = abi::nestra_abi2_root(upload, abi::Given::nothing);
        for (const Step& step : steps_) {
            abi::DeviceAddress ends[2] = {};
            read(start + step.offset, ends, step.least_bytes ? sizeof ends : sizeof start);
            start = ends[0];
            if (!start || ends[1] - start < step.least_bytes)
                refuse("the value no longer has that element");
        }
        return start + offset_;
    }

    /// The place of a member or an element that lies `offset` bytes into this one.
    PartPlace inside(std::size_t offset) const {
        PartPlace inner = *this;
        inner.address_ += offset, inner.offset_ += offset;
        return inner;
    }

    /// The place of the `element` that has just been found `offset` bytes behind the pointer in
    /// this place. For a vector, `least_bytes` is where the element ends, and otherwise it is 0.
    PartPlace behind(abi::DeviceAddress element, std::size_t offset,
                     std::size_t least_bytes) const {
        PartPlace next = *this;
        if (steps_.size() <= max_steps)
            next.steps_.push_back({offset_, least_bytes});
        next.updates_ = abi::nestra_abi2_updates(upload);
        next.address_ = element, next.offset_ = offset;
        return next;
    }

    void read(abi::DeviceAddress device, void* host, std::size_t bytes) const {
        Call call(stream);
        call.check(abi::nestra_abi2_read(&call, upload, device, host, bytes));
    }

    abi::Upload* upload;
    Stream stream;

  private:
    /// Each part has its own copy of the steps, so a walk along a list must not keep them all.
    static constexpr std::size_t max_steps = 64;

    /// A pointer, which lies `offset` bytes behind the root or behind the start of an array.
    struct Step {
        std::size_t offset, least_bytes;
    };

    [[noreturn]] static void refuse(const std::string& reason) {
        throw Error(ErrorKind::invalid_argument, "cannot use this part after an update: " + reason +
                                                     ". Take it anew from `part()`");
    }

    /// The number of updates at which the place was at `address_`.
    std::uint64_t updates_;
    abi::DeviceAddress address_;
    std::vector<Step> steps_;
    /// The distance from where the last step leads.
    std::size_t offset_ = 0;
};

} // namespace nestra::detail
