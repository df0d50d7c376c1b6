// Allocating, building and destroying the values that containers own.
//
// Every such value can be moved with `memcpy`. A type that owns others lists them in
//
//     template <class Visit> __device__ void nestra_parts(Visit& visit);
//
// with `visit(member)` for each part inside it, and `visit.owned(pointer, count)` for each run that
// it points to. `destroy` calls that in place of the destructor, and so needs no stack for depth.
#pragma once

#include <nestra/heap/allocate.cuh>
#include <nestra/heap/bytes.cuh>

namespace nestra {
namespace detail {

template <class A, class B> constexpr bool identical = false;
template <class A> constexpr bool identical<A, A> = true;

#ifdef __clang__
template <class T> constexpr bool owns_nothing = __is_trivially_destructible(T);
#else
template <class T> constexpr bool owns_nothing = __has_trivial_destructor(T);
#endif

/// Room for `count` values, which is not initialised. If the heap has none, the thread ends.
template <class T> __device__ T* allocate(size_t count) {
    static_assert(alignof(T) <= heap::slab_bytes, "the heap aligns to at most 65,536 bytes");
    void* block = heap::allocate_owned(heap::product(count, sizeof(T)));
    if (!block)
        exit_thread();
    return static_cast<T*>(block);
}

/// Frees what `allocate` gave. It ignores null, and pointers into an upload.
inline __device__ void deallocate(void* block) {
    if (heap::holds(block))
        heap::release(block);
}

/// A `T` made of `arguments`: by its constructor, or else field by field.
template <class T, class... A> __device__ T make(A&&... arguments) {
    if constexpr (__is_constructible(T, A && ...))
        return T(static_cast<A&&>(arguments)...);
    else
        return T{static_cast<A&&>(arguments)...};
}

template <class T, class... A> __device__ T& construct(T* at, A&&... arguments) {
    return *::new (static_cast<void*>(at)) T(make<T>(static_cast<A&&>(arguments)...));
}

/// The runs that are yet to be destroyed. It grows with the depth of a tree,
/// and not at all for a list.
class Pile {
  public:
    struct Run {
        void* first;
        size_t count;
        /// Destroys the last value, and frees the block if no other is left.
        void (*shorten)(void* first, size_t count, Pile&);
    };

    /// If the heap has no room for the pile, that is reported and the run stays allocated.
    __device__ __noinline__ void push(Run run) {
        if (run.count == 0)
            deallocate(run.first);
        else if (size_ < capacity_ || enlarge())
            runs()[size_++] = run;
    }

    __device__ void drain() {
        while (size_ > 0) {
            Run run = runs()[size_ - 1];
            if (run.count > 1)
                runs()[size_ - 1].count--;
            else
                size_--;
            run.shorten(run.first, run.count, *this);
        }
    }

    __device__ ~Pile() {
        if (far_)
            heap::release(far_);
    }

  private:
    __device__ Run* runs() { return far_ ? far_ : near_; }

    __device__ __noinline__ bool enlarge() {
        auto* larger = static_cast<Run*>(heap::allocate_owned(4 * capacity_ * sizeof(Run)));
        if (!larger)
            return false;
        heap::copy(larger, runs(), size_ * sizeof(Run));
        deallocate(far_);
        far_ = larger;
        capacity_ *= 4;
        return true;
    }

    Run near_[6];
    Run* far_ = nullptr;
    size_t size_ = 0, capacity_ = 6;
};

/// Destroys the parts of a value. Runs that own more go on the pile, so the code for each type
/// exists once, however the types refer to each other.
struct Dismantle {
    Pile& pile;

    template <class T> __device__ void operator()(T& part) {
        if constexpr (!owns_nothing<T>)
            visit(part, 0);
    }

    template <class T> __device__ void owned(T* first, size_t count) {
        if constexpr (owns_nothing<T>)
            deallocate(first);
        else
            pile.push({first, count, &shorten<T>});
    }

  private:
    template <class T> __device__ auto visit(T& part, int) -> decltype(part.nestra_parts(*this)) {
        part.nestra_parts(*this);
    }
    template <class T> __device__ void visit(T& part, long) { part.~T(); }

    template <class T> static __device__ void shorten(void* first, size_t count, Pile& pile) {
        Dismantle{pile}(static_cast<T*>(first)[count - 1]);
        if (count == 1)
            deallocate(first);
    }
};

/// Destroys `count` values and all that they own, but leaves their own memory.
template <class T> __device__ void destroy_values(T* first, size_t count) {
    if constexpr (!owns_nothing<T>) {
        Pile pile;
        for (size_t i = 0; i < count; i++) {
            Dismantle{pile}(first[i]);
            pile.drain();
        }
    }
}

/// Destroys `count` values and all that they own, and frees `first`.
template <class T> __device__ void destroy(T* first, size_t count) {
    destroy_values(first, count);
    deallocate(first);
}

/// Puts what `call` returns at `at`. If the thread ends on the way, a valid value is left there.
template <class T, class Call> __device__ void keep_result(T* at, Call call) {
    if constexpr (!owns_nothing<T>)
        memset(static_cast<void*>(at), 0, sizeof(T));
    T result = call();
    ::new (static_cast<void*>(at)) T(static_cast<T&&>(result));
}

} // namespace detail

/// Lets the contents of `value` be taken, as `std::move` does: `rows.push_back(nestra::move(row))`.
template <class T> __host__ __device__ T&& move(T& value) { return static_cast<T&&>(value); }

} // namespace nestra
