// `adopt`, which gives back the handle of a device pointer that `OnDevice::release` has returned.
#pragma once

#include "on_device.hpp"

namespace nestra {

/// The handle that `adopt` gives for a `T*`. Either an `OnDevice<T>` or an `OnDevice<T*>` may have
/// released that pointer. So this class has the calls that both have, with the same meanings, and
/// converts to whichever of the two it was.
template <class T> class Adopted {
  public:
    explicit operator bool() const noexcept { return value_ || pointer_; }
    operator OnDevice<T>() && { return std::move(as_value()); }
    operator OnDevice<T*>() && { return std::move(as_pointer()); }

    T* get() const { return value_ ? reinterpret_cast<T*>(value_.get()) : pointer_.get(); }
    std::size_t bytes() const noexcept { return value_.bytes() + pointer_.bytes(); }
    void reset(Stream stream = {}) noexcept { value_.reset(stream), pointer_.reset(stream); }
    [[nodiscard]] T* release() {
        return value_ ? reinterpret_cast<T*>(value_.release()) : pointer_.release();
    }

    void download_into(T* host, Stream stream = {}) const {
        value_ ? value_.download_into(*host, stream) : pointer_.download_into(host, stream);
    }
    void download_into(T& host, Stream stream = {}) const {
        download_into(std::addressof(host), stream);
    }

    void update(const T* host, Stream stream = {}) {
        value_ ? value_.update(*host, stream) : pointer_.update(const_cast<T*>(host), stream);
    }
    void update(const T& host, Stream stream = {}) { update(std::addressof(host), stream); }

    Snapshot<T*> download(Stream stream = {}) const {
        if constexpr (!std::is_pointer_v<T>)
            if (value_)
                return Snapshot<T*>(value_.download(stream));
        return pointer_.download(stream);
    }

  private:
    template <class U> friend Adopted<U> adopt(U*);

    OnDevice<T>& as_value() { return pointer_ ? refuse<T*>(), value_ : value_; }
    OnDevice<T*>& as_pointer() { return value_ ? refuse<T>(), pointer_ : pointer_; }

    template <class Root> [[noreturn]] static void refuse() {
        throw Error(ErrorKind::invalid_argument,
                    "this pointer was released by a nestra::OnDevice<" +
                        std::string(detail::name_of<Root>()) + ">");
    }

    OnDevice<T> value_;
    OnDevice<T*> pointer_;
};

/// Takes back the upload behind a pointer from `release()`. For null, the handle is empty.
template <class T> [[nodiscard]] Adopted<T> adopt(T* pointer) {
    Adopted<T> handle;
    // An `OnDevice<T>` whose T is a pointer has released a T, and not a `T*`.
    if (pointer && !detail::Released<OnDevice<T*>>::take(pointer, handle.pointer_) &&
        (std::is_pointer_v<T> || !detail::Released<OnDevice<T>>::take(pointer, handle.value_)))
        throw Error(ErrorKind::invalid_argument,
                    "cannot adopt this `" + std::string(detail::name_of<T*>()) +
                        "`: `release()` has not returned it as that type, or it was adopted "
                        "before. Each pointer from `release()` can be adopted once");
    return handle;
}

} // namespace nestra
