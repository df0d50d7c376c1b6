//! A value that lives on a device: the one handle that every front end wraps.
//!
//! A [`Resident`] uploads, updates and downloads its value, knows the value's type, and is poisoned
//! if a write to it stops half way. This folder may use every other part of the engine but `packed`
//! and `columnar`.

mod arenas;
mod chain;
mod download;
mod handle;
mod launch;
mod memory;
mod moves;
mod navigate;
mod origins;
mod part;
mod storage;
mod validated;

use nestra_backend::error::Result;
use nestra_schema::{Path, Reason, ValidationError};

pub use self::download::HostTarget;
pub use self::handle::{Resident, Reuse};
pub use self::launch::Access;
pub use self::navigate::Wanted;
pub use self::origins::OriginTags;
pub use self::part::Part;
pub use self::storage::Storage;
use crate::mirror::HostMirror;
use crate::transfer::PlacedPlan;
use crate::traverse::{self, Site, Typed};
use crate::walk::Source;

/// A host value that is about to be uploaded.
pub trait HostValue {
    /// The handles to its runs.
    type Run: Source;
    /// Its type on the device.
    type Type: ValueType;

    /// The root, followed by the pools of the shared objects.
    fn roots(&self) -> Vec<Self::Run>;

    /// Tells the value where it goes, before any of `runs` is packed, and gives its type. It is
    /// called again if a speculative upload fails.
    fn place(&self, plan: &PlacedPlan<'_>, runs: &[Self::Run]) -> Result<Self::Type>;
}

/// What the engine asks of a value's type when it works on the value by itself. The root is at the
/// start of the mirror. An implementation passes its [`Edges`](traverse::Edges) to the function of
/// the same name in [`traverse`].
pub trait ValueType: Send + Sync + 'static {
    /// Whether such a value can own heap blocks.
    fn can_own_blocks(&self) -> bool;

    /// The owning pointers that lead out of the upload.
    fn heap_pointers(&self, mirror: &HostMirror, threads: usize) -> Vec<u64>;

    /// The path to the container of a failed check, if that is in the value.
    fn locate(&self, mirror: &HostMirror, site: &Site) -> Option<Path>;

    /// The type as a schema, if it has one. Kernels can then walk the value.
    fn typed(&self) -> Option<&Typed> {
        None
    }

    /// Whether such a value can hold pointers that must lead into its own pools.
    fn has_shared_pointers(&self) -> bool {
        false
    }

    /// One of those pointers that leads elsewhere.
    fn unknown_shared_pointer(
        &self,
        _mirror: &HostMirror,
        _threads: usize,
    ) -> Option<ValidationError> {
        None
    }
}

impl ValueType for Typed {
    fn can_own_blocks(&self) -> bool {
        self.schema[self.ty].has_pointers
    }

    fn heap_pointers(&self, mirror: &HostMirror, threads: usize) -> Vec<u64> {
        traverse::heap_pointers(mirror, &self.edges_at(0), threads)
    }

    fn locate(&self, mirror: &HostMirror, site: &Site) -> Option<Path> {
        // The results of a function that has failed hold stale bytes, which could match by chance.
        if self.count.is_some() {
            return None;
        }
        traverse::locate(mirror, &self.edges_at(0), site)
    }

    fn typed(&self) -> Option<&Typed> {
        Some(self)
    }

    fn has_shared_pointers(&self) -> bool {
        self.schema[self.ty].reaches_shared
    }

    fn unknown_shared_pointer(
        &self,
        mirror: &HostMirror,
        threads: usize,
    ) -> Option<ValidationError> {
        let invalid = traverse::validate(mirror, self, 0, threads).err();
        invalid.filter(|it| matches!(it.reason(), Reason::UnknownShared { .. }))
    }
}

/// How an upload is kept. Its updates keep it in the same way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether each array gets an allocation of its own, so that compute-sanitizer sees an overrun
    /// from one into the next. Such a value has no parts, and is downloaded through a host copy.
    pub separate_arrays: bool,
    /// Whether the program launches kernels on the value without telling the engine.
    pub external_launches: bool,
}
