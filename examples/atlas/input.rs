//! Reads regions from GeoJSON and points from CSV, in UTF-8 or in UTF-16 with a byte-order mark.
//!
//! These files use only the types `Point`, `Polygon` and `Region` of the program around them.

// The airports example includes this file by its path, and would look for these beside it.
#[path = "input/antimeridian.rs"]
mod antimeridian;
#[path = "input/header.rs"]
mod header;
#[path = "input/points.rs"]
pub mod points;
#[path = "input/quotes.rs"]
mod quotes;
#[path = "input/regions.rs"]
mod regions;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::points::points;
pub use self::regions::regions;

pub fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = std::fs::read(path).map(|bytes| parse(&bytes));
    (parsed.unwrap_or_else(|cause| Err(cause.into())))
        .with_context(|| format!("cannot read {}", path.display()))
}
