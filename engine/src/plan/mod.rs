//! Decides where every byte of a value goes, before any is written.
//!
//! An allocation has two regions. The first holds the root and every far run. The second holds
//! the *tails*: for each *block* (a stretch of one run), its near descendants in walk order. Both
//! are in block order, so any consecutive blocks, a *parcel*, travel in at most two copies.
//!
//! A plan depends on the value's shape alone, never on threads or timing, which is why an
//! `update` with the same shape keeps every address.

mod layout;
mod parcels;
mod survey;

pub(crate) use layout::{Block, Extent, Layout};
pub(crate) use parcels::{LANE_BYTES, Parcel};
use survey::Survey;

use crate::Engine;
use crate::error::Result;
use crate::walk::Source;

/// The size at which a block's values, or its tail, end the block.
pub(crate) const BLOCK_BYTES: usize = 128 << 10;

/// The least alignment of a tail and of a far run.
pub(crate) const TAIL_ALIGN: usize = 16;

/// Measures and places `roots`, and returns their runs in the order of [`Layout::extents`].
pub(crate) fn plan<S: Source>(engine: &Engine, roots: Vec<S>) -> Result<(Layout, Vec<S>)> {
    let survey = Survey::of(roots, engine.threads())?;
    engine.check_size(survey.bytes())?;
    Ok(Layout::of(&survey))
}
