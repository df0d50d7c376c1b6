// What a thread does once a check or an assertion has failed. None of it is on a fast path.
// Only `check.cuh` includes this.
#pragma once

#include <nestra/detail/libc.cuh>
#include <nestra/detail/link.cuh>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700

// These GPUs cannot wait for each other's threads, so a failure is a crash.
namespace nestra::detail {
template <unsigned, class... A> __device__ int failed_index(A...) { return __trap(), 0; }
template <unsigned> __device__ void fail_check(size_t) { __trap(); }
template <class... A> __device__ void fail_assertion(A...) { __trap(); }
} // namespace nestra::detail

#else

#include <nestra/detail/fault.cuh>

namespace nestra::detail {

/// Only a program built with nvcc can lack a link, and only until its first call of nestra.
__device__ __forceinline__ bool is_linked() {
#if defined(__CUDACC_RTC__) || defined(NESTRA_EMULATOR)
    return true;
#else
    return module_link.faults != 0;
#endif
}

/// By this the host still finds a list that has moved, or that is a copy in a symbol.
inline __device__ __noinline__ void record_first_word() {
    u64 word = load(fault_record().values[1]);
    if (word != 0)
        word = word & first_word ? word ^ first_word : *reinterpret_cast<const u64*>(word);
    store(fault_record().values[2], word);
}

/// @param values The index, the length and the outer indices, as far as there are any.
template <u32 How, class... Values>
__device__ __forceinline__ void report_check(u64 container, Values... values) {
    if (!is_linked())
        __trap();
    if (leads(__activemask()))
        record_fault(Fault::check, [=](FaultRecord& record) {
            [[maybe_unused]] u64* next = record.values + 3;
            (store(*next++, values), ...);
            store(record.values[1], container);
            store(record.values[0], How);
            if (Check(How & 0x7f) == Check::index)
                record_first_word();
        });
}

template <u32 How> __device__ __noinline__ void report_absence(u64 container) {
    report_check<How>(container);
}

template <u32 How> [[noreturn]] __device__ __forceinline__ void fail_check(u64 container) {
    report_absence<How>(container);
    exit_thread();
}

#ifdef NESTRA_EMULATOR

template <u32 How, class Index, class... Values>
[[noreturn]] __noinline__ Index failed_index(u64 container, Index i, Values... values) {
    report_check<How>(container, i, values...);
    exit_thread();
}

#else

/// Ends the thread, but passes for a function without effects that gives a better index. The
/// compiler neither unrolls a loop that has a second way out, nor moves loads out of it, which
/// takes up to twice the time. The access cannot overtake the call, since it needs the result.
template <u32 How, class Index, class... Values>
__device__ __noinline__ __attribute__((const)) Index failed_index(u64 container, Index i,
                                                                  Values... values) {
    report_check<How>(container, i, values...);
    atomicAdd(&early_exits(), 1u);
    u64 never;
    asm volatile("exit; mov.u64 %0, 0;" : "=l"(never) : : "memory");
    return Index(never);
}

#endif

/// A number of an assertion's message.
struct Shown {
    enum Kind : u32 { none, unsigned_integer, signed_integer, single, twofold } kind;
    u64 bits;
};

inline __device__ Shown shown(float x) { return {Shown::single, __float_as_uint(x)}; }
inline __device__ Shown shown(double x) { return {Shown::twofold, u64(__double_as_longlong(x))}; }
template <class T> __device__ Shown shown(T x) {
    using Whole = decltype(x % 1);
    static_assert(sizeof(Whole) <= 8, "an assertion shows integers of at most 64 bits");
    return {Whole(-1) < Whole(1) ? Shown::signed_integer : Shown::unsigned_integer, u64(Whole(x))};
}

/// Copies `text` and its NUL to `at`, within `room` bytes, and gives the place after them.
inline __device__ char* record_text(char* at, const char* text, u32 room) {
#pragma unroll 1
    for (; *text && --room > 0; text++)
        store(*at++, *text);
    store(*at++, 0);
    return at;
}

template <class... Numbers>
__device__ __noinline__ void report_assertion(const char* file, u32 line, const char* condition,
                                              const char* message, Numbers... numbers) {
    static_assert(sizeof...(numbers) <= 4, "NESTRA_ASSERT shows at most four numbers");
#if !defined(__CUDACC_RTC__) && !defined(NESTRA_EMULATOR)
    if (!is_linked())
        __assert_fail(message, file, line, condition);
#endif
    if (leads(__activemask()))
        record_fault(Fault::assertion, [=](FaultRecord& record) {
            [[maybe_unused]] u32 kinds = 0, count = 0;
            ((kinds |= shown(numbers).kind << 8 * count,
              store(record.values[2 + count++], shown(numbers).bits)),
             ...);
            store(record.values[0], line);
            store(record.values[1], kinds);
            char* at = record_text(record_text(record.text, file, 256), condition, 256);
            record_text(at, message, FaultRecord::text_bytes - 512);
        });
}

template <class... A> [[noreturn]] __device__ __forceinline__ void fail_assertion(A... arguments) {
    report_assertion(arguments...);
    exit_thread();
}

} // namespace nestra::detail

#endif
