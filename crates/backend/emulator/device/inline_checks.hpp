// An inline fast path that saves most loads and stores the call to the runner's check.
//
// The compiler cannot inline those calls, because it adds them last. So an assembler macro puts a
// test in front of each call, and skips the call if the address is in a fully allocated granule of
// the device's memory. The test uses only registers that the call would clobber.
#pragma once

#if defined(__x86_64__) && !defined(__clang__)
// The fields of `nestra_memory` are the memory's start, its size, and the address of its shadow.
asm(R"asm(
.macro call target:vararg
    .irp hook, read1, read2, read4, read8, read16, write1, write2, write4, write8, write16
        .ifc "\target", "*__tsan_\hook@GOTPCREL(%rip)"
            movq nestra_memory@GOTPCREL(%rip), %rcx
            movq %rdi, %rax
            subq (%rcx), %rax
            cmpq 8(%rcx), %rax
            jae .Lcheck\@
            shrq $8, %rax
            addq 16(%rcx), %rax
            cmpb $64, (%rax)
            je .Lchecked\@
        .endif
    .endr
.Lcheck\@:
    callq \target
.Lchecked\@:
.endm
)asm");
#endif
