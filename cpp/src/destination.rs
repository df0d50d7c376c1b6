//! Where an upload goes, and what is remembered of it.

use std::sync::Arc;

use nestra_backend::error::{Error, Result};
use nestra_engine::Engine;
use nestra_engine::resident::{HostValue, Options, Resident, Reuse};

use crate::manifest::Manifest;
use crate::placements::Placements;
use crate::walks::described_type::DescribedType;

/// The largest root of which an upload keeps a copy. No kernel argument is larger.
pub const MAX_KEPT_ROOT_BYTES: usize = 64 << 10;

/// The device memory for a value. A value that turns out to be no tree is sent to the same
/// destination again, as segments.
pub enum Destination<'a> {
    /// New memory, which the last field holds once a value has been sent.
    New(
        &'a Arc<Engine>,
        Options,
        &'a mut Option<Resident<DescribedType>>,
    ),
    /// The memory of the value that is being updated, if the new value may reuse it.
    Old(&'a mut Resident<DescribedType>, Reuse),
}

impl Destination<'_> {
    /// Uploads `value` in place of whatever is there.
    pub fn put(&mut self, value: &impl HostValue<Type = DescribedType>) -> Result<()> {
        match self {
            Self::New(engine, options, resident) => {
                **resident = None;
                **resident = Some(Resident::upload(engine, value, *options)?);
                Ok(())
            }
            Self::Old(resident, reuse) => resident.update_with(value, *reuse),
        }
    }

    /// The device address of an `offset` in the value that has been put there.
    pub fn address(&self, offset: usize) -> Option<u64> {
        let resident = match self {
            Self::New(_, _, resident) => resident.as_ref()?,
            Self::Old(resident, _) => &**resident,
        };
        Some(resident.placed().address_of(offset))
    }

    /// Marks what an update has put there as unusable.
    pub fn poison(&self, cause: &Error) {
        if let Self::Old(resident, _) = self {
            resident.storage().poison_state().poison_by_update(cause);
        }
    }
}

/// What `tree::send` or `segments::send` has learnt about the host value.
pub struct Sent {
    pub manifest: Manifest,
    pub placements: Placements,
    /// The bytes of the root, with its device pointers. They are left out if there are more than
    /// [`MAX_KEPT_ROOT_BYTES`].
    pub root_bytes: Vec<u8>,
}
