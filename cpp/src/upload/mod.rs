//! What a `nestra::OnDevice` holds.
//!
//! This folder may use every module but those that the header calls. Each file uses only those above it.
//!
//! | file | holds |
//! |---|---|
//! | `send` | The choice between a tree and segments, and what an upload remembers |
//! | `root` | The copies of the root, on the host and in symbols |
//! | `value` | The value on the device, and the calls that write to it or read a part |
//! | `download` | The two downloads |
//! | `symbols` | The values that symbols keep alive |

mod download;
mod root;
mod send;
pub mod symbols;
mod value;

pub use download::HostCopy;
pub use send::HostValue;
pub use value::{Upload, Value};
