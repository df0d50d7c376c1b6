//! The walks over a C++ value that do not depend on how it is laid out on the device.
//!
//! This folder may use `coverage`, `value` and what that uses.
//!
//! | file | walks | for |
//! |---|---|---|
//! | `checks` | the host value | refusing bytes that nobody described |
//! | `record` | the host value | the transcript of a description that cannot be run again |
//! | `discover` | the host value | its shared objects, and the path to a part of it |
//! | `reordering` | structs with skipped members, beside their copies | refusing to part those members from their structs |
//! | `compare` | the host value, beside a copy from the device | the counts, before `download_into` writes |
//! | `agreement` | the fields that another walk meets in a mirror | refusing values that overlap and disagree on their bytes |
//! | `swizzle`, `pointer_tally`, `invalid`, `edges`, `described_type` | a host mirror | `download`, freeing heap blocks, finding moved arrays, and the paths of faults |
//! | `pairs` | the host value, beside a host mirror | the transfers that follow the device's pointers |
//! | `survey` | a mirror that fetches on demand | clones, files and messages |
//! | `sharing` | a host mirror or the host value | refusing to update a part that shares its memory, and finding the pointers in plain arrays |

mod agreement;
pub mod checks;
pub mod compare;
pub mod described_type;
pub mod discover;
pub mod edges;
mod invalid;
pub mod pairs;
pub mod pointer_tally;
pub mod record;
mod reordering;
pub mod sharing;
pub mod survey;
mod swizzle;
