//! Copies of a C++ value, made from a list of its arrays and pointers.
//!
//! The *image* of a value is the block of device memory that a copy of it takes: its arrays in the
//! order of one walk, with offsets for pointers. An image is never whole on the host. It passes by
//! as a sequence of records, which `docs/reference/file-format.md` specifies. This folder may use
//! `abi` and `shape`. Each file uses only those above it.
//!
//! | file | holds |
//! |---|---|
//! | `table` | Long tables of rows, which are read from the device whenever they are needed |
//! | `names` | The one spelling that a file has for the name of a type |
//! | `types` | What a file records of each type, and how a reader compares that |
//! | `contents` | What a walk has found in a value |
//! | `head` | What a file says before its records, and the tags of those |
//! | `layout` | Where each array goes in the image, and the records |
//! | `write`, `read` | From the device to frames, and from frames to a device |
//! | `clone` | The two ways to copy a value within its device |

mod clone;
mod contents;
mod head;
mod layout;
mod names;
mod read;
mod table;
mod types;
mod write;

pub use contents::{Array, Contents, Pointer, PointerKind, RowPointers};
pub use head::{check_name, other_type, work_limit};
pub use layout::Image;
pub use names::canonical_name;
pub use read::Loaded;
pub use table::{Counts, LONG_TABLE_ROWS, Scan, Table};
pub use types::{StoredType, check_types};
pub use write::{clear_padding, mask_of};
