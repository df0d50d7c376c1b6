//! The Rust front end: tells the engine what each supported type looks like, and walks its values.
//!
//! This folder uses the engine, the schema and the backend's errors. Each module may use those in the
//! rows above it. The one exception is the [`Nested`] trait: its members name the contexts of the
//! walks, and those contexts call its members in turn.
//!
//! | modules | job |
//! |---|---|
//! | `form`, `privacy`, `traits` | The device layout of a type, its private fields, and what it asks of a transfer |
//! | `nested` | The trait that every supported type implements |
//! | `walk` | The contexts of the walks, and the typed handles that hide the engine's raw pointers |
//! | `types`, `type_info` | The schema of a type, and the facts that only the host knows |
//! | `layouts`, `impls` | `Nested` for each layout and each supported type |
//! | `in_place` | What a download into a value with shared objects or skipped fields must keep |
//! | `transfer` | One whole upload or download |

mod form;
mod impls;
mod in_place;
pub(crate) mod layouts;
mod nested;
mod privacy;
mod traits;
mod transfer;
pub(crate) mod type_info;
mod types;
mod walk;

pub use form::{Cursor, Form};
pub use impls::{
    ConstDevicePtr, DevicePtr, FieldlessEnum, Key, Probe, ProbeFallback, Variants, Via, enums,
};
pub use layouts::HostField;
pub use nested::{Internal, Nested, Value};
pub(crate) use traits::Traits;
pub(crate) use transfer::{Upload, download, download_many, download_new, pools_of, upload};
pub(crate) use types::short_name;
pub use types::{Derived, SchemaFn, Types};
pub use walk::{DeepWalk, Inspect, Pack, Unpack, Visit, VisitMut};
pub(crate) use walk::{Origin, Pools, pack_value};
