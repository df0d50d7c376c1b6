//! What a `nestra::OnDevice` holds.
//!
//! This folder may use every module but those that the header calls. Each file uses only those
//! above it, except that `residents` gives up its shares through `moves`.
//!
//! | file | holds |
//! |---|---|
//! | `members` | The host buffer that each member of the uploaded struct had |
//! | `row_index` | The rows that have been transferred since the upload, by their host memory |
//! | `row_order` | The order that the deeper buffers had |
//! | `send` | The choice between a tree and segments, and what an upload remembers |
//! | `owners` | The buffers that have gone from one pointer of the value to another |
//! | `root` | The copies of the root, on the host and in symbols |
//! | `memory` | Device memory that several values may point into, by its address |
//! | `registry` | The lists of the values and the tables whose pointers kernels can change |
//! | `tables` | The tables of row pointers of layouts, which may point into such memory too |
//! | `unclaimed` | Memory that waits for a search of all values |
//! | `value` | The value on the device, and the calls that read or write some bytes of it |
//! | `arrays` | The walks that find where a value's arrays are now |
//! | `residents` | The pointers of `f.resident` that kernels have moved between values |
//! | `moves` | What kernels have moved between values, and the end of a value |
//! | `in_place` | The transfers that follow the device's pointers |
//! | `buffers` | Their checks of the host's buffers |
//! | `parts` | The transfers of a part |
//! | `update` | The calls that replace a value, or tie it to others |
//! | `download` | The two downloads |
//! | `copies` | Clones, images of a value, and values from images |
//! | `symbols` | The values that symbols keep alive |

mod arrays;
mod buffers;
mod copies;
mod download;
mod in_place;
mod members;
mod memory;
mod moves;
mod owners;
mod parts;
mod registry;
mod residents;
mod root;
mod row_index;
mod row_order;
mod send;
pub mod symbols;
mod tables;
mod unclaimed;
mod update;
mod value;

pub use copies::Images;
pub use download::HostCopy;
pub use memory::{DeviceMemory, Reserved};
pub use send::HostValue;
pub use tables::RowPointers;
pub use value::{Upload, Value};
