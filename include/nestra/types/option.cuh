// What Rust's `Option` is in a kernel.
#pragma once

#include <nestra/types/pointers.cuh>
#include <nestra/types/tagged.cuh>

namespace nestra {
namespace detail {
template <class T> using Flagged = Tagged<bool, sizeof(T), alignof(T)>;
}

/// A Rust `Option<T>`. It can be copied if `T` can, and one that was moved from is empty.
template <class T>
class Option : public detail::Holder<Option<T>, detail::Flagged<T>, detail::owns_nothing<T>> {
  public:
    using value_type = T;

    Option() = default;
    __device__ Option(T&& value) { emplace(nestra::move(value)); }
    __device__ Option(const T& value) { emplace(value); }

    /// Whether it holds a value.
    __device__ explicit operator bool() const { return this->bytes_.tag; }

    /// The value, or null.
    __device__ T* get() { return *this ? room() : nullptr; }
    __device__ const T* get() const { return *this ? room() : nullptr; }

    /// The value. If there is none, the thread ends, and the host's next wait is an error.
    __device__ T& operator*() { return *followed(); }
    __device__ const T& operator*() const { return *followed(); }
    __device__ T* operator->() { return followed(); }
    __device__ const T* operator->() const { return followed(); }

    /// Makes a new value, from a whole `T` or from its fields, and then destroys the old one.
    template <class... A> __device__ T& emplace(A&&... arguments) {
        detail::Flagged<T> made = {true};
        detail::construct(reinterpret_cast<T*>(made.room), static_cast<A&&>(arguments)...);
        this->replace(made);
        return *room();
    }

    /// Makes it empty.
    __device__ void reset() { this->replace({}); }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        if (*this)
            visit(*room());
    }

  private:
    __device__ T* followed() const {
        detail::check_present<detail::Check::option>(this->bytes_.tag, this);
        return room();
    }

    __device__ T* room() const {
        return reinterpret_cast<T*>(const_cast<unsigned char*>(this->bytes_.room));
    }
};

/// An optional pointer is that pointer, and may be null.
template <class T> class Option<Box<T>> : public Box<T> {
  public:
    Option() = default;
    __device__ Option(detail::Null) {}
    __device__ Option(Box<T>&& box) : Box<T>(nestra::move(box)) {}

    /// Destroys the target, and all that it owns.
    __device__ void reset() { this->replace(nullptr); }
};

template <class T> class Option<Rc<T>> : public Rc<T> {
  public:
    Option() = default;
    __device__ Option(detail::Null) {}
    __device__ Option(const Rc<T>& strong) : Rc<T>(strong) {}

    /// Makes it null.
    __device__ void reset() { this->target_ = nullptr; }
};

template <class T> class Option<Weak<T>> : public Weak<T> {
  public:
    using Weak<T>::Weak;
    Option() = default;
    __device__ Option(const Weak<T>& weak) : Weak<T>(weak) {}
};

} // namespace nestra
