//! Kernels that must behave alike on the emulator and on a GPU.
