//! Advice for sticky errors: those after which a CUDA context accepts no more work.

use super::types::Status;

const FIND_THE_LINE: &str = "To find the line, run the program under compute-sanitizer. \
    Kernels that nestra compiles also run under NESTRA_DEVICE=emulator, which explains the crash.";

/// Returns the likely causes and the next step to take, or `None` if `status` is not sticky.
pub(super) fn advice(status: Status) -> Option<String> {
    let (causes, next) = match status {
        214 | 220 | 226 | 810 | 911 => (
            "a fault of the hardware, or of the system around the GPU",
            "See `dmesg` and `nvidia-smi -q`.",
        ),
        700 => (
            "a null pointer, such as the unchecked result of `find` or `as`; a host pointer that \
             was never uploaded; an index through `data()` or another raw pointer; an upload that \
             was dropped; too little dynamic shared memory; a stack overflow",
            FIND_THE_LINE,
        ),
        702 => (
            "an endless loop, or a long kernel on a GPU that drives a display",
            "Split the work into shorter launches. To find a loop, set NESTRA_DEVICE=emulator and \
             NESTRA_EMULATOR_SECONDS.",
        ),
        710 => (
            "a failed `assert`, whose text CUDA has printed to the standard error",
            "`NESTRA_ASSERT` says the same in the error, and leaves the device usable.",
        ),
        714 => (
            "a stack overflow from deep recursion, or a write past a local array",
            "Raise the stack limit, or use a loop.",
        ),
        715 | 718 => (
            "a stack overflow; a call through a bad function pointer, or of a virtual function of \
             a host object; a `_sync` mask that leaves out the thread's own lane",
            FIND_THE_LINE,
        ),
        716 => (
            "a pointer cast to a wider type, such as `float4*`, at a misaligned address; a wild \
             pointer",
            FIND_THE_LINE,
        ),
        717 => (
            "an atomic on a local variable; a stack overflow; a wild pointer",
            FIND_THE_LINE,
        ),
        719 => (
            "`__trap()`; an index past a `__shared__` or local array; a stack overflow",
            FIND_THE_LINE,
        ),
        721 => ("tensor memory that a kernel did not free", FIND_THE_LINE),
        _ => return None,
    };
    Some(format!("Likely causes: {causes}.\n{next}"))
}
