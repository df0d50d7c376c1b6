// How kernels read a std::vector or a std::unique_ptr, whose own functions are for the host only.
#pragma once

#include <nestra/detail/check.cuh>

#include "counts.hpp"

#ifdef __CUDACC__
#define NESTRA_DETAIL_BOTH __host__ __device__
#else
#define NESTRA_DETAIL_BOTH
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
template <class To, class Container> NESTRA_DETAIL_BOTH To words_of(const Container& container) {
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
    /// `T`, or a `View` if `T` is a vector.
    using value_type = typename detail::Seen<T>::Type;

    /// The number of elements.
    NESTRA_DETAIL_BOTH std::size_t size() const { return static_cast<std::size_t>(end_ - begin_); }
    /// Whether there are none.
    NESTRA_DETAIL_BOTH bool empty() const { return begin_ == end_; }
    /// The first element, which the others follow without gaps. It may be null if there are none.
    NESTRA_DETAIL_BOTH value_type* data() const { return begin_; }
    /// For a range-for.
    NESTRA_DETAIL_BOTH value_type* begin() const { return begin_; }
    NESTRA_DETAIL_BOTH value_type* end() const { return end_; }
    /// Element `i`. Only device code checks that there is one.
    template <class Index> NESTRA_DETAIL_BOTH value_type& operator[](Index i) const {
        return begin_[detail::checked_index(i, size(), nullptr, begin_)];
    }

  private:
    value_type *begin_, *end_, *capacity_;
};

/// A view of the elements that `vector` has now.
template <class T, class A> NESTRA_DETAIL_BOTH View<T> view(std::vector<T, A>& vector) {
    return detail::words_of<View<T>>(vector);
}

/// The same, with `const` elements.
template <class T, class A> NESTRA_DETAIL_BOTH View<const T> view(const std::vector<T, A>& vector) {
    return detail::words_of<View<const T>>(vector);
}

/// A copy of a view, so that one expression serves a vector and a vector in a vector.
template <class T> NESTRA_DETAIL_BOTH View<T> view(const View<T>& same) { return same; }

/// The pointer in a `std::unique_ptr`. It may be null, and following it is not checked.
template <class T, class D>
NESTRA_DETAIL_BOTH std::remove_extent_t<T>* view(const std::unique_ptr<T, D>& box) {
    return detail::words_of<std::remove_extent_t<T>*>(box);
}

} // namespace nestra
