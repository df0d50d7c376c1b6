//! The engine beneath nestra's fronts, and the backends beneath the engine.
//!
//! This crate is internal and promises no stability: depend on `nestra`.
//!
//! A front says what a type looks like by implementing [`walk::Source`] and [`walk::Sink`].
//! Traversal, threads and transfer exist only here. `docs/architecture.md` has the whole picture.

mod engine;
pub mod fault;
pub mod format;
pub mod heap;
pub mod identity;
pub mod layouts;
mod plan;
mod resident;
pub mod steps;
pub mod threads;
mod transfer;
pub mod walk;

pub use engine::{Access, Buffer, Engine, Stream};
pub use resident::{Invalid, Part, Resident};
pub use transfer::{Claims, HostMirror};
