//! Values without addresses: copies, files, and messages between ranks.
//!
//! A *packed* value is a header with its type, and a body with its contents in the order of one walk. It has
//! no pointer and no padding, so it depends on the value alone. `docs/reference/file-format.md` specifies it. It travels
//! as [`Frames`], which a file, a pipe between threads or another rank can carry.
//!
//! | files | job |
//! |---|---|
//! | `frames`, `file`, `ranks` | Frames, and their ways through files and between ranks |
//! | `types`, `header` | The type of a value, and what else the first frame holds |
//! | `walk`, `pools`, `cells` | The order of the body, for both directions |
//! | `windows` | Device memory, a few staging buffers at a time |
//! | `device_reader`, `save` | From a device to frames |
//! | `device_writer`, `restore` | From frames to a device |
//! | `copy` | Clones, and copies between devices |
//!
//! This folder may use every part of the engine but `columnar`.

mod cells;
mod copy;
mod device_reader;
mod device_writer;
mod file;
mod frames;
mod header;
mod pools;
mod ranks;
mod restore;
mod save;
mod types;
mod walk;
mod windows;

pub use self::file::{read_file, write_file, write_path};
pub use self::frames::{
    BodyReader, BodyWriter, Frames, damaged, read_beside, write_ahead, write_beside,
};
pub use self::header::{Header, Totals};
pub use self::ranks::{Ranks, Transport};
pub use self::restore::Target;
pub use self::save::{Piece, Saver, THREADED_BYTES};
pub use self::types::Entry;
pub use self::windows::Windows;
