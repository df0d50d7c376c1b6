//! Moves planned values through the lanes, in both directions.

mod bet;
mod download;
mod image;
mod lanes;
mod ring;
mod trials;
mod upload;

pub(crate) use bet::bet;
pub(crate) use download::{follow, stream};
pub use image::{Claims, Image};
pub(crate) use lanes::{DEFAULT_PINNED_BYTES, LEAST_PINNED_BYTES, Lanes};
pub(crate) use ring::{Direction, Ring};
pub(crate) use upload::send;
