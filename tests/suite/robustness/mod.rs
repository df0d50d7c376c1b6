//! Failing backend calls and many threads, on a device whose every resource is counted.

mod failures;
mod host_memory;
mod ledger;
mod soak;
mod sweep;
mod watched;
