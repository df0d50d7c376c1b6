//! The Rust front end: tells the engine what each supported type looks like, and walks its values.
//!
//! This folder uses the engine, the schema and the backend's errors. Each module may use those in the
//! rows above it. `nested`, `walk`, `types` and `type_info` are one recursive definition: the members of
//! [`Nested`] take the contexts of the walks and the schema builder, and those call its members in turn.
//!
//! | modules | job |
//! |---|---|
//! | `form`, `privacy`, `traits` | The device layout of a type, its private fields, and what it asks of a transfer |
//! | `nested` | The trait that every supported type implements |
//! | `walk` | The contexts of the walks, and the typed handles that hide the engine's raw pointers |
//! | `types`, `type_info` | The schema of a type, and the facts that only the host knows |
//! | `parameter` | The types in a kernel's signature |
//! | `layouts`, `impls` | `Nested` for each layout and each supported type |
//! | `in_place` | What a download into a value with shared objects or skipped fields must keep |
//! | `transfer` | One whole upload or download |

mod form;
mod impls;
mod in_place;
pub(crate) mod layouts;
mod nested;
mod parameter;
mod privacy;
mod traits;
mod transfer;
pub(crate) mod type_info;
mod types;
mod walk;

pub use form::{Cursor, Form};
pub use impls::{
    ConstDevicePtr, DevicePtr, FieldlessEnum, Probe, ProbeFallback, Variants, Via, enums,
};

pub use nested::{Internal, Key, Nested, Value};
pub(crate) use parameter::describe;
pub use parameter::{Parameter, by_value, push_value};
pub(crate) use traits::Traits;
pub(crate) use transfer::{Upload, download, download_many, download_new, pools_of, upload};
pub(crate) use types::short_name;
pub use types::{Derived, SchemaFn, Types};
pub use walk::{DeepWalk, HostField, Inspect, Pack, Unpack, Visit, VisitMut};
pub(crate) use walk::{Origin, Pools};
