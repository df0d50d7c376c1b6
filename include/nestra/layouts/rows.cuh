// The rows of pitched and interleaved containers, and what all layouts have in common.
//
// A layout has no object for a row or a struct to refer to, so indexing gives a small view. It is
// returned `const`, which lets `auto& row = m[i]` bind to it, and its elements stay writable.
#pragma once

#include <nestra/detail/check.cuh>

namespace nestra {
namespace detail {

/// Lets a view of `From` become one of `const From`.
template <class From, class To> struct AddsConst {};
template <class T> struct AddsConst<T, const T> {
    using type = void;
};

template <class T> constexpr bool is_const = false;
template <class T> inline constexpr bool is_const<const T> = true;

template <class...> constexpr bool unsupported = false;

#define NESTRA_FIXED(name)                                                                         \
    template <class... A> __device__ void name(A&&...) const {                                     \
        static_assert(                                                                             \
            unsupported<A...>,                                                                     \
            #name "() changes a size, and a soa, pitched or interleaved layout has "               \
                  "no room to grow or shrink; use the default layout, or update from the host");   \
    }

/// Turns what only a `Vec` can do into an error that says why.
struct FixedSize {
    NESTRA_FIXED(push_back)
    NESTRA_FIXED(emplace_back)
    NESTRA_FIXED(atomic_push_back)
    NESTRA_FIXED(pop_back)
    NESTRA_FIXED(resize)
    NESTRA_FIXED(reserve)
    NESTRA_FIXED(clear)
};

#undef NESTRA_FIXED

/// Which container a view is of, and which of its rows. Only a failed check reads it.
struct Origin {
    Origin() = default;
    __device__ Origin(const void* header, const void* data) : header(header), data(data) {}
    __device__ Origin(const void* header, const void* data, size_t row)
        : header(header), data(data), depth(1), outer(row) {}

    __device__ Origin at(size_t index) const {
        Origin deeper = *this;
        deeper.outer = depth == 0 ? index : outer;
        deeper.inner = index;
        deeper.depth++;
        return deeper;
    }

    template <class I> __device__ size_t checked(I index, size_t size) const {
        return depth == 0   ? checked_index(index, size, header, data)
               : depth == 1 ? checked_index(index, size, header, data, outer)
                            : checked_index(index, size, header, data, outer, inner);
    }

    const void *header = nullptr, *data = nullptr;
    int depth = 0;
    size_t outer = 0, inner = 0;
};

/// Goes through a view that has `unchecked(index)`.
template <class View> class Counting {
  public:
    __device__ Counting(const View& view, size_t index) : view_(view), index_(index) {}

    __device__ decltype(auto) operator*() const { return view_.unchecked(index_); }
    __device__ Counting& operator++() { return ++index_, *this; }
    __device__ bool operator==(const Counting& other) const { return index_ == other.index_; }
    __device__ bool operator!=(const Counting& other) const { return index_ != other.index_; }

  private:
    View view_;
    size_t index_;
};

template <class T> __device__ void exchange(T& a, T& b) {
    T held = a;
    a = b;
    b = held;
}

/// Goes through an interleaved row. It counts what is left, so that the compiler can unroll a loop.
///
/// Each element is in another cache line, and a loop that writes cannot load the next one early,
/// since the compiler does not know the stride. So it asks for elements ahead, in bursts. A loop
/// that only reads is faster without, so `const` elements are not asked for.
template <class T> class Striding {
  public:
    __device__ Striding(T* at, size_t left, unsigned stride)
        : at_(at), left_(left), stride_(stride) {
        ask<1, 2 * burst>();
    }

    __device__ T& operator*() const { return *at_; }
    __device__ T* operator->() const { return at_; }
    __device__ Striding& operator++() {
        at_ += stride_, left_--;
        if (++steps_ % burst == 0)
            ask<burst, 2 * burst>();
        return *this;
    }
    __device__ bool operator==(const Striding& other) const { return left_ == other.left_; }
    __device__ bool operator!=(const Striding& other) const { return left_ != other.left_; }

  private:
    static constexpr unsigned burst = 16;

    /// A generic prefetch takes global, local and shared addresses alike.
    template <unsigned From, unsigned To> __device__ void ask() const {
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

/// Whether a `T` has anything to destroy, and how the elements of `layout` are destroyed. Only
/// `<nestra/layouts.cuh>` defines them, so that a view needs nothing of the heap.
template <class T> struct Owning;
template <class Layout> __device__ void destroy_elements(Layout& layout);

} // namespace detail

/// A row of a `Pitched`: elements without gaps, which it does not own.
template <class T> class Row : public detail::FixedSize {
  public:
    using value_type = T;

    /// A view of any `size` elements at `data`.
    __device__ Row(T* data, size_t size) : data_(data), size_(size) {}
    /// For nestra's containers only, like all that names a `detail` type.
    __device__ Row(T* data, size_t size, detail::Origin origin)
        : data_(data), size_(size), origin_(origin) {}
    Row(const Row&) = default;
    template <class U, class = typename detail::AddsConst<U, T>::type>
    __device__ Row(const Row<U>& other) : Row(other.data_, other.size_, other.origin_) {}

    template <class A> __device__ void operator=(A&&) const {
        static_assert(detail::unsupported<A>, "a pitched row is a view; assign its elements");
    }

    /// The number of elements.
    __device__ size_t size() const { return size_; }
    /// Whether there are none.
    __device__ bool empty() const { return size_ == 0; }
    /// The first element, which the others follow without gaps.
    __device__ T* data() const { return data_; }

    /// Element `i`.
    /// @pre `i < size()`
    template <class I> __device__ T& operator[](I i) const {
        return data_[origin_.checked(i, size_)];
    }
    /// The last element.
    /// @pre `!empty()`
    __device__ T& back() const { return (*this)[(long long)size_ - 1]; }

    __device__ T* begin() const { return data_; }
    __device__ T* end() const { return data_ + size_; }

  private:
    template <class> friend class Row;

    T* data_;
    size_t size_;
    detail::Origin origin_;
};

/// A row of an `Interleaved`: elements that lie `stride()` apart, which it does not own.
template <class T> class StridedRow : public detail::FixedSize {
  public:
    using value_type = T;

    /// A view of any `size` elements from `first` on.
    __device__ StridedRow(T* first, size_t size, unsigned stride)
        : first_(first), size_(size), stride_(stride) {}
    /// For nestra's containers only, like all that names a `detail` type.
    __device__ StridedRow(T* first, size_t size, unsigned stride, detail::Origin origin)
        : first_(first), size_(size), stride_(stride), origin_(origin) {}
    StridedRow(const StridedRow&) = default;
    template <class U, class = typename detail::AddsConst<U, T>::type>
    __device__ StridedRow(const StridedRow<U>& other)
        : StridedRow(other.first_, other.size_, other.stride_, other.origin_) {}

    template <class A> __device__ void operator=(A&&) const {
        static_assert(detail::unsupported<A>, "an interleaved row is a view; assign its elements");
    }

    /// The number of elements.
    __device__ size_t size() const { return size_; }
    /// Whether there are none.
    __device__ bool empty() const { return size_ == 0; }

    /// Element `i` is `first()[i * stride()]`.
    __device__ T* first() const { return first_; }
    __device__ unsigned stride() const { return stride_; }

    template <class... A> __device__ T* data(A...) const {
        static_assert(detail::unsupported<A...>,
                      "an interleaved row has no data(), since other rows' elements lie between "
                      "its own; index it, or use first() and stride()");
        return nullptr;
    }

    /// Element `i`.
    /// @pre `i < size()`
    template <class I> __device__ T& operator[](I i) const {
        return first_[origin_.checked(i, size_) * stride_];
    }
    /// The last element.
    /// @pre `!empty()`
    __device__ T& back() const { return (*this)[(long long)size_ - 1]; }

    __device__ detail::Striding<T> begin() const { return {first_, size_, stride_}; }
    __device__ detail::Striding<T> end() const { return {nullptr, 0, stride_}; }

  private:
    template <class> friend class StridedRow;

    T* first_;
    size_t size_;
    unsigned stride_;
    detail::Origin origin_;
};

} // namespace nestra
