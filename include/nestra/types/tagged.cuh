// The storage of `Option` and of enums with data: a tag, and room for the value that it names.
#pragma once

#include <nestra/containers.cuh>

namespace nestra::detail {

template <class Tag, size_t Size, size_t Align> struct Tagged {
    Tag tag;
    alignas(Align) unsigned char room[Size];
};

/// Holds `Bytes` for `Self`, and can be copied unless that owns something.
template <class Self, class Bytes, bool Plain> class Holder {
  protected:
    __device__ void replace(const Bytes& bytes) { bytes_ = bytes; }

    Bytes bytes_ = {};
};

template <class Self, class Bytes> class Holder<Self, Bytes, false> {
  public:
    Holder() = default;
    __device__ Holder(Holder&& other) : bytes_(other.release()) {}
    __device__ Holder& operator=(Holder&& other) {
        replace(other.release());
        return *this;
    }
    __device__ ~Holder() { destroy_values(static_cast<Self*>(this), 1); }

  protected:
    /// `bytes` may have been taken from the old value.
    __device__ void replace(const Bytes& bytes) {
        destroy_values(static_cast<Self*>(this), 1);
        bytes_ = bytes;
    }

    Bytes bytes_ = {};

  private:
    __device__ Bytes release() {
        Bytes bytes = bytes_;
        bytes_ = {};
        return bytes;
    }
};

} // namespace nestra::detail
