//! The C++ front: the library beneath `<nestra/nestra.hpp>`.
//!
//! The header turns each type and `describe` into an [`abi::Shape`]. [`value`] reads host values
//! through those, [`walks`] shows them to the engine, and [`upload`] and [`download`] put the walks
//! together into what [`exports`] offers.
//!
//! Everything here trusts a description as C trusts a pointer: the memory that it names is there,
//! and nobody else changes it during a call. What comes from the device is not trusted.

mod abi;
mod device;
mod download;
mod exports;

mod heap;
mod host_value;
mod layouts;

mod shape;
mod upload;
mod value;
mod walks;
