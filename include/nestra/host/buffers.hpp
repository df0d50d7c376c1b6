// Describes memory that is not a plain array: that of another library's class, arrays with room to
// grow, and other uploads.
#pragma once

#include "shape.hpp"

namespace nestra::detail {

/// Reports the `bytes` of an object that keeps `data`, a pointer to the elements of `target`, in a
/// member that cannot be named. Further members may point into the elements, as the end of a range
/// does.
inline void describe_buffer(Reporter to, const void* object, std::size_t bytes, const void* data,
                            Target target) {
    const char* const at = static_cast<const char*>(object);
    const std::uintptr_t start = device_address(data);
    const std::size_t length = std::size_t(target.count) * target.shape->ty->size;
    const bool is_inside = start - device_address(object) < bytes;
    bool is_found = false;
    for (std::size_t offset = 0; start && offset + word_bytes <= bytes; offset += word_bytes) {
        const std::uintptr_t word = load_word(at + offset);
        if (word - start > length)
            continue;
        if (length == 0)
            to.report(Reporter::Kind::skip, at + offset, word_bytes);
        else if (word == start && !std::exchange(is_found, true))
            to.report(Reporter::Kind::array, at + offset, word_bytes, target);
        else
            to.report(Reporter::Kind::alias, at + offset, word_bytes, target);
    }
    if (!is_found && length > 0 && !is_inside)
        to.refuse(object, start ? "no member of it is the pointer that `f.buffer` was given"
                                : "it is null, but its count is " + std::to_string(target.count));
    to.report(Reporter::Kind::opaque, object, bytes);
}

/// A growable array with this much room gets device memory of its own, so that the room need not be
/// sent. For less, sending it takes no longer than the calls to the driver.
inline constexpr std::size_t min_reserved_bytes = 256 << 10;

/// Gives the device address for the array at `field`. Its elements are written once the upload is
/// done.
inline abi::DeviceAddress reserve(Reporter to, const void* field, std::size_t used_bytes,
                                  std::size_t capacity_bytes) {
    const Call& call = *to.scope.call();
    Attachments& attachments = call.attachments();
    const std::lock_guard<std::mutex> held(attachments.mutex);
    if (const auto known = attachments.reservations.find(field);
        known != attachments.reservations.end())
        return known->second.address;
    Reservation made{};
    if (const Attachments* earlier = attachments.earlier)
        if (const auto old = earlier->reservations.find(field); old != earlier->reservations.end())
            made = old->second;
    if (made.capacity_bytes != capacity_bytes) {
        auto* memory = abi::nestra_abi2_reserve(&call, &to.walk(), capacity_bytes, &made.address);
        if (!memory)
            throw StopDescribe{};
        made.memory.reset(memory, abi::nestra_abi2_free_reserved);
    }
    made.capacity_bytes = capacity_bytes;
    made.elements = reinterpret_cast<const void*>(load_word(field));
    made.used_bytes = used_bytes;
    return attachments.reservations.emplace(field, made).first->second.address;
}

/// Reports the pointer at `field`, which leads to `size` elements with room for those of `target`.
inline void describe_growable(Reporter to, const void* field, std::int64_t size, Target target) {
    const std::size_t element_bytes = target.shape->ty->size, capacity = target.count;
    if (size < 0 || size > target.count)
        to.refuse(field, "its size " + std::to_string(size) + " is not within its capacity " +
                             std::to_string(target.count));
    if (to.is_on_mirror() || to.walk().follows_device) {
        target.count = to.is_on_mirror() ? size : target.count;
        to.report(Reporter::Kind::growable, field, word_bytes, target);
        // A copy needs the same room.
        if (to.makes_image())
            to.report(
                Reporter::Kind::plain, field, word_bytes,
                {nullptr, nullptr,
                 std::int64_t(std::min(capacity, PTRDIFF_MAX / element_bytes) * element_bytes)});
    } else if (to.scope.call()->may_reserve && !to.scope.is_recorded && load_word(field) &&
               capacity < PTRDIFF_MAX / element_bytes &&
               (capacity - size) * element_bytes >= min_reserved_bytes) {
        to.report_constant(field,
                           reserve(to, field, size * element_bytes, capacity * element_bytes));
    } else {
        to.report(Reporter::Kind::array, field, word_bytes, target);
    }
}

/// Reports the pointer at `field`, which leads to what `upload` was made from: the value at `host`,
/// or a temporary if that is null. `get` gives the upload's device pointer.
template <class Get>
void describe_resident(Reporter to, const void* field, const abi::Upload* upload, const void* host,
                       const Get& get) {
    if (!upload)
        to.refuse(field, "the handle that `f.resident` was given is empty");
    if (host && device_address(host) != load_word(field))
        to.refuse(field, "it does not point to what the handle of `f.resident` has uploaded");
    Attachments& attachments = to.scope.call()->attachments();
    std::unique_lock<std::mutex> held(attachments.mutex);
    const std::pair key{upload, reinterpret_cast<const void*>(load_word(field))};
    auto known = attachments.residents.find(key);
    if (known == attachments.residents.end())
        known = attachments.residents.emplace(key, device_address(get())).first;
    held.unlock();
    Target target = outside_value;
    target.count = std::int64_t(known->second);
    to.report(Reporter::Kind::constant, field, word_bytes, target);
}

} // namespace nestra::detail
