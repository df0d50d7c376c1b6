//! Memory that kernels allocate.
