//! [`Nested`](super::Nested) for each supported type, and what the derive builds on.
//!
//! This folder may use `walk`, `types`, `type_info` and `layouts`. `Nested` is an unsafe trait, so each
//! impl allows `unsafe` for itself. Their bodies are safe code, except in `cells` and `ndarrays`, which
//! state their invariants.

mod boxes;
mod by_value;
mod cells;
mod device_pointers;
pub mod enums;
mod keys;
mod lists;
mod map_entry;
mod maps;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod options;
mod probe;
mod records;
mod scalars;
mod shared;
mod strings;
mod vectors;
mod via;

pub use device_pointers::{ConstDevicePtr, DevicePtr};
pub use enums::{FieldlessEnum, Variants};

pub use probe::{Probe, ProbeFallback};
pub use via::Via;
