// The functions that modules call: those of `interface.hpp`, and the sanitizers' hooks.
//
// Modules are built with `-fsanitize=thread,alignment`, but without the sanitizers' libraries. So
// the compiler calls a hook in this file before each load, store, atomic and call of a kernel.
#pragma once

#include "access.hpp"

namespace nestra::emulator {

/// Returns the block of the running thread, and records the calling hook's call site as the
/// position at which the thread may now wait.
[[gnu::always_inline]] inline Block& waiting_block() {
    if (!Fiber::current)
        nestra_abort("cannot run device code in the initialiser of a variable");
    Fiber::current->call_stack.site = uintptr_t(__builtin_return_address(0));
    return *Block::current;
}

/// Checks a volatile access. Threads communicate through volatile memory without atomics, so the
/// other threads get to run first.
[[gnu::always_inline]] inline void check_volatile(void* address, size_t bytes, bool writes) {
    if (Fiber::current && !Fiber::current->stack.contains(uintptr_t(address)))
        waiting_block().yield(writes);
    check(address, bytes, writes);
}

template <class T> T* checked_atomic(T* pointer) {
    uintptr_t address = uintptr_t(pointer);
    check(pointer, sizeof(T), true);
    if (address % sizeof(T) != 0)
        report_misaligned(address, sizeof(T), "the operand of an atomic");
    if (Fiber::current && Fiber::current->stack.contains(address))
        nestra_abort("used an atomic on a local variable, which a GPU cannot do");
    return pointer;
}

/// The record that UBSan passes for each place where it checks alignment.
struct AlignmentCheck {
    struct Type {
        uint16_t kind, info;
        char name[1];
    };
    const char* file;
    uint32_t line, column;
    const Type* type;
    unsigned char log_alignment;
};

} // namespace nestra::emulator

extern "C" {
using namespace nestra::emulator;

__thread ThreadContext nestra_context{};

int nestra_barrier(int site, bool vote) { return waiting_block().barrier(site, vote); }
long long nestra_warp(WarpOperation operation, unsigned mask, long long value, unsigned source) {
    return waiting_block().warp_collective(operation, mask, value, source);
}
unsigned nestra_active_lanes() { return waiting_block().active_lanes(); }
void nestra_yield(bool changed) { waiting_block().yield(changed); }
void nestra_fence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    waiting_block().yield(false);
}
long long nestra_clock() { return now(); }
void nestra_check_access(const void* address, size_t bytes, bool writes) {
    if (bytes > 0)
        check(address, bytes, writes);
}
void nestra_exit_thread() { waiting_block().exit_thread(); }
void nestra_abort(const char* cause) {
    Report::begin().append("%s", cause).at_running_thread().send();
}

void __tsan_init() {}

void __tsan_func_entry(void* caller) {
    Fiber* fiber = Fiber::current;
    if (!fiber)
        return;
    CallStack& call_stack = fiber->call_stack;
    if (call_stack.depth < CallStack::max_kept)
        call_stack.calls[call_stack.depth] = uintptr_t(caller);
    // A frame on a GPU takes at least 8 bytes. The extra 64 levels allow for calls that are not
    // recursive, which a GPU does not count against the limit.
    if (++call_stack.depth > Launch::current->stack_limit / 8 + 64 ||
        uintptr_t(__builtin_frame_address(0)) < fiber->stack.start + Fibers::reserve)
        report_stack_overflow();
}

void __tsan_func_exit(void*) {
    if (Fiber::current)
        Fiber::current->call_stack.depth--;
}

#define NESTRA_ACCESS(kind, bytes, writes)                                                         \
    void __tsan_##kind##bytes(void* at) { check(at, bytes, writes); }                              \
    void __tsan_unaligned_##kind##bytes(void* at) { check(at, bytes, writes); }                    \
    void __tsan_volatile_##kind##bytes(void* at) { check_volatile(at, bytes, writes); }            \
    void __tsan_unaligned_volatile_##kind##bytes(void* at) { check_volatile(at, bytes, writes); }

#define NESTRA_ACCESSES(bytes) NESTRA_ACCESS(read, bytes, false) NESTRA_ACCESS(write, bytes, true)

#define NESTRA_UPDATE(bits, name, builtin)                                                         \
    uint##bits##_t __tsan_atomic##bits##_##name(volatile void* at, uint##bits##_t value, int) {    \
        return builtin(checked_atomic((uint##bits##_t*)at), value, __ATOMIC_SEQ_CST);              \
    }

#define NESTRA_ATOMICS(bits)                                                                       \
    NESTRA_UPDATE(bits, exchange, __atomic_exchange_n)                                             \
    NESTRA_UPDATE(bits, fetch_add, __atomic_fetch_add)                                             \
    NESTRA_UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                             \
    NESTRA_UPDATE(bits, fetch_and, __atomic_fetch_and)                                             \
    NESTRA_UPDATE(bits, fetch_or, __atomic_fetch_or)                                               \
    NESTRA_UPDATE(bits, fetch_xor, __atomic_fetch_xor)                                             \
    uint##bits##_t __tsan_atomic##bits##_load(const volatile void* at, int) {                      \
        return __atomic_load_n(checked_atomic((uint##bits##_t*)at), __ATOMIC_SEQ_CST);             \
    }                                                                                              \
    void __tsan_atomic##bits##_store(volatile void* at, uint##bits##_t value, int order) {         \
        __tsan_atomic##bits##_exchange(at, value, order);                                          \
    }                                                                                              \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                                     \
        volatile void* at, uint##bits##_t expected, uint##bits##_t value, int, int) {              \
        return __sync_val_compare_and_swap(checked_atomic((uint##bits##_t*)at), expected, value);  \
    }                                                                                              \
    bool __tsan_atomic##bits##_compare_exchange_strong(volatile void* at, void* expected,          \
                                                       uint##bits##_t value, int, int) {           \
        return __atomic_compare_exchange_n(checked_atomic((uint##bits##_t*)at),                    \
                                           (uint##bits##_t*)expected, value, false,                \
                                           __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);                    \
    }

NESTRA_ACCESSES(1)
NESTRA_ACCESSES(2)
NESTRA_ACCESSES(4)
NESTRA_ACCESSES(8)
NESTRA_ACCESSES(16)
NESTRA_ATOMICS(8)
NESTRA_ATOMICS(16)
NESTRA_ATOMICS(32)
NESTRA_ATOMICS(64)

void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
void __tsan_read_range(void* at, size_t bytes) { nestra_check_access(at, bytes, false); }
void __tsan_write_range(void* at, size_t bytes) { nestra_check_access(at, bytes, true); }
void __tsan_vptr_read(void* at) { check(at, sizeof at, false); }
void __tsan_vptr_update(void* at, void*) { check(at, sizeof at, true); }

void* __tsan_memset(void* to, int byte, size_t bytes) {
    nestra_check_access(to, bytes, true);
    return memset(to, byte, bytes);
}
void* __tsan_memmove(void* to, const void* from, size_t bytes) {
    nestra_check_access(from, bytes, false);
    nestra_check_access(to, bytes, true);
    return memmove(to, from, bytes);
}
void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
    return __tsan_memmove(to, from, bytes);
}

void __ubsan_handle_type_mismatch_v1_abort(void* record, void* address) {
    const auto& site = *static_cast<const AlignmentCheck*>(record);
    // A wild pointer is often misaligned too, so the more useful report of an illegal access comes
    // first.
    check(address, 1, false);
    report_misaligned(uintptr_t(address), size_t(1) << site.log_alignment, site.type->name);
}
}
