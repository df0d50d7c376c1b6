//! What the walks of all types share: their contexts, their loops, and the state of a transfer.
//!
//! The engine keeps untyped pointers to host values, and hands them to other threads. The modules that
//! allow `unsafe` hide that behind functions whose lifetime `'v` ties each value to its transfer, so
//! `impls` is safe code. Each such module opens with its invariants. This folder uses the engine,
//! `form`, `traits` and the `Nested` trait. Each module may use those in the rows above it, and the
//! names of the contexts.
//!
//! | modules | job | `unsafe` |
//! |---|---|---|
//! | `visit` | The traits for walking a value part by part | no |
//! | `cast`, `pod`, `scope`, `discard` | Wrapper casts, values as bytes, the thread's current transfer, and freeing placeholders | yes |
//! | `dropping`, `resize` | Dropping deep values, and giving a vector a new length | no |
//! | `loops` | The hot loops over slices | yes |
//! | `runs`, `indirect`, `shared` | Slices, pointers and shared objects with their types erased | yes |
//! | `upload_state`, `download_state` | What one transfer keeps beside the value | yes |
//! | `children`, `proxy` | Walking what lies behind a pointer, and downloading through a temporary | yes |

mod cast;
pub(super) mod children;
mod discard;
mod download_state;
mod dropping;
mod indirect;
pub(super) mod loops;
pub(super) mod pod;
pub(super) mod proxy;
mod resize;
mod runs;
mod scope;
mod shared;
mod upload_state;
mod visit;

pub(super) use cast::transparent;
pub(crate) use children::pack_value;
pub use discard::Discarded;
pub(super) use discard::discard;
pub(crate) use download_state::Pools;
pub(super) use download_state::{DownloadState, Target};
pub use dropping::DropQueue;
pub(super) use dropping::{DropGuard, dispose, replace};
pub(super) use indirect::Entry;
use indirect::Indirect;
pub use loops::Prefetch;
pub(super) use resize::resize_for_overwrite;
pub use runs::{Row, SinkRun, SourceRun};
pub(crate) use shared::{SharedPointer, SharedType};
pub use upload_state::CurrentUpload;
pub(super) use upload_state::UploadState;
pub use visit::{Visit, VisitMut};

/// The context of the walk that finds shared objects and takes locks.
pub type GraphVisitor<'a, 'v> = nestra_engine::identity::GraphVisitor<'a, upload_state::Graph<'v>>;

/// The context of the size pass.
pub type Measure<'v> = nestra_engine::walk::Measure<SourceRun<'v>>;

pub(super) type EnginePack<'a, 'v> = nestra_engine::walk::Pack<'a, SourceRun<'v>>;

/// The context of the walk that writes device bytes. It wraps the engine's, which anyone could make.
#[repr(transparent)]
pub struct Pack<'a, 'v>(pub(super) EnginePack<'a, 'v>);

/// The context of the walk that reads device bytes.
pub type Unpack<'a, 'v> = nestra_engine::walk::Unpack<'a, SinkRun<'v>>;

/// Runs `make` in a stack frame of its own. A large value that `make` builds then takes no stack in
/// callers that never get there.
#[inline(never)]
pub(super) fn in_own_frame<R>(make: impl FnOnce() -> R) -> R {
    make()
}
