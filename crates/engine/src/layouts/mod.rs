//! Moves host rows to and from the layouts.

pub mod deinterleave;
pub mod interleave;
