// The checks of containers, and `NESTRA_ASSERT`. It compiles wherever a container does, and checks
// only in device code. `NESTRA_UNCHECKED` turns off all but the assertions.
#pragma once

namespace nestra::detail {
/// What was tried. `engine/src/fault/site.rs` has the same list.
enum class Check : unsigned { index, array_index, back, pop_back, option, pointer };

/// Marks the first word of a container, which stands in for its address.
constexpr unsigned long long first_word = 1ull << 63;
} // namespace nestra::detail

#ifdef __CUDACC__
#include <nestra/detail/failed.cuh>
#define NESTRA_DETAIL_CHECK __host__ __device__ __forceinline__
#else
#include <assert.h>
#include <stddef.h>
#define NESTRA_DETAIL_CHECK inline
#endif

/// Unless `condition` holds, the thread ends, and the host's next wait is an error with the
/// message. Up to four numbers may follow the message, and each replaces a `{}` in it:
///
///     NESTRA_ASSERT(mass > 0, "particle {} has the mass {}", i, mass);
///
/// In device code it is always on. In host code it is `assert(condition)`: `NDEBUG` turns it off,
/// and the message and the numbers are not evaluated.
#ifdef __CUDA_ARCH__
#define NESTRA_ASSERT(condition, ...)                                                              \
    ((condition) ? void()                                                                          \
                 : ::nestra::detail::fail_assertion(__FILE__, __LINE__, #condition, __VA_ARGS__))
#else
#define NESTRA_ASSERT(condition, ...) assert(condition)
#endif

namespace nestra::detail {

#ifdef NESTRA_UNCHECKED
constexpr bool checks = false;
#else
constexpr bool checks = true;
#endif

/// The integer that an index of any type stands for.
template <class Index> NESTRA_DETAIL_CHECK auto whole(Index i) {
    using Whole = decltype(+i);
    static_assert(Whole(1) / 2 == 0 && sizeof(Whole) <= 8,
                  "an index must be an integer of at most 64 bits");
    return +i;
}

/// What the host finds a container by. Asking `__isGlobal` would keep a local one in registers, but
/// crashes CUDA 13.0 for an address that is also that of a byte.
NESTRA_DETAIL_CHECK size_t token(const void* header, const void*) { return size_t(header); }
NESTRA_DETAIL_CHECK size_t token(decltype(nullptr), const void* data) {
    return size_t(data) | first_word;
}

/// The host gets `Kind` and `Detail` in one word, with whether `Whole` has a sign.
template <Check Kind, size_t Detail, class Whole, class... Outer>
NESTRA_DETAIL_CHECK Whole below(Whole i, [[maybe_unused]] size_t length,
                                [[maybe_unused]] size_t container,
                                [[maybe_unused]] Outer... outer) {
#if defined(__CUDA_ARCH__) && !defined(NESTRA_UNCHECKED)
    constexpr unsigned how = unsigned(Kind) | (Whole(-1) < Whole(1)) << 7 | unsigned(Detail << 8);
    if (__builtin_expect(size_t(i) >= length, 0))
        i = failed_index<how>(container, i, length, outer...);
#endif
    return i;
}

/// Gives `i`, or ends the thread if that is not below `length`.
/// @param header The container, by whose address the host looks for it. That puts it in memory,
///        so a view that is passed by value gives `nullptr`.
/// @param data The first word of the container, by which the host looks for it otherwise.
/// @param outer The indices that led from `header` to the row that `i` is for.
/// @note On a GPU, the check goes with the result if that is not used.
template <class Index, class Header, class... Outer>
NESTRA_DETAIL_CHECK size_t checked_index(Index i, size_t length, Header header, const void* data,
                                         Outer... outer) {
    static_assert(sizeof...(outer) <= 2, "the record has room for two outer indices");
    return below<Check::index, sizeof...(outer)>(whole(i), length, token(header, data), outer...);
}

/// The same for an array. Its size tells it from another that starts at the same address.
template <class Index, class T, size_t N>
NESTRA_DETAIL_CHECK auto checked_element(Index i, const T (&elements)[N]) {
#ifdef NESTRA_DETAIL_LARGE_PARAMETERS
    // Each thread would copy a parameter whose address is taken.
    size_t address = 0;
#else
    size_t address = size_t(elements);
#endif
    return below<Check::array_index, sizeof elements>(whole(i), N, address);
}

/// Ends the thread unless the container at `header` holds something.
template <Check Kind>
NESTRA_DETAIL_CHECK void check_present([[maybe_unused]] bool present,
                                       [[maybe_unused]] const void* header) {
#if defined(__CUDA_ARCH__) && !defined(NESTRA_UNCHECKED)
    if (__builtin_expect(!present, 0))
        fail_check<unsigned(Kind)>(size_t(header));
#endif
}

/// Whether a `T` is known not to start with a byte. CUDA 13.0 crashes on `__isGlobal` of one that
/// does.
template <class T>
constexpr bool is_wide_scalar = !__is_class(T) && !__is_union(T) && sizeof(T) > 1;
template <class T, size_t N> inline constexpr bool is_wide_scalar<T[N]> = false;

/// Gives a pointer that leads into an upload or the heap. The compiler works that out by itself
/// only in a kernel without checks, and otherwise uses slower loads.
NESTRA_DETAIL_CHECK void* in_global_memory(void* pointer) {
#if defined(__CUDA_ARCH__) && !defined(NESTRA_EMULATOR) && !defined(NESTRA_UNCHECKED)
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

template <class T> NESTRA_DETAIL_CHECK T* in_global_memory(T* pointer) {
    if constexpr (is_wide_scalar<T>)
        in_global_memory(const_cast<void*>(static_cast<const void*>(pointer)));
    return pointer;
}

} // namespace nestra::detail
