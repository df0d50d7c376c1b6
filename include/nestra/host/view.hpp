// How kernels read a std::vector or a std::unique_ptr, whose own functions are for the host only.
#pragma once

#include <nestra/detail/check.cuh>

#include "counts.hpp"

#ifdef __CUDACC__
#define NESTRA_HOST_DEVICE __host__ __device__
#else
#define NESTRA_HOST_DEVICE
#endif

namespace nestra {

template <class T> class View;

namespace detail {

/// What a kernel sees of an element: a vector in a vector is a view already.
template <class T> struct Seen {
    using Type = T;
};
template <class E, class A> struct Seen<std::vector<E, A>> {
    using Type = View<E>;
};
template <class E, class A> struct Seen<const std::vector<E, A>> {
    using Type = const View<const E>;
};

/// Reads the first bytes of a container as a `To`.
template <class To, class Container> NESTRA_HOST_DEVICE To words_of(const Container& container) {
    static_assert(sizeof(Pointer<Container>) > 0, "instantiating it checks the layout");
    To words;
    __builtin_memcpy(static_cast<void*>(&words), __builtin_assume_aligned(&container, 8),
                     sizeof words);
    return words;
}

} // namespace detail

/// The elements of a `std::vector<T>`. It owns nothing, and is cheap to copy and to pass to a
/// kernel. A bad index there ends the thread, and nestra's next wait throws.
template <class T> class [[gnu::may_alias]] View {
  public:
    using value_type = typename detail::Seen<T>::Type;

    NESTRA_HOST_DEVICE std::size_t size() const { return static_cast<std::size_t>(end_ - begin_); }
    NESTRA_HOST_DEVICE bool empty() const { return begin_ == end_; }
    NESTRA_HOST_DEVICE value_type* data() const { return begin_; }
    NESTRA_HOST_DEVICE value_type* begin() const { return begin_; }
    NESTRA_HOST_DEVICE value_type* end() const { return end_; }
    template <class Index> NESTRA_HOST_DEVICE value_type& operator[](Index i) const {
        return begin_[detail::checked_index(i, size(), nullptr, begin_)];
    }

  private:
    value_type *begin_, *end_, *capacity_;
};

template <class T, class A> NESTRA_HOST_DEVICE View<T> view(std::vector<T, A>& vector) {
    return detail::words_of<View<T>>(vector);
}

template <class T, class A> NESTRA_HOST_DEVICE View<const T> view(const std::vector<T, A>& vector) {
    return detail::words_of<View<const T>>(vector);
}

template <class T> NESTRA_HOST_DEVICE View<T> view(const View<T>& same) { return same; }

/// The pointer in a `std::unique_ptr`.
template <class T, class D>
NESTRA_HOST_DEVICE std::remove_extent_t<T>* view(const std::unique_ptr<T, D>& box) {
    return detail::words_of<std::remove_extent_t<T>*>(box);
}

} // namespace nestra
