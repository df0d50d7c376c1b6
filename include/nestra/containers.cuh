// What Rust's containers are in a kernel.
#pragma once

#include <nestra/detail/libc.cuh>

namespace nestra {

/// A Rust `Vec<T>` or `Box<[T]>`. It cannot be copied, since it owns its elements: write
/// `auto& row = rows[i]`. The elements of a `const` one are `const`.
/// @note Threads may share an element only if none writes it, or all use atomics.
template <class T> class Vec {
  public:
    using value_type = T;

    Vec() = default;
    Vec(const Vec&) = delete;
    Vec& operator=(const Vec&) = delete;

    /// The number of elements.
    __device__ size_t size() const { return size_; }
    /// Whether there are none.
    __device__ bool empty() const { return size_ == 0; }

    /// The first element, which the others follow without gaps. It may be null if there are none.
    __device__ T* data() { return data_; }
    __device__ const T* data() const { return data_; }

    /// Element `i`.
    /// @pre `i < size()`
    __device__ T& operator[](size_t i) { return data_[i]; }
    __device__ const T& operator[](size_t i) const { return data_[i]; }

    __device__ T* begin() { return data_; }
    __device__ const T* begin() const { return data_; }
    __device__ T* end() { return data_ + size_; }
    __device__ const T* end() const { return data_ + size_; }

  private:
    T* data_;
    size_t size_;
};

/// A Rust `String`: UTF-8 bytes, with no NUL at the end. A download checks that they still are.
class String : public Vec<char> {};

/// A Rust `[T; N]`. It converts to a pointer, as a C array does.
template <class T, size_t N> struct Array {
    using value_type = T;

    /// Public only so that braces can initialise it.
    T elements_[N];

    __device__ static constexpr size_t size() { return N; }
    __device__ static constexpr bool empty() { return false; }

    __device__ T* data() { return elements_; }
    __device__ const T* data() const { return elements_; }
    __device__ operator T*() { return elements_; }
    __device__ operator const T*() const { return elements_; }

    /// Element `i`.
    /// @pre `i < N`
    template <class Index> __device__ T& operator[](Index i) { return elements_[i]; }
    template <class Index> __device__ const T& operator[](Index i) const { return elements_[i]; }

    __device__ T* begin() { return elements_; }
    __device__ const T* begin() const { return elements_; }
    __device__ T* end() { return elements_ + N; }
    __device__ const T* end() const { return elements_ + N; }
};

template <class T> struct Array<T, 0> {
    using value_type = T;

    __device__ static constexpr size_t size() { return 0; }
    __device__ static constexpr bool empty() { return true; }
    __device__ T* data() const { return nullptr; }
    __device__ T* begin() const { return nullptr; }
    __device__ T* end() const { return nullptr; }
};

/// A Rust tuple, with the fields `_0`, `_1` and so on. Only those that Rust declares are defined.
template <class... T> struct Tuple;

/// Exchanges two values, containers included, without moving any element that they own.
/// @pre Both belong to the same upload, and neither owns the other.
template <class T> __device__ void swap(T& a, T& b) {
    if (&a == &b)
        return;
    alignas(T) char held[sizeof(T)];
    memcpy(held, static_cast<void*>(&a), sizeof(T));
    memcpy(static_cast<void*>(&a), static_cast<void*>(&b), sizeof(T));
    memcpy(static_cast<void*>(&b), held, sizeof(T));
}

} // namespace nestra
