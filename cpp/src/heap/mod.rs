//! What a `nestra::Heap` holds. `include/nestra/heap/host.hpp` is the other side.
//!
//! This folder may use `device`, and `guarded` of `exports`.

mod exports;
mod handle;
