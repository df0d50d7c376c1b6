//! The traits through which the rest of nestra uses a device, and the plain types that they pass.
//!
//! This folder may use `error` and `compile`. It names no particular backend.

mod backend;
#[allow(unsafe_code)]
mod handle;
mod memory;
mod module;
mod stream;

pub use backend::{Backend, DeviceInfo};
pub use handle::Handle;
pub use memory::{ALLOCATION_ALIGN, GRANULE, MappedWords, Reservation, Span, StagingBuffer};
pub use module::{
    Argument, KernelLimits, LaunchConfig, MAX_PARAMETER_BYTES, MAX_PARAMETERS, Module,
};
pub use stream::{Event, Stream};
