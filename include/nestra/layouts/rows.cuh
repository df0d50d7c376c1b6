// The views of a row in a pitched, CSR or interleaved container, and the parts that all layouts
// share.
//
// A layout stores no object for a row or a struct that a reference could refer to, so indexing
// returns a small view. The view is returned as `const`, which lets `auto& row = m[i]` bind to it.
// Its elements stay writable.
//
// `auto row = m[i]` would be a view too, where the default layout copies or refuses to. No class
// can forbid that, because C++ builds a returned value in place. So a source is compiled a second
// time, under `NESTRA_DETAIL_FIND_COPIES`. Indexing then returns a reference, and a copy of what it
// refers to is a compile error. That code is never run.
#pragma once

#include <nestra/detail/compare.cuh>

namespace nestra {

template <class T> class Vec;

namespace detail {

/// `<nestra/containers.cuh>` defines this.
template <class List, class Elements> __device__ List clone_elements(Elements& elements);

/// Enables the conversion from a view of `From` to a view of `const From`.
template <class From, class To> struct AddsConst {};
template <class T> struct AddsConst<T, const T> {
    using type = void;
};

template <class T> constexpr bool is_const = false;
template <class T> inline constexpr bool is_const<const T> = true;

#define NESTRA_FIXED(name)                                                                         \
    template <class... A> __device__ void name(A&&...) const {                                     \
        static_assert(                                                                             \
            unsupported<A...>,                                                                     \
            #name "() changes a size, and a soa, pitched or interleaved layout has "               \
                  "no room to grow or shrink; use the default layout, or update from the host");   \
    }

/// The base class of containers that cannot change their size. Calling one of the `Vec` members
/// that would change it gives a compile error that says why.
struct FixedSize {
    using nestra_sequence = void;
    NESTRA_FIXED(push_back)
    NESTRA_FIXED(emplace_back)
    NESTRA_FIXED(atomic_push_back)
    NESTRA_FIXED(pop_back)
    NESTRA_FIXED(insert)
    NESTRA_FIXED(erase)
    NESTRA_FIXED(retain)
    NESTRA_FIXED(resize)
    NESTRA_FIXED(reserve)
    NESTRA_FIXED(clear)
};

#undef NESTRA_FIXED

/// The container that a view belongs to, and the indices that led to the view. Only a failed check
/// reads these, to report a path.
struct Origin {
    Origin() = default;
    __device__ Origin(const void* container, const void* data) : container(container), data(data) {}
    __device__ Origin(const void* container, const void* data, size_t row)
        : container(container), data(data), depth(1), outer(row) {}

    /// Returns the origin of the view one level down, at `index`.
    __device__ Origin at(size_t index) const {
        Origin deeper = *this;
        deeper.outer = depth == 0 ? index : outer;
        deeper.inner = index;
        deeper.depth++;
        return deeper;
    }

    /// Returns `index`, or ends the thread if it is not below `size`.
    template <class I> __device__ size_t checked(I index, size_t size) const {
        return depth == 0   ? checked_index(index, size, container, data)
               : depth == 1 ? checked_index(index, size, container, data, outer)
                            : checked_index(index, size, container, data, outer, inner);
    }

    const void *container = nullptr, *data = nullptr;
    int depth = 0;
    size_t outer = 0, inner = 0;
};

#ifdef NESTRA_DETAIL_FIND_COPIES

/// The type that stands for a `View` while copies are looked for.
template <class View> struct Uncopied : View {
    __device__ Uncopied(const Uncopied& other) : View(other) {
        static_assert(unsupported<View>,
                      "a row owns its elements and cannot be copied; write auto& row = m[i]");
    }
};

template <class View> __device__ auto& as_reference(const View& view) {
    __trap();
    // A struct of references refuses to be copied by itself.
    return static_cast<const Conditional<__is_base_of(FixedSize, View), Uncopied<View>, View>&>(
        view);
}

#define NESTRA_DETAIL_VIEW(...) ::nestra::detail::as_reference(__VA_ARGS__)
#else
#define NESTRA_DETAIL_VIEW(...) __VA_ARGS__
#endif

/// An iterator that holds an index, over any view that has `unchecked(index)`.
template <class View> class IndexIterator {
  public:
    __device__ IndexIterator(const View& view, size_t index) : view_(view), index_(index) {}

    __device__ decltype(auto) operator*() const {
        return NESTRA_DETAIL_VIEW(view_.unchecked(index_));
    }
    __device__ IndexIterator& operator++() { return ++index_, *this; }
    __device__ bool operator==(const IndexIterator& other) const { return index_ == other.index_; }
    __device__ bool operator!=(const IndexIterator& other) const { return index_ != other.index_; }

  private:
    View view_;
    size_t index_;
};

template <class T> __device__ void exchange(T& a, T& b) {
    T temporary = a;
    a = b;
    b = temporary;
}

/// The iterator of an interleaved row. It counts the remaining elements, so that the compiler can
/// unroll a loop.
///
/// Each element is in a different cache line. A loop that writes cannot load the next element
/// early, because the compiler does not know the stride and must assume aliasing. So the iterator
/// prefetches elements in bursts. A loop that only reads is faster without that, so `const`
/// elements are not prefetched.
template <class T> class StridedIterator {
  public:
    __device__ StridedIterator(T* at, size_t left, unsigned stride)
        : at_(at), left_(left), stride_(stride) {
        prefetch_ahead<1, 2 * burst>();
    }

    __device__ T& operator*() const { return *at_; }
    __device__ T* operator->() const { return at_; }
    __device__ StridedIterator& operator++() {
        at_ += stride_, left_--;
        if (++steps_ % burst == 0)
            prefetch_ahead<burst, 2 * burst>();
        return *this;
    }
    __device__ bool operator==(const StridedIterator& other) const { return left_ == other.left_; }
    __device__ bool operator!=(const StridedIterator& other) const { return left_ != other.left_; }

  private:
    static constexpr unsigned burst = 16;

    /// Prefetches the elements from `From` up to `To` places ahead. A generic prefetch accepts
    /// global, local and shared addresses alike.
    template <unsigned From, unsigned To> __device__ void prefetch_ahead() const {
#if defined(__CUDA_ARCH__) && !defined(NESTRA_EMULATOR)
        if (is_const<T> || From >= left_)
            return;
#pragma unroll
        for (unsigned i = From; i < To; i++)
            if (i < left_)
                asm volatile("prefetch.L2 [%0];" ::"l"(at_ + size_t(i) * stride_));
#endif
    }

    T* at_;
    size_t left_;
    unsigned stride_, steps_ = 0;
};

/// `Owning` says whether a `T` has anything to destroy, and `destroy_elements` destroys the
/// elements of `layout`. Only `<nestra/layouts.cuh>` defines the two, so that a view does not
/// depend on the heap.
template <class T> struct Owning;
template <class Layout> __device__ void destroy_elements(Layout& layout);

} // namespace detail

/// A view of contiguous elements, such as a row of a `Pitched` or a `Flat`. It does not own the
/// elements, and is valid as long as they are.
/// @note Threads may share an element only if none writes it, or if all use atomics.
template <class T> class Row : public detail::FixedSize {
  public:
    using value_type = T;

    /// Views the `size` elements at `data`.
    template <class Count>
    __device__ Row(T* data, Count size) : data_(data), size_(detail::to_length(size)) {}
    /// This constructor is private to nestra, like everything that names a `detail` type.
    __device__ Row(T* data, size_t size, detail::Origin origin)
        : data_(data), size_(size), origin_(origin) {}
    Row(const Row&) = default;
    template <class U, class = typename detail::AddsConst<U, T>::type>
    __device__ Row(const Row<U>& other) : Row(other.data_, other.size_, other.origin_) {}

    template <class A> __device__ void operator=(A&&) const {
        static_assert(detail::unsupported<A>, "a pitched row is a view; assign its elements");
    }

    /// Returns the number of elements.
    __device__ size_t size() const { return size_; }
    /// Returns true if there are no elements.
    __device__ bool empty() const { return size_ == 0; }
    /// Returns a pointer to the contiguous elements. Accesses through it are not checked.
    __device__ T* data() const { return data_; }

    /// Returns element `i`.
    /// @pre `i < size()`. Otherwise the thread exits, and the host's next synchronization returns
    ///      an error. `NESTRA_UNCHECKED` turns this check off.
    template <class I> __device__ T& operator[](I i) const {
        return data_[origin_.checked(i, size_)];
    }
    /// Returns the first element.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ T& front() const { return (*this)[0]; }
    /// Returns the last element.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ T& back() const { return (*this)[(long long)size_ - 1]; }

    /// Returns a `Vec` on the heap with deep copies of the elements.
    template <class List = Vec<detail::Bare<T>>> __device__ List clone() const {
        return detail::clone_elements<List>(*this);
    }

    __device__ T* begin() const { return data_; }
    __device__ T* end() const { return data_ + size_; }

  private:
    template <class> friend class Row;

    T* data_;
    size_t size_;
    detail::Origin origin_;
};

/// A view of elements that lie `stride()` elements apart, such as a row of an `Interleaved`. It
/// does not own the elements, and is valid as long as they are.
/// @note Threads may share an element only if none writes it, or if all use atomics.
template <class T> class StridedRow : public detail::FixedSize {
  public:
    using value_type = T;

    /// Views `size` elements that start at `first` and lie `stride` elements apart.
    template <class Count, class Stride>
    __device__ StridedRow(T* first, Count size, Stride stride)
        : first_(first), size_(detail::to_length(size)),
          stride_(detail::convert<unsigned>(stride)) {}
    /// This constructor is private to nestra, like everything that names a `detail` type.
    __device__ StridedRow(T* first, size_t size, unsigned stride, detail::Origin origin)
        : first_(first), size_(size), stride_(stride), origin_(origin) {}
    StridedRow(const StridedRow&) = default;
    template <class U, class = typename detail::AddsConst<U, T>::type>
    __device__ StridedRow(const StridedRow<U>& other)
        : StridedRow(other.first_, other.size_, other.stride_, other.origin_) {}

    template <class A> __device__ void operator=(A&&) const {
        static_assert(detail::unsupported<A>, "an interleaved row is a view; assign its elements");
    }

    /// Returns the number of elements.
    __device__ size_t size() const { return size_; }
    /// Returns true if there are no elements.
    __device__ bool empty() const { return size_ == 0; }

    /// Returns the address of element 0. Element `i` is `first()[i * stride()]`, without a check.
    __device__ T* first() const { return first_; }
    /// Returns the distance between the row's elements, in elements.
    __device__ unsigned stride() const { return stride_; }

    template <class... A> __device__ T* data(A...) const {
        static_assert(detail::unsupported<A...>,
                      "an interleaved row has no data(), since other rows' elements lie between "
                      "its own; index it, or use first() and stride()");
        return nullptr;
    }

    /// Returns element `i`.
    /// @pre `i < size()`, which is checked as in `Row`.
    template <class I> __device__ T& operator[](I i) const {
        return first_[origin_.checked(i, size_) * stride_];
    }
    /// Returns the first element.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ T& front() const { return (*this)[0]; }
    /// Returns the last element.
    /// @pre `!empty()`, which is checked as for `[]`.
    __device__ T& back() const { return (*this)[(long long)size_ - 1]; }

    /// Returns a `Vec` on the heap with deep copies of the elements.
    template <class List = Vec<detail::Bare<T>>> __device__ List clone() const {
        return detail::clone_elements<List>(*this);
    }

    __device__ detail::StridedIterator<T> begin() const { return {first_, size_, stride_}; }
    __device__ detail::StridedIterator<T> end() const { return {nullptr, 0, stride_}; }

  private:
    template <class> friend class StridedRow;

    T* first_;
    size_t size_;
    unsigned stride_;
    detail::Origin origin_;
};

} // namespace nestra
