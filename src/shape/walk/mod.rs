//! What the walks of all types share: their contexts, their loops, and the state of a transfer.
//!
//! The engine keeps untyped pointers to host values, and hands them to other threads. The modules that
//! allow `unsafe` hide that behind functions whose lifetime `'v` ties each value to its transfer, so
//! `impls` is safe code. Each such module opens with its invariants. This folder uses the engine,
//! `form`, `traits`, `type_info` and the `Nested` trait. A context names its runs, and a run calls the
//! walks of its values with that context, so these modules refer to each other through the trait.
//!
//! | modules | job | `unsafe` |
//! |---|---|---|
//! | `visit` | The traits for walking a value part by part | no |
//! | `cast`, `pod`, `scope`, `discard` | Wrapper casts, values as bytes, the thread's current transfer, and freeing placeholders | yes |
//! | `dropping` | Dropping values of any depth | no |
//! | `loops`, `cell` | The hot loops over slices, and over the cells of a layout | yes |
//! | `runs`, `indirect`, `shared` | Slices, pointers and kinds of shared pointer with their types erased | yes |
//! | `inspect`, `digest`, `compare`, `deep` | The slow walks around a download into an existing value | no |
//! | `objects` | The host's shared objects, and the locks on their cells | yes |
//! | `upload_state`, `download_state` | What one transfer keeps beside the value | yes |
//! | `target` | The two ends of a download, as the engine sees them | yes |
//! | `turns`, `resize` | Taking turns at locks, and changing the shape of a host value | no |
//! | `children`, `proxy` | Walking what lies behind a pointer, and downloading through a temporary | yes |

mod cast;
mod cell;
pub(super) mod children;
mod compare;
mod deep;
mod digest;
mod discard;
mod download_state;
mod dropping;
mod indirect;
mod inspect;
pub(super) mod loops;
mod objects;
pub(super) mod pod;
pub(super) mod proxy;
mod resize;
mod runs;
mod scope;
mod shared;
mod target;
mod turns;
mod upload_state;
mod visit;

pub(super) use cast::transparent;
pub(super) use cell::CellOf;
pub use cell::HostField;
pub(crate) use children::pack_value;
pub(super) use compare::Unchanged;
pub use deep::DeepWalk;
pub(super) use deep::{Action, AnyValue, Place, Record, RecordType, SkippedFields, walk_deep};
pub(super) use digest::{digest, mix};
pub use discard::Discarded;
pub(super) use discard::discard;
pub(crate) use download_state::Pools;
pub(super) use download_state::{DownloadState, Removed};
pub use dropping::DropQueue;
pub(super) use dropping::{DropGuard, abandon, dispose};
pub(super) use indirect::Entry;
use indirect::Indirect;
pub use inspect::Inspect;
pub(super) use inspect::Lock;
pub use loops::Prefetch;
pub(super) use objects::{AnyShared, HeldObject, Placeholders};
pub(super) use resize::{remove, remove_all, replace, resize_for_overwrite};
pub use runs::{Row, SinkRun, SourceRun};
pub(crate) use shared::{ObjectKey, SharedPointer, SharedType};
pub(crate) use target::Origin;
pub(super) use target::{Reused, Target};
pub(super) use turns::in_turn;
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
