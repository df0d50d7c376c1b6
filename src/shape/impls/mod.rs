//! [`Nested`](super::Nested) for each supported type, and what the derive builds on.

mod boxes;
mod cells;
pub mod enums;
mod indirect;
mod keys;
mod maps;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod options;
mod probe;
mod proxy;
mod raw;
mod records;
mod scalars;
mod sequences;
mod shared;
mod text;
mod vectors;
mod via;

pub use enums::{Tags, Variants};
pub(super) use indirect::Indirect;
pub use keys::Key;
pub use probe::{Otherwise, Probe};
pub use raw::{ConstDevicePtr, DevicePtr};
pub(crate) use sequences::fit;

pub use via::Via;
