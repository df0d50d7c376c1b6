// What Rust's `Box`, `Rc`, `Arc` and `Weak` are in a kernel.
#pragma once

#include <nestra/containers.cuh>

namespace nestra {
namespace detail {

using Null = decltype(nullptr);

/// What all of them can do. The target of a `const` one is `const`.
template <class T> class Referrer {
  public:
    using element_type = T;

    /// Whether it points to something.
    __device__ explicit operator bool() const { return target_ != nullptr; }

    /// The target, or null.
    __device__ T* get() { return target_; }
    __device__ const T* get() const { return target_; }

    /// The target. If there is none, the thread ends, and the host's next wait is an error.
    __device__ T& operator*() { return *followed(); }
    __device__ const T& operator*() const { return *followed(); }
    __device__ T* operator->() { return followed(); }
    __device__ const T* operator->() const { return followed(); }

    __device__ bool operator==(const Referrer& other) const { return target_ == other.target_; }
    __device__ bool operator!=(const Referrer& other) const { return target_ != other.target_; }
    __device__ bool operator==(Null) const { return target_ == nullptr; }
    __device__ bool operator!=(Null) const { return target_ != nullptr; }

  protected:
    T* target_ = nullptr;

  private:
    __device__ T* followed() const {
        check_present<Check::pointer>(target_ != nullptr, this);
        return target_;
    }
};

} // namespace detail

/// A Rust `Box<T>`. It owns its target, so it can be moved but not copied. One that was moved from
/// is null, which a download accepts only in an `Option`.
template <class T> class Box : public detail::Referrer<T> {
  public:
    Box() = default;
    __device__ Box(Box&& other) { this->target_ = other.release(); }
    /// `other` may be owned by this box's target, as in `head = nestra::move(head->next)`.
    __device__ Box& operator=(Box&& other) {
        replace(other.release());
        return *this;
    }
    __device__ ~Box() { replace(nullptr); }

    /// Makes a new target on the heap, from a whole `T` or from its fields, and then destroys the
    /// old one, which the arguments may take from.
    template <class... A> __device__ T& emplace(A&&... arguments) {
        T* made = detail::allocate<T>(1);
        detail::construct(made, static_cast<A&&>(arguments)...);
        replace(made);
        return *made;
    }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        visit.owned(this->target_, this->target_ ? 1 : 0);
    }

  protected:
    __device__ void replace(T* target) {
        T* old = this->target_;
        this->target_ = target;
        if (old)
            detail::destroy(old, 1);
    }

  private:
    __device__ T* release() {
        T* target = this->target_;
        this->target_ = nullptr;
        return target;
    }
};

/// A `T` on the heap, made from a whole `T` or from its fields.
template <class T, class... A> __device__ Box<T> make_box(A&&... arguments) {
    Box<T> box;
    box.emplace(static_cast<A&&>(arguments)...);
    return box;
}

/// A Rust `Rc<T>` or `Arc<T>`. Copying one relinks it, and keeps no count: a shared value lives as
/// long as its upload, and a download brings back those that are still reached. Kernels make none.
template <class T> class Rc : public detail::Referrer<T> {
  public:
    Rc() = default;

  protected:
    __device__ explicit Rc(T* target) { this->target_ = target; }
    template <class> friend class Weak;
};

template <class T> using Arc = Rc<T>;

template <class T> class Option;

/// A Rust `Weak<T>`, which is null if its target was dead at the upload. A download makes it dead
/// if no `Rc` reaches its target any more.
template <class T> class Weak : public detail::Referrer<T> {
  public:
    Weak() = default;
    __device__ Weak(detail::Null) {}
    __device__ Weak(const Rc<T>& strong) { this->target_ = const_cast<T*>(strong.get()); }

    /// A strong pointer to the same target.
    __device__ Option<Rc<T>> upgrade() const { return Rc<T>(this->target_); }
    /// Makes it null.
    __device__ void reset() { this->target_ = nullptr; }
};

} // namespace nestra
