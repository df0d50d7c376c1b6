// What Rust's containers are in a kernel.
#pragma once

#include <nestra/detail/append.cuh>
#include <nestra/detail/check.cuh>

namespace nestra {

/// A Rust `Vec<T>` or `Box<[T]>`. It cannot be copied, since it owns its elements: write
/// `auto& row = rows[i]`, or hand it over with `nestra::move`. The elements of a `const` one are
/// `const`.
///
/// Growing it moves its elements to the heap. If that has no room, the thread ends there, and the
/// host's next wait is an error.
/// @note Threads may share an element only if none writes it, or all use atomics. While one thread
///       changes the size, no other may use the list, except through `atomic_push_back`.
template <class T> class Vec {
  public:
    using value_type = T;

    Vec() = default;
    Vec(const Vec&) = delete;
    Vec& operator=(const Vec&) = delete;

    __device__ Vec(Vec&& other) : data_(other.data_), size_(other.size_) {
        other.data_ = nullptr;
        other.size_ = 0;
    }

    /// Takes the elements of `other`, which may be one of its own descendants.
    __device__ Vec& operator=(Vec&& other) {
        Vec taken(nestra::move(other)), old(nestra::move(*this));
        detail::construct(this, nestra::move(taken));
        return *this;
    }

    __device__ ~Vec() { detail::destroy(data_, size_); }

    /// The number of elements.
    __device__ size_t size() const { return size_; }
    /// Whether there are none.
    __device__ bool empty() const { return size_ == 0; }

    /// The first element, which the others follow without gaps. It may be null if there are none.
    __device__ T* data() { return data_; }
    __device__ const T* data() const { return data_; }

    /// Element `i`. If there is none, the thread ends, and the host's next wait is an error.
    template <class Index> __device__ T& operator[](Index i) { return *at(i); }
    template <class Index> __device__ const T& operator[](Index i) const { return *at(i); }

    __device__ T* begin() { return data(); }
    __device__ const T* begin() const { return data(); }
    __device__ T* end() { return data() + size_; }
    __device__ const T* end() const { return data() + size_; }

    /// The last element. That there is one is checked, as for `[]`.
    __device__ T& back() { return data_[last<detail::Check::back>()]; }
    __device__ const T& back() const { return data_[last<detail::Check::back>()]; }

    /// Makes room for `count` elements in all, so that growing to that size moves none.
    __device__ void reserve(size_t count) {
        if (!has_room(count))
            relocate(count);
    }

    __device__ void push_back(T value) {
        make_room(size_ + 1);
        detail::construct(data_ + size_++, nestra::move(value));
    }

    /// Adds an element made of `arguments`: those of a constructor, or a struct's fields.
    template <class... A> __device__ T& emplace_back(A&&... arguments) {
        push_back(detail::make<T>(static_cast<A&&>(arguments)...));
        return data_[size_ - 1];
    }

    /// Adds `value`, and returns its index. Any number of threads may call this at once.
    /// @pre Until all have returned, nothing else uses the list, and it is no local variable.
    __device__ size_t atomic_push_back(T value) {
        return reinterpret_cast<detail::SharedList*>(this)->append(value);
    }

    /// Removes the last element. That there is one is checked, as for `[]`.
    __device__ void pop_back() { truncate(last<detail::Check::pop_back>()); }

    /// Removes all elements, and keeps their room. Assigning `{}` frees that too.
    __device__ void clear() { truncate(0); }

    /// Removes elements from the end, or adds ones that are zero or empty.
    __device__ void resize(size_t count) { fill_to(count); }
    /// Removes elements from the end, or adds copies of `value`.
    __device__ void resize(size_t count, T value) { fill_to(count, static_cast<const T&>(value)); }

    template <class Visit> __device__ void nestra_parts(Visit& visit) { visit.owned(data_, size_); }

  private:
    template <class Index> __device__ T* at(Index i) const {
        return data_ + detail::checked_index(i, size_, this, data_);
    }

    template <detail::Check Kind> __device__ size_t last() const {
        detail::check_present<Kind>(size_ > 0, this);
        return size_ - 1;
    }

    /// A block is at least as large as its size class, so most calls need not ask the heap.
    __device__ bool has_room(size_t count) const {
        namespace heap = detail::heap;
        size_t bytes = heap::product(count, sizeof(T));
        if (!heap::holds(data_))
            return count <= size_;
        return bytes <= heap::rounded(size_ * sizeof(T)) || bytes <= heap::size_of(data_);
    }

    __device__ void make_room(size_t count) {
        if (!has_room(count))
            relocate(count > 2 * size_ ? count : 2 * size_);
    }

    __device__ void relocate(size_t room) {
        T *old = data_, *larger = detail::allocate<T>(room);
        if (size_ > 0)
            detail::heap::copy(larger, old, size_ * sizeof(T));
        data_ = larger;
        detail::deallocate(old);
    }

    __device__ void truncate(size_t count) {
        detail::destroy_values(data_ + count, size_ - count);
        size_ = count;
    }

    template <class... A> __device__ void fill_to(size_t count, const A&... arguments) {
        if (count <= size_)
            return truncate(count);
        make_room(count);
        T* values = data_;
        for (size_t i = size_; i < count; i++)
            detail::construct(values + i, arguments...);
        size_ = count;
    }

    T* data_ = nullptr;
    size_t size_ = 0;
};

/// A Rust `String`: UTF-8 bytes, with no NUL at the end. A download checks that they still are.
class String : public Vec<char> {
  public:
    String() = default;

    /// A copy of `text`, without its NUL.
    __device__ String(const char* text) { *this += text; }

    /// Adds `text`, without its NUL.
    /// @pre It is not part of this string.
    __device__ String& operator+=(const char* text) {
        for (; *text; text++)
            push_back(*text);
        return *this;
    }

    __device__ String& operator+=(const String& text) {
        for (size_t i = 0, count = text.size(); i < count; i++)
            push_back(text.data()[i]);
        return *this;
    }
};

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

    /// Element `i`. If there is none, the thread ends, and the host's next wait is an error.
    template <class Index> __device__ T& operator[](Index i) {
        return elements_[detail::checked_element(i, elements_)];
    }
    template <class Index> __device__ const T& operator[](Index i) const {
        return elements_[detail::checked_element(i, elements_)];
    }

    __device__ T* begin() { return elements_; }
    __device__ const T* begin() const { return elements_; }
    __device__ T* end() { return elements_ + N; }
    __device__ const T* end() const { return elements_ + N; }

    template <class Visit> __device__ void nestra_parts(Visit& visit) {
        for (T& element : elements_)
            visit(element);
    }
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
template <class T, class Same> __device__ void swap(T& a, Same& b) {
    // With two parameters, this gives way to `std::swap` where a call finds both.
    static_assert(detail::identical<T, Same>, "only values of one type can be swapped");
    if (&a == &b)
        return;
    alignas(T) char held[sizeof(T)];
    memcpy(held, static_cast<void*>(&a), sizeof(T));
    memcpy(static_cast<void*>(&a), static_cast<void*>(&b), sizeof(T));
    memcpy(static_cast<void*>(&b), held, sizeof(T));
}

} // namespace nestra
