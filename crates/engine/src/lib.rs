//! The engine beneath nestra's front ends.
//!
//! A front end describes host values by implementing [`walk::Source`] and [`walk::Sink`], and device
//! bytes by a [`Schema`](nestra_schema::Schema) or by [`traverse::Edges`]. Planning, threads,
//! transfers, validation, the heap and faults exist only here. `docs/internals/architecture.md` follows a value
//! through all of them.
//!
//! This crate is internal and promises no stability: depend on `nestra`. It uses `nestra-schema` and
//! `nestra-backend`. Each module may use only those in the rows above it.
//!
//! | modules | job |
//! |---|---|
//! | `threads`, `capacity`, `format`, `lazy_table` | The thread pool, the out-of-memory error, the layouts' bytes, and a sparse array |
//! | `mirror` | Host copies of device memory |
//! | `walk`, `traverse` | The fast contract for host values, and the one walk over device bytes |
//! | `identity`, `layouts`, `plan` | Shared objects, the layouts' drivers, and where each byte goes |
//! | `transfer` | The staging ring |
//! | `fault` | Failures that kernels record |
//! | `builtins` | The engine's own kernels |
//! | `heap` | The host's half of the device heap |
//! | `device` | One open device: its memory, its streams, and waiting for it |
//! | `gather` | Walks over large values by kernels, to download or to free them |
//! | `resident` | A value that lives on a device |
//! | `packed` | Copies, files, and messages between ranks |
//! | `columnar` | Host values that are offsets and numbers in flat buffers |
//!
//! Unsafe code is denied except in the modules that allow it. Each of those opens with the invariants
//! on which its unsafe blocks rest.

#![deny(unsafe_code)]

mod builtins;
mod capacity;
pub mod columnar;
mod device;
pub mod fault;
pub mod format;
mod gather;
pub mod heap;
pub mod identity;
pub mod layouts;
mod lazy_table;
pub mod mirror;
pub mod packed;
mod plan;
pub mod resident;
pub mod threads;
mod transfer;
pub mod traverse;
pub mod walk;

pub use device::{
    Buffer, Duplicate, Engine, LaunchRequest, OwnershipLock, Pointers, Stream, Stretch,
};
pub use plan::Plan;
pub use transfer::{PlacedPlan, Route, SparseWriter, Transfers};
