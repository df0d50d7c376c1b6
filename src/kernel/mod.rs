//! Compiling users' CUDA C++ against Rust signatures, and launching it.

mod entries;
mod function;
mod global;
mod launch;
mod parameters;
mod prebuilt;
mod program;
mod source;
mod symbol;

pub use entries::{Entries, Entry};
pub use function::Function;
pub use global::Kernel;
pub use launch::{Dimensions, Launch};
pub use parameters::{Arguments, Parameter, Parameters, Passing};
pub use prebuilt::header;
pub(crate) use program::{Wanted, compile};
pub(crate) use source::UNCHECKED;
pub use source::{Source, source_at};
pub(crate) use symbol::Bindings;
pub use symbol::Symbol;

/// Keeps other crates from implementing this module's traits.
mod sealed {
    pub trait Sealed {}
}
