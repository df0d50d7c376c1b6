//! Moves planned values through the lanes, in both directions.

mod autotuner;
mod download;
mod image;
mod ring;
mod speculative;
mod staging;
mod upload;

pub(crate) use download::{follow, stream};
pub use image::{Claims, HostMirror};
pub(crate) use ring::{Direction, Ring};
pub(crate) use speculative::bet;
pub(crate) use staging::{DEFAULT_PINNED_BYTES, LEAST_PINNED_BYTES, StagingPool};
pub(crate) use upload::send;
