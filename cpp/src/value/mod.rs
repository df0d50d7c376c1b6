//! C++ values as runs: what a `describe` says of them, and where in the root they are.

mod context;
mod field;
mod live;
mod path;
mod rows;
mod run;

pub use context::{Context, Failed, Outcome, panic_text};
pub use field::{Field, Link};
pub use live::{Live, Values};
pub use path::Location;
pub use rows::{COUNTED, Counts, Row, Rows, UNIFORM, VECTORS};
pub use run::Run;
