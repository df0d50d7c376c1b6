//! The engine beneath nestra's fronts, and the backends beneath the engine.
//!
//! This crate is internal and promises no stability: depend on `nestra`.
//!
//! A front says what a type looks like by implementing [`walk::Source`] and [`walk::Sink`].
//! Traversal, threads and transfer exist only here. `docs/architecture.md` has the whole picture.

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little"
)))]
compile_error!("nestra supports 64-bit little-endian Linux only");

pub mod backend;
pub mod compile;
mod engine;
pub mod error;
pub mod fault;
pub mod heap;
pub mod identity;
pub mod layouts;
mod plan;
mod resident;
mod settings;
pub mod steps;
pub mod threads;
mod transfer;
pub mod walk;

pub use engine::{Access, Buffer, Engine, Stream};
pub use resident::{Invalid, Part, Resident};
pub use transfer::{Claims, Image};
