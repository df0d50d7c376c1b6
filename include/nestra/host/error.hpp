// What nestra throws.
#pragma once

#include <stdexcept>
#include <string>

#include "abi.hpp"

namespace nestra {

/// What kind of thing went wrong. Later releases may add kinds.
enum class ErrorKind {
    /// The driver or the operating system failed in a way that has no other kind.
    backend = int(detail::abi::ErrorKind::backend),
    /// There is no driver, or no such GPU.
    unavailable = int(detail::abi::ErrorKind::unavailable),
    /// An argument, a host value, a description or an environment variable cannot be used.
    invalid_argument = int(detail::abi::ErrorKind::invalid_argument),
    /// The CUDA runtime refused a launch, so the kernel did not run.
    launch = int(detail::abi::ErrorKind::launch),
    /// There is not enough memory. The device is still usable.
    out_of_memory = int(detail::abi::ErrorKind::out_of_memory),
    /// A download met pointers or counts that it cannot accept.
    invalid_data = int(detail::abi::ErrorKind::invalid_data),
    /// The value on the device was left half written. `update` makes it usable again.
    poisoned = int(detail::abi::ErrorKind::poisoned),
    /// A kernel crashed, or the device was reset.
    device_lost = int(detail::abi::ErrorKind::device_lost),
    /// A kernel did something wrong, such as freeing a block twice. The device is still usable.
    kernel = int(detail::abi::ErrorKind::kernel),
};

/// A failure. `what()` has the place and the numbers.
class Error : public std::runtime_error {
  public:
    Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

    /// What kind of thing went wrong.
    ErrorKind kind() const noexcept { return kind_; }

  private:
    ErrorKind kind_;
};

} // namespace nestra
