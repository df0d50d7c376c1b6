//! The tests of the Rust front. They run on the device that `NESTRA_DEVICE` names.

mod kernels;
mod processes;
mod support;
mod transfers;
