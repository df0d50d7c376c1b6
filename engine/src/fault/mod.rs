//! Failures that kernels record themselves, and that leave the device usable.
