// Bounds checks and null checks for the containers, and `NESTRA_ASSERT`.
//
// This header compiles wherever a container does, in plain C++ too, but the checks run only in
// device code. `NESTRA_UNCHECKED` turns off everything but the assertions.
#pragma once

namespace nestra::detail {
/// The operation that failed. The host decodes these numbers in `crates/engine/src/fault/site.rs`.
enum class Check : unsigned { index, array_index, back, pop_back, option, pointer };

/// Set in a container ID that is the container's first word (its data pointer) instead of its
/// address.
constexpr unsigned long long first_word_flag = 1ull << 63;
} // namespace nestra::detail

#ifdef __CUDACC__
#include <nestra/detail/failed.cuh>
#define NESTRA_DETAIL_CHECK __host__ __device__ __forceinline__
#else
#include <assert.h>
#include <stddef.h>
#define NESTRA_DETAIL_CHECK inline
#endif

/// If `condition` is false, the thread exits, and the host's next synchronization returns an error
/// with the message. Up to four numbers may follow the message, and each replaces one `{}` in it:
///
///     NESTRA_ASSERT(mass > 0, "particle {} has the mass {}", i, mass);
///
/// In device code the assertion is always on. In host code it is `assert(condition)`: `NDEBUG`
/// turns it off, and the message and the numbers are not evaluated.
#ifdef __CUDA_ARCH__
#define NESTRA_ASSERT(condition, ...)                                                              \
    ((condition) ? void()                                                                          \
                 : ::nestra::detail::fail_assertion(__FILE__, __LINE__, #condition, __VA_ARGS__))
#else
#define NESTRA_ASSERT(condition, ...) assert(condition)
#endif

/// Like `NESTRA_ASSERT`, for a rule of nestra's own. The error has only the message, since the
/// condition and its place would mean nothing to the user.
#ifdef __CUDA_ARCH__
#define NESTRA_DETAIL_REQUIRE(condition, ...)                                                      \
    ((condition) ? void() : ::nestra::detail::fail_assertion("nestra", 0, "", __VA_ARGS__))
#else
#define NESTRA_DETAIL_REQUIRE(condition, ...) assert(condition)
#endif

namespace nestra::detail {

#ifdef NESTRA_UNCHECKED
constexpr bool checks = false;
#else
constexpr bool checks = true;
#endif

/// Converts an index of any type to a built-in integer, and rejects floating-point indices.
template <class Index> NESTRA_DETAIL_CHECK auto to_integer(Index i) {
    using Integer = decltype(+i);
    static_assert(Integer(1) / 2 == 0 && sizeof(Integer) <= 8,
                  "an index must be an integer of at most 64 bits");
    return +i;
}

/// Returns the ID by which the host finds a container: its address, or for a view its data pointer.
/// Using the address only if `__isGlobal` holds would let a local container stay in registers, but
/// that test crashes CUDA 13.0 when the address is also that of a byte.
NESTRA_DETAIL_CHECK size_t container_id(const void* header, const void*) { return size_t(header); }
NESTRA_DETAIL_CHECK size_t container_id(decltype(nullptr), const void* data) {
    return size_t(data) | first_word_flag;
}

/// Returns `i`, or ends the thread if `i` is not below `length`. The host gets one code that holds
/// `Kind` in bits 0 to 6, whether `Integer` is signed in bit 7, and `Detail` from bit 8 on.
template <Check Kind, size_t Detail, class Integer, class... Outer>
NESTRA_DETAIL_CHECK Integer check_bounds(Integer i, [[maybe_unused]] size_t length,
                                         [[maybe_unused]] size_t container,
                                         [[maybe_unused]] Outer... outer) {
#if defined(__CUDA_ARCH__) && !defined(NESTRA_UNCHECKED)
    constexpr unsigned code =
        unsigned(Kind) | (Integer(-1) < Integer(1)) << 7 | unsigned(Detail << 8);
    if (__builtin_expect(size_t(i) >= length, 0))
        i = failed_index<code>(container, i, length, outer...);
#endif
    return i;
}

/// Returns `i`, or ends the thread if `i` is not below `length`.
/// @param header The container's address, by which the host finds its path. Taking that address
///        forces the container into memory, so a view that is passed by value gives `nullptr`.
/// @param data The container's first word, by which the host finds it if `header` is `nullptr`.
/// @param outer The indices that led from the container to the row that `i` indexes.
/// @note On a GPU, the compiler removes the check if the result is not used.
template <class Index, class Header, class... Outer>
NESTRA_DETAIL_CHECK size_t checked_index(Index i, size_t length, Header header, const void* data,
                                         Outer... outer) {
    static_assert(sizeof...(outer) <= 2, "the record has room for two outer indices");
    return check_bounds<Check::index, sizeof...(outer)>(to_integer(i), length,
                                                        container_id(header, data), outer...);
}

/// Like `checked_index`, for a fixed array. The host also gets the array's size, to tell it from
/// other arrays that start at the same address.
template <class Index, class T, size_t N>
NESTRA_DETAIL_CHECK auto checked_element(Index i, const T (&elements)[N]) {
#ifdef NESTRA_DETAIL_LARGE_PARAMETERS
    // If the array is in a kernel parameter, taking its address makes every thread copy that
    // parameter.
    size_t address = 0;
#else
    size_t address = size_t(elements);
#endif
    return check_bounds<Check::array_index, sizeof elements>(to_integer(i), N, address);
}

/// Ends the thread unless `present` is true. `header` is the address of the container, option or
/// pointer that would be empty.
template <Check Kind>
NESTRA_DETAIL_CHECK void check_present([[maybe_unused]] bool present,
                                       [[maybe_unused]] const void* header) {
#if defined(__CUDA_ARCH__) && !defined(NESTRA_UNCHECKED)
    if (__builtin_expect(!present, 0))
        fail_check<unsigned(Kind)>(size_t(header));
#endif
}

/// True if a `T` is known not to start with a one-byte member. CUDA 13.0 crashes on `__isGlobal` of
/// a pointer to a type that does.
template <class T>
constexpr bool is_wide_scalar = !__is_class(T) && !__is_union(T) && sizeof(T) > 1;
template <class T, size_t N> inline constexpr bool is_wide_scalar<T[N]> = false;

/// Returns `pointer`, and tells the compiler that it points to global memory. The compiler infers
/// this only in a kernel without checks, and otherwise uses slower generic loads.
/// @pre `pointer` points into an upload or the heap.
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
