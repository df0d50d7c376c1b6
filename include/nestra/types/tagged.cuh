// The storage of `Option` and of enums with data: a tag, followed by the payload that it selects.
#pragma once

#include <nestra/containers.cuh>

namespace nestra::detail {

/// The bytes of a tagged union.
template <class Tag, size_t Size, size_t Align> struct Tagged {
    Tag tag;
    alignas(Align) unsigned char payload[Size];
};

/// Copying the bytes of a payload would get round the rule for copying a `const` shared pointer.
/// This base class applies the rule of the `Payloads` to the class that stores their bytes.
template <class... Payloads>
using CopyableLike = Copyable<(__is_constructible(Payloads, const Payloads&) && ...)>;

/// The base class that stores the `Bytes` of `Self`. This form is for payloads that own nothing,
/// and can be copied.
template <class Self, class Bytes, bool Trivial> class TaggedStorage {
  protected:
    __device__ void replace(const Bytes& bytes) { bytes_ = bytes; }

    Bytes bytes_ = {};
};

/// The form for payloads that own memory. It can only be moved, which leaves zero bytes behind.
template <class Self, class Bytes> class TaggedStorage<Self, Bytes, false> {
  public:
    TaggedStorage() = default;
    __device__ TaggedStorage(TaggedStorage&& other) : bytes_(other.release()) {}
    __device__ TaggedStorage& operator=(TaggedStorage&& other) {
        replace(other.release());
        return *this;
    }
    __device__ ~TaggedStorage() { destroy_values(static_cast<Self*>(this), 1); }

  protected:
    /// Destroys the old payload and stores `bytes`, whose contents may have been moved out of that
    /// payload.
    __device__ void replace(const Bytes& bytes) {
        destroy_values(static_cast<Self*>(this), 1);
        bytes_ = bytes;
    }

    Bytes bytes_ = {};

  private:
    __device__ Bytes release() {
        mark_move<Self>();
        Bytes bytes = bytes_;
        bytes_ = {};
        return bytes;
    }
};

} // namespace nestra::detail
