// The device type of Rust's `Option`.
#pragma once

#include <nestra/types/pointers.cuh>
#include <nestra/types/tagged.cuh>

namespace nestra {
namespace detail {
template <class T> using OptionBytes = Tagged<bool, sizeof(T), alignof(T)>;
}

/// A Rust `Option<T>`, stored as a flag and a value. It can be copied if `T` can. Otherwise, moving
/// from an `Option` leaves it empty.
template <class T>
class Option
    : public detail::TaggedStorage<Option<T>, detail::OptionBytes<T>, detail::owns_nothing<T>>,
      detail::CopyableLike<T> {
  public:
    using value_type = T;

    Option() = default;
    __device__ Option(T&& value) { emplace(nestra::move(value)); }
    __device__ Option(T& value) { emplace(value); }
    __device__ Option(const T& value) { emplace(value); }
    /// A number of another type must fit in a `T`, which is checked as in `Vec::push_back`.
    template <class N, class = detail::IfOtherNumber<N, T>> __device__ Option(N number) {
        emplace(number);
    }

    /// Returns true if the option holds a value.
    __device__ explicit operator bool() const { return this->bytes_.tag; }

    /// Returns a pointer to the value, or null if the option is empty.
    __device__ T* get() { return *this ? payload() : nullptr; }
    __device__ const T* get() const { return *this ? payload() : nullptr; }

    /// Returns the value.
    /// @pre The option holds a value. Otherwise the thread exits, and the host's next
    ///      synchronization returns an error. `NESTRA_UNCHECKED` turns this check off.
    __device__ T& operator*() { return *checked_get(); }
    __device__ const T& operator*() const { return *checked_get(); }
    __device__ T* operator->() { return checked_get(); }
    __device__ const T* operator->() const { return checked_get(); }

    /// Builds a new value from a whole `T` or from its fields, and returns it. The old value is
    /// destroyed afterwards, so the arguments may be moved out of it.
    template <class... A> __device__ T& emplace(A&&... arguments) {
        detail::OptionBytes<T> made = {true};
        detail::construct(reinterpret_cast<T*>(made.payload), static_cast<A&&>(arguments)...);
        this->replace(made);
        return *payload();
    }

    /// Destroys the value, if there is one, and leaves the option empty.
    __device__ void reset() { this->replace({}); }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        if (*this)
            visit(*payload());
    }

  private:
    __device__ T* checked_get() const {
        detail::check_present<detail::Check::option>(this->bytes_.tag, this);
        return payload();
    }

    __device__ T* payload() const {
        return reinterpret_cast<T*>(const_cast<unsigned char*>(this->bytes_.payload));
    }
};

/// An `Option` of a `Box`, `Rc` or `Weak` has no flag. It is the pointer itself, and null is
/// `None`.
template <class T> class Option<Box<T>> : public Box<T> {
  public:
    Option() = default;
    __device__ Option(detail::Null) {}
    __device__ Option(Box<T>&& box) : Box<T>(nestra::move(box)) {}

    /// Destroys the target and everything that it owns, and leaves the pointer null.
    __device__ void reset() { this->replace(nullptr); }
};

template <class T> class Option<Rc<T>> : public Rc<T> {
  public:
    Option() = default;
    __device__ Option(detail::Null) {}
    __device__ Option(Rc<T> strong) : Rc<T>(strong) {}
    template <class U, class = detail::IfAddsConst<U, T>>
    __device__ Option(const Rc<U>& strong) : Rc<T>(strong) {}

    /// Sets the pointer to null. The target is not destroyed.
    __device__ void reset() { this->target_ = nullptr; }
};

template <class T> class Option<Weak<T>> : public Weak<T> {
  public:
    using Weak<T>::Weak;
    Option() = default;
    __device__ Option(Weak<T> weak) : Weak<T>(weak) {}
};

} // namespace nestra
