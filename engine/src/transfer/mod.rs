//! Moves planned values through the lanes, in both directions.

mod download;
mod image;
mod lanes;
mod ring;
mod trials;
mod upload;

pub(crate) use download::{follow, stream};
pub use image::{Claims, Image};
pub(crate) use lanes::Lanes;
pub(crate) use ring::{Direction, Ring};
pub(crate) use upload::send;
